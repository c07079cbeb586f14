// Attention of a few queries, which reads only the part of a cache that they see.
#include <algorithm>
#include <bit>

#include "base/element.h"
#include "base/error.h"
#include "ir/safeguards.h"
#include "metal/kernels/families.h"
#include "metal/kernels/operations.h"
#include "metal/kernels/samples.h"
#include "metal/kernels/writer.h"

namespace mg::metal {
namespace {

constexpr const char* kAttention =
#include "metal/kernels/shaders/attention.msl"
    ;

// As in the source: the keys that a threadgroup takes at a time, and the floats that describe its rows.
constexpr int64_t kKeys = 128;
constexpr int64_t kRowStates = 24;
constexpr int64_t kMaxRows = 8;
// A thread sums four features of a value, and the queries must fit in threadgroup memory.
constexpr int64_t kMaxFeatures = 4 * kKeys;
// Keys are split until there are about this many threadgroups, which fill the largest of Apple's GPUs.
constexpr int64_t kWantedGroups = 256;
constexpr int64_t kMaxParts = 64;
// MPSGraph's products are faster, but must cover the whole capacity. That loses once it is this many times
// the queries.
constexpr int64_t kSparseCapacity = 8;
constexpr int64_t kMaxCapacity = int64_t{1} << 30;

bool is_cached(const Node& node) { return node.op == Op::CachedAttention; }

int64_t capacity_of(const Graph& graph, const Node& node) {
  return graph.shape(node.operands[1])[2] * (is_cached(node) ? graph.shape(node.operand("pages"))[1] : 1);
}

// An operand's element at these positions, to which it broadcasts.
std::string element_at(JobWriter& w, ValueId operand, std::initializer_list<const char*> positions) {
  const Shape shape = w.graph.shape(operand);
  const Ints strides = dense_strides(shape);
  std::string index = "0u";
  for (size_t axis = 0; axis < shape.size(); ++axis)
    index += str(" + ", positions.begin()[axis], " * ", w.parameter(shape[axis] == 1 ? 0 : strides[axis]));
  return str(w.buffer(operand), '[', index, ']');
}

// Plain attention is the same with one page for each sequence, and no sinks.
void add_options(JobWriter& w, const Node& node) {
  const auto define = [&](const char* signature, const char* operand,
                          std::initializer_list<const char*> positions, const char* otherwise) {
    if (!is_cached(node)) return w.add_function(signature, otherwise);
    const std::string element = element_at(w, node.operand(operand), positions);
    w.add_function(signature,
                   is_float(w.graph.dtype(node.operand(operand))) ? str("widened(", element, ')') : element);
  };
  const bool is_causal = !is_cached(node) && node.attrs.flag(Attr::Causal);
  define("long page_of(Buffers b, uint batch, uint page)", "pages", {"batch", "page"}, "long(batch)");
  define("long start_of(Buffers b, uint batch, uint query)", "starts", {"batch", "query"}, "0");
  define("long end_of(Buffers b, uint batch, uint query)", "ends", {"batch", "query"},
         is_causal ? "long(query) + 1" : "long(sizes_of(b).capacity)");
  define("float sink_of(Buffers b, uint head)", "sinks", {"head"}, "-INFINITY");
  w.add_constants({{"kZeroMaskedRows", is_cached(node) || node.attrs.flag(Attr::ZeroMaskedRows)}});
  w.add_function("float scale_of(Buffers b)", w.real_parameter(node.attrs.real(Attr::Scale)));
  w.add_function("float softcap_of(Buffers b)",
                 is_cached(node) ? w.real_parameter(node.attrs.real(Attr::Softcap)) : "0.0f");

  std::string mask = "0.0f";
  if (const ValueId given = node.operand("mask"); given != kNoValue) {
    mask = str("widened(", element_at(w, given, {"batch", "head", "query", "key"}), ')');
    // What hides a key in float16 is far too high to do so in float32.
    if (w.graph.dtype(given) == DType::Float16)
      mask = str(mask, " * (", mask, " <= ", static_cast<int>(hiding_mask(DType::Float16)),
                 ".0f ? 1e30f : 1.0f)");
  }
  w.add_function("float mask_of(Buffers b, uint batch, uint head, uint query, uint key)", mask);
}

int64_t tile_rows(const Graph& graph, const Node& node) {
  const Shape query = graph.shape(node.operands[0]);
  const int64_t rows = query[1] / graph.shape(node.operands[1])[1] * query[2];
  return std::min(static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(rows))), kMaxRows);
}

}  // namespace

