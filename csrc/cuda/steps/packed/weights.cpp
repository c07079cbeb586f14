// Kernels that decode a packed format: into memory, or straight into a product.
#include "cuda/libraries.h"
#include "cuda/steps/packed/products.h"
#include "cuda/steps/products.h"

namespace mg::cuda {
namespace {

// From here on, it may pay to expand the weight for cuBLASLt.
constexpr int64_t kFewestLibraryRows = 257;

bool suits_tensor_cores(const Graph& graph, const Node& node) {
  return is_half(graph.dtype(node.operand("x"))) && PackedDecoder::has_whole_pieces(graph, node);
}

// The first columns of each row, into a dense matrix. Their number is a multiple of the decoder's width.
void expand(Planner& planner, const PackedDecoder& decoder, const View& matrix) {
  const Space space{matrix.shape, {0, 1}, decoder.width()};
  KernelWriter kernel = planner.kernel();
  kernel.begin_map(space);
  kernel.line("const U row = i / ", marked_count(matrix.shape[1]), ", k = i % ",
              marked_count(matrix.shape[1]), ';');
  if (decoder.width() == PackedDecoder::kWholePiece) {
    kernel.line(decoder.piece_type(), " piece;");
    decoder.read(kernel, "piece", "row", "k");
    kernel.line("f32 w[", decoder.width(), "]; piece.decode(w);");
  } else {
    decoder.read_exactly(kernel, "row", "k");
  }
  kernel.store("w", matrix, space);
  planner.launch(kernel, "dequantize");
}

}  // namespace

bool has_packed_kernel(const Graph& graph, const Node& node) {
  const Shape shape = graph.shape(node.operand("x"));
  return graph.dtype(node.result()) != DType::Float64 &&
         (element_count(shape) <= kMostPlainRows * shape.back() || suits_tensor_cores(graph, node));
}

void plan_dequantize(Planner& planner, const Node& node) {
  const PackedDecoder decoder(planner, node);
  const View result = planner.place_result(node.result(), row_major(planner.graph.rank(node.result())));
  expand(planner, decoder, *result.reshaped({result.count() / decoder.row_length(), decoder.row_length()}));
}

void plan_block_linear(Planner& planner, const Node& node) {
  const PackedDecoder decoder(planner, node);
  const Ints order = row_major(planner.graph.rank(node.result()));
  const View input = planner.dense(planner.view(node.operand("x")), order);
  const int64_t depth = input.shape.back();
  const int64_t rows = input.count() / depth;
  const View x = *input.reshaped({rows, depth});
  const std::optional<View> bias = bias_of(planner, node);
  const Followers followers(planner, node, order);
  const PackedProduct product{decoder, x, bias, followers};
  if (PackedDecoder::has_whole_pieces(planner.graph, node) && can_stream(product))
    return multiply_streamed_rows(planner, product);
  if (rows == 1 || !suits_tensor_cores(planner.graph, node)) return multiply_plain_rows(planner, product);

  Planner::Routes routes{[&] { multiply_packed_tiles(planner, product); }};
  if (rows >= kFewestLibraryRows && why_no_cublas().empty()) {
    routes.emplace_back([&] {
      const View weight = planner.scratch(x.dtype, {product.columns(), depth}, {0, 1});
      expand(planner, decoder, weight);
      multiply_by_library(planner, x, weight, bias, followers);
    });
  }
  planner.choose("block_linear", routes);
}

}  // namespace mg::cuda
