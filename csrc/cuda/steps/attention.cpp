#include <algorithm>

#include "cuda/steps/tensor_cores.h"
#include "ir/safeguards.h"
#include "passes/attention/nan_repair.h"

namespace mg::cuda {
namespace {

constexpr const char* kAttention =
#include "cuda/steps/attention.cuh"
    ;
// Two tiles of keys and two of values must fit beside the queries in the 99 KiB that every GPU allows a
// block.
constexpr int64_t kMostTileBytes = 17408;
// A block's queries. Taller blocks fetch each key less often, but are slower.
constexpr int64_t kRows = 64;
// With few rows, as in decoding, the keys are split until there are about this many blocks.
constexpr int64_t kWantedBlocks = 512;
constexpr int64_t kFewestPartKeys = 128;
constexpr int64_t kMostParts = 64;

// The kernel reads rows 16 bytes at a time. Features that are zero change no product.
View with_aligned_rows(Planner& planner, const View& view, int64_t features) {
  if (view.shape[3] != features) {
    const View padded =
        planner.scratch(view.dtype, {view.shape[0], view.shape[1], view.shape[2], features}, {0, 2, 1, 3});
    write_padded(planner, view, {}, {0, 0, 0, 0}, padded);
    return padded;
  }
  bool aligned = view.stride(3) == 1 && view.ref.offset % kVectorBytes == 0;
  for (size_t axis = 0; axis < 3; ++axis)
    aligned &= view.shape[axis] == 1 || view.stride(axis) * itemsize(view.dtype) % kVectorBytes == 0;
  if (aligned) return view;
  const View dense = planner.scratch(view.dtype, view.shape, row_major(4));
  planner.copy(view, dense);
  return dense;
}

bool lies_in_pairs(const View& mask) {
  bool in_pairs =
      mask.stride(3) == 1 && mask.shape[3] % 2 == 0 && mask.ref.offset / itemsize(mask.dtype) % 2 == 0;
  for (size_t axis = 0; axis < 3; ++axis) in_pairs &= mask.shape[axis] == 1 || mask.stride(axis) % 2 == 0;
  return in_pairs && mask.dtype != DType::Float64;
}

int64_t capacity_of(const Graph& graph, const Node& node) {
  const int64_t pages = node.op == Op::CachedAttention ? graph.shape(node.operand("pages"))[1] : 1;
  return pages * graph.shape(node.operands[1])[2];
}

int64_t padded_features(const Graph& graph, const Node& node) {
  return divide_up(std::max(graph.shape(node.operands[0]).back(), graph.shape(node.result()).back()), 8) * 8;
}

// Tensor cores work in the query's half dtype, to which a float32 cache is rounded a tile at a time.
DType tile_dtype(DType query, DType key, DType value) {
  const auto suits = [&](DType cache) { return cache == query || cache == DType::Float32; };
  return suits(key) && suits(value) ? query : DType::Float32;
}

// The struct that the kernels take: its constants, and its fields with their values.
class Parameters {
 public:
  template <class Value>
  void constant(const char* type, const char* name, const Value& value) {
    members_ += str("static constexpr ", type, ' ', name, " = ", value, "; ");
  }
  void alias(const char* name, DType dtype) {
    members_ += str("typedef ", stored_type(dtype), ' ', name, "; ");
  }
  void number(const char* type, const char* name, const std::string& value) {
    members_ += str(type, ' ', name, "; ");
    numbers_ += value + ", ";
  }
  // Views come after all the numbers.
  void view(const char* name, View view) {
    members_ += str("Heads<", stored_type(view.dtype), "> ", name, "; ");
    views_.push_back(std::move(view));
  }

  std::string value(Planner& planner, KernelWriter& kernel) const {
    std::string text = str(planner.define_struct(members_), '{', numbers_);
    for (const View& view : views_) {
      text += '{' + kernel.pointer(view);
      for (size_t axis = 0; axis < 4; ++axis)
        text += ", " + marked_offset(view.shape[axis] == 1 ? 0 : view.stride(axis));
      text += "}, ";
    }
    return text + '}';
  }

