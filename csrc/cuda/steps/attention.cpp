#include "cuda/planner.h"
#include "ir/safeguards.h"
#include "passes/nan_repair.h"

namespace mg::cuda {
namespace {

constexpr const char* kAttention =
#include "cuda/steps/attention.cuh"
    ;
constexpr int64_t kQueriesPerBlock = 64;

// The kernel reads rows 16 bytes at a time.
View with_aligned_rows(Planner& planner, const View& view) {
  bool aligned = view.stride(3) == 1 && view.ref.offset % kVectorBytes == 0;
  for (size_t axis = 0; axis < 3; ++axis)
    aligned &= view.shape[axis] == 1 || view.stride(axis) * itemsize(view.dtype) % kVectorBytes == 0;
  if (aligned) return view;
  const View dense = planner.scratch(view.dtype, view.shape, row_major(4));
  planner.copy(view, dense);
  return dense;
}

}  // namespace

void plan_attention(Planner& planner, const Node& node) {
  const View query = with_aligned_rows(planner, planner.view(node.operands[0]));
  const View key = with_aligned_rows(planner, planner.view(node.operands[1]));
  const View value = with_aligned_rows(planner, planner.view(node.operands[2]));
  const bool masked = node.operands.size() == 4;
  const int64_t heads = query.shape[1];
  const View mask =
      masked ? planner.view(node.operands[3]).broadcast({query.shape[0], heads, query.shape[2], key.shape[2]})
             : query;
  const std::vector<const Node*> repair = find_nan_repair(planner.graph, node, [&](ValueId used) {
    return planner.is_output(used) ? std::span<const Node* const>() : planner.users(used);
  });
  // Heads side by side, as the projection that follows reads them.
  const View result = planner.place_result((repair.empty() ? node : *repair[0]).result(), {0, 2, 1, 3});
  for (const Node* absorbed : repair) planner.set_view(absorbed->result(), result);

  const int64_t tiles = (query.shape[2] + kQueriesPerBlock - 1) / kQueriesPerBlock;
  planner.include(kAttention);
  KernelWriter kernel = planner.kernel();
  kernel.threads = 128;
  kernel.blocks = query.shape[0] * heads * tiles;
  const std::string members =
      str("int queries, keys; S query_row, key_row, value_row, result_row, mask_row, mask_column; "
          "static constexpr int kFeatures = ",
          query.shape[3], "; static constexpr bool kBrain = ", query.dtype == DType::BFloat16,
          ", kMasked = ", masked, ", kCausal = ", node.attrs.flag(Attr::Causal),
          ", kZeroMaskedRows = ", node.attrs.flag(Attr::ZeroMaskedRows) || !repair.empty(),
          ", kZeroNanRows = ", !repair.empty(), "; static constexpr f32 kHidden = ", hiding_mask(query.dtype),
          ';');
  const auto head_of = [&](const View& view) {
    return str(kernel.pointer(view), " + batch * ", marked_offset(view.stride(0)), " + head / ",
               heads / view.shape[1], " * ", marked_offset(view.stride(1)), ", ");
  };
  kernel.line("const int queries = ", marked_offset(query.shape[2]), ", keys = ", marked_offset(key.shape[2]),
              ';');
  kernel.line("const unsigned tiles = (queries + ", kQueriesPerBlock - 1, ") / ", kQueriesPerBlock, ';');
  kernel.line("const S batch = blockIdx.x / tiles / ", heads, ", head = blockIdx.x / tiles % ", heads, ';');
  std::string call = str("attend(", planner.define_struct(members), "{queries, keys");
  for (const View* view : {&query, &key, &value, &result, &mask})
    call += ", " + marked_offset(view->stride(2));
  call += str(", ", marked_offset(mask.stride(3)), "}, ");
  for (const View* view : {&query, &key, &value, &mask, &result}) call += head_of(*view);
  kernel.line(call, "blockIdx.x % tiles * ", kQueriesPerBlock, ", ",
              literal(DType::Float32, node.attrs.real(Attr::Scale)), ");");
  planner.launch(kernel, "attention");
}

}  // namespace mg::cuda