bool suits_attention(const Graph& graph, const Node& node) {
  const Shape query = graph.shape(node.operands[0]);
  const Shape keys = graph.shape(node.operands[1]);
  const int64_t capacity = capacity_of(graph, node);
  if (query[3] > kMaxFeatures || graph.shape(node.result())[3] > kMaxFeatures || capacity > kMaxCapacity)
    return false;
  if (!is_cached(node)) return query[2] <= kMaxStepRows;
  // Keys that are no more than the queries are an encoder's, whose graph is best left whole.
  if (keys[0] * keys[2] <= query[0] * query[2]) return false;
  return query[2] <= kMaxStepRows || query[2] * kSparseCapacity <= capacity;
}

KernelJob write_attention(const JobBody& body) {
  JobWriter w(body);
  const Node& node = body.root();
  const auto cache = [&](size_t i) {
    return body.caches.empty() ? cache_view(w.graph, node.operands[1 + i]).view : body.caches[i];
  };
  const View keys = cache(0);
  const View values = cache(1);
  const Shape query = w.graph.shape(node.operands[0]);
  const int64_t sharing = query[1] / keys.shape[1];
  const int64_t rows = tile_rows(w.graph, node);
  const int64_t tiles = divide_up(sharing * query[2], rows);
  const int64_t unsplit = query[0] * keys.shape[1] * tiles;
  const int64_t capacity = capacity_of(w.graph, node);
  const int64_t parts =
      std::clamp<int64_t>(kWantedGroups / unsplit, 1, std::min(divide_up(capacity, kKeys), kMaxParts));
  const int64_t results = query[0] * query[1] * query[2];
  const int64_t query_pitch = divide_up(query[3], 4) * 4;

  w.add_constants({{"kRows", rows}});
  w.add_sizes({{"heads", query[1]},
               {"key_heads", keys.shape[1]},
               {"sharing", sharing},
               {"queries", query[2]},
               {"features", query[3]},
               {"query_pitch", query_pitch},
               {"value_features", values.shape[3]},
               {"capacity", capacity},
               {"page_size", keys.shape[2]},
               {"last_page", keys.shape[0] - 1},
               {"key_offset", keys.ref.offset / itemsize(keys.dtype)},
               {"key_page", keys.strides[0]},
               {"key_head", keys.strides[1]},
               {"key_row", keys.strides[2]},
               {"value_offset", values.ref.offset / itemsize(values.dtype)},
               {"value_page", values.strides[0]},
               {"value_head", values.strides[1]},
               {"value_row", values.strides[2]},
               {"tiles", tiles},
               {"parts", parts},
               {"first_sum", 2 * results * parts}});
  w.add_pointer("queries_of", node.operands[0]);
  w.add_pointer("keys_of", node.operands[1]);
  w.add_pointer("values_of", node.operands[2]);
  const DType dtype = w.graph.dtype(node.result());
  w.add_function(str(stored_type(dtype), " narrowed(float x)"), narrowed("x", dtype));
  add_options(w, node);
  w.add(kAttention);

  w.job.name = info(node.op).name;
  w.job.members = kKeys;
  w.job.groups = unsplit * parts;
  w.job.shared_bytes =
      4 * (kRowStates + std::max(2 * kKeys + rows * (kKeys + query_pitch), rows * kKeys * 4));
  w.job.partials = parts == 1 ? 1 : results * parts * (2 + values.shape[3]);
  w.job.joining_groups = parts == 1 ? 0 : results;
  return std::move(w.job);
}

// Two sequences, one of which needs both parts of its keys, with features that fill no vector.
JobSample attention_sample(const JobBody& body) {
  const Graph& graph = *body.graph;
  const int64_t rows = tile_rows(graph, body.root());
  const int64_t queries = rows == 1 ? 1 : 2;
  const int64_t heads = rows / queries;
  const auto values_for = [&](const Node& node, size_t operand) -> std::optional<TensorData> {
    const ValueId value = node.operands[operand];
    const auto floats = [&](const Shape& shape) { return sample_values(graph.dtype(value), shape, operand); };
    const auto pairs = [](const Ints& numbers) {
      const TensorData data = TensorData::allocate(DType::Int64, {2, std::ssize(numbers) / 2});
      std::copy(numbers.begin(), numbers.end(), data.as<int64_t>());
      return data;
    };
    const int64_t features = operand == 2 ? 10 : 37;
    if (operand == 0) return floats({2, heads, queries, features});
    if (operand <= 2) return is_cached(node) ? floats({4, 1, 50, features}) : floats({2, 1, 150, features});
    if (value == node.operand("mask")) return floats({2, 1, queries, 150});
    if (value == node.operand("pages")) return pairs({2, 0, 3, 1, 3, 0});
    if (value == node.operand("starts")) return pairs({3, 40});
    return value == node.operand("ends") ? pairs({147, 75}) : floats({heads});
  };
  const auto adjust = [](Graph& /*sample*/, Node& node) {
    node.attrs.set(Attr::Scale, 0.5);
    if (is_cached(node)) node.attrs.set(Attr::Softcap, 2.0);
  };
  return make_sample(body, {values_for, adjust});
}

}  // namespace mg::metal