 private:
  std::string members_;
  std::string numbers_;
  std::vector<View> views_;
};

void add_cache_operands(Planner& planner, const Node& node, Parameters& parameters) {
  for (const char* name : {"pages", "starts", "ends"})
    parameters.view(name, planner.view(node.operand(name)).with_unit_axis(1).with_unit_axis(3));
  parameters.view("sinks",
                  planner.view(node.operand("sinks")).with_unit_axis(0).with_unit_axis(2).with_unit_axis(3));
}

}  // namespace

bool has_attention_kernel(const Graph& graph, const Node& node) {
  const Shape shape = graph.shape(node.operands[0]);
  const bool is_cached = node.op == Op::CachedAttention;
  for (size_t i = 0; i < 3; ++i) {
    // Plain attention in float32 is faster through cuBLASLt.
    if (itemsize(graph.dtype(node.operands[i])) > (is_cached ? 4 : 2)) return false;
  }
  // Padding a cache would cost more than attending to it.
  const bool fits_as_it_is = shape.back() % 8 == 0 && graph.shape(node.result()) == shape;
  return (fits_as_it_is || !is_cached) && padded_features(graph, node) <= 256 &&
         capacity_of(graph, node) <= INT32_MAX / 2;
}

void plan_attention(Planner& planner, const Node& node) {
  const bool is_cached = node.op == Op::CachedAttention;
  const int64_t features = padded_features(planner.graph, node);
  const View query = with_aligned_rows(planner, planner.view(node.operands[0]), features);
  const View key = with_aligned_rows(planner, planner.view(node.operands[1]), features);
  const View value = with_aligned_rows(planner, planner.view(node.operands[2]), features);
  const ValueId mask = node.operand("mask");
  const std::vector<const Node*> repair = find_nan_repair(planner.graph, node, [&](ValueId used) {
    return planner.is_output(used) ? std::span<const Node* const>() : planner.users(used);
  });

  const int64_t heads = query.shape[1];
  const int64_t key_heads = key.shape[1];
  const int64_t queries = query.shape[2];
  const int64_t keys = capacity_of(planner.graph, node);
  const int64_t group = heads / key_heads;
  const DType tile = tile_dtype(query.dtype, key.dtype, value.dtype);
  const int64_t tiles = divide_up(queries * group, kRows);
  const int64_t blocks = query.shape[0] * key_heads * tiles;
  const int64_t parts =
      tiles > 1 || !repair.empty()
          ? 1
          : std::clamp<int64_t>(std::min(kWantedBlocks / blocks, keys / kFewestPartKeys), 1, kMostParts);
  const int64_t row_bytes =
      is_half(tile) ? divide_up(features, kPanelWidth) * kPanelRowBytes : (features + 4) * 4;
  const int64_t query_bytes = is_half(tile) ? kRows * row_bytes : 0;
  int64_t tile_keys = is_half(tile) ? 64 : 32;
  while (tile_keys * row_bytes > kMostTileBytes) tile_keys /= 2;
  const double scale = node.attrs.real(Attr::Scale);
  const double softcap = is_cached ? node.attrs.real(Attr::Softcap) : 0;

  Parameters parameters;
  parameters.alias("Tile", tile);
  parameters.constant("int", "kFeatures", features);
  parameters.constant("int", "kGroup", group);
  parameters.constant("int", "kTileKeys", tile_keys);
  parameters.constant("int", "kRows", kRows);
  parameters.constant("int", "kDepth", is_half(tile) ? (features + 15) / 16 * 16 : features);
  parameters.constant("int", "kQueryBytes", query_bytes);
  parameters.constant("int", "kTileBytes", tile_keys * row_bytes);
  parameters.constant("bool", "kPlain", mask == kNoValue && softcap == 0 && scale > 0x1p-20 && scale <= 1);
  // A range of keys may start at an odd one.
  parameters.constant("bool", "kMaskInPairs",
                      !is_cached && mask != kNoValue && lies_in_pairs(planner.view(mask)));
  parameters.constant("bool", "kCached", is_cached);
  parameters.constant("bool", "kOnePage", keys == key.shape[2]);
  parameters.constant("bool", "kSplit", parts > 1);
  parameters.constant("bool", "kCapped", softcap != 0);
  parameters.constant("bool", "kMasked", mask != kNoValue);
  parameters.constant("bool", "kCausal", !is_cached && node.attrs.flag(Attr::Causal));
  parameters.constant("bool", "kZeroMaskedRows",
                      is_cached || node.attrs.flag(Attr::ZeroMaskedRows) || !repair.empty());
  parameters.constant("bool", "kZeroNanRows", !repair.empty());
  parameters.constant("f32", "kHidden",
                      hiding_mask(mask == kNoValue ? DType::Float32 : planner.graph.dtype(mask)));
  const auto count = [](int64_t number) { return str("int(", marked_offset(number), ')'); };
  parameters.number("int", "queries", count(queries));
  parameters.number("int", "keys", count(keys));
  parameters.number("int", "page_size", count(key.shape[2]));
  parameters.number("int", "parts", count(parts));
  parameters.number("f32", "scale", literal(DType::Float32, scale));
  parameters.number("f32", "softcap", literal(DType::Float32, softcap));
  parameters.view("query", query);
  parameters.view("key", key);
  parameters.view("value", value);
  if (mask != kNoValue) parameters.view("mask", planner.view(mask));
  if (is_cached) add_cache_operands(planner, node, parameters);
  if (parts > 1) {
    const Shape shape{query.shape[0], heads, queries, parts * (features + 2)};
    parameters.view("partial", planner.scratch(DType::Float32, shape, row_major(4)));
  }
  // Heads side by side, as the projection that follows reads them.
  const ValueId last = (repair.empty() ? node : *repair[0]).result();
  const int64_t kept = planner.graph.shape(last)[3];
  const View result = kept == features ? planner.memory_for(last, {0, 2, 1, 3})
                                       : planner.scratch(query.dtype, query.shape, {0, 2, 1, 3});
  if (repair.empty()) planner.set_view(last, result.sliced(3, 0, kept));
  for (const Node* absorbed : repair) planner.set_view(absorbed->result(), result.sliced(3, 0, kept));
  parameters.view("result", result);

  include_tiles(planner);
  if (is_half(tile)) {
    include_tensor_cores(planner, tile, tile_keys, false);
    include_tensor_cores(planner, tile, features, true);
  }
  planner.include(kAttention);
  KernelWriter kernel = planner.kernel();
  kernel.threads = 2 * kRows;
  kernel.shared_bytes = static_cast<int>(query_bytes + 4 * tile_keys * row_bytes);
  if (is_half(tile) && features <= 64) kernel.resident = 4;
  kernel.blocks = blocks * parts;
  kernel.line("const auto p = ", parameters.value(planner, kernel), ';');
  kernel.line("const unsigned tiles = (p.queries * ", group, " + ", kRows - 1, ") / ", kRows, ';');
  kernel.line("const unsigned parts = p.parts, block = blockIdx.x / parts;");
  // Later queries tend to see more keys, so they start first.
  kernel.line("attend(p, block / tiles / ", key_heads, ", block / tiles % ", key_heads,
              ", (tiles - 1 - block % tiles) * ", kRows, ", blockIdx.x % parts);");
  planner.launch(kernel, "attention");
  if (parts == 1) return;

  KernelWriter joining = planner.kernel();
  joining.threads = static_cast<int>(features);
  joining.blocks = query.shape[0] * heads * queries;
  joining.line("const auto p = ", parameters.value(planner, joining), ';');
  joining.line("const unsigned queries = p.queries, head = blockIdx.x / queries;");
  joining.line("join_parts(p, head / ", heads, ", head % ", heads, ", blockIdx.x % queries);");
  planner.launch(joining, "attention_join");
}

}  // namespace mg::cuda
