#include "cpu/linalg/conv.h"

#include "cpu/constant_expression.h"
#include "cpu/contractions/contractions.h"
#include "cpu/contractions/fused_result.h"
#include "cpu/contractions/weights.h"

namespace mg::cpu {
namespace {

std::shared_ptr<const std::byte> prepare_once(Planner& planner, const Convolution& conv,
                                              const ConstantExpression& weights) {
  return planner.weights().get<std::byte>(
      weights.largest_constant(), weights.key() + conv.weight_form(), [&] {
        std::shared_ptr<std::byte> prepared = allocate_weights(conv.weight_bytes());
        conv.prepare_weights(weights.evaluate(DType::Float32, planner.threads()).as<float>(), prepared.get());
        weights.release_sources();
        return prepared;
      });
}

}  // namespace

ConvShape conv_shape(const Graph& graph, const Node& node) {
  const Shape input = graph.shape(node.operands[0]);
  const Shape weights = graph.shape(node.operands[1]);
  const Shape output = graph.shape(node.result());
  ConvShape shape{input[0], input[1], output[1], node.attrs.integer(Attr::Groups)};
  ConvAxis* const axes[] = {&shape.z, &shape.y, &shape.x};
  const size_t rank = input.size() - 2;
  for (size_t i = 0; i < rank; ++i) {
    *axes[3 - rank + i] = {input[i + 2],
                           output[i + 2],
                           weights[i + 2],
                           node.attrs.ints(Attr::Strides)[i],
                           node.attrs.ints(Attr::Dilations)[i],
                           node.attrs.ints(Attr::Pads)[i]};
  }
  return shape;
}

void plan_conv(Planner& planner, const Node& node) {
  if (plan_integer_conv(planner, node)) return;
  const Graph& graph = planner.graph();
  const size_t rank = graph.rank(node.result());
  const bool is_constant = is_constant_expression(graph, node.operands[1]);
  const ConvShape shape = conv_shape(graph, node);
  const std::shared_ptr<const Convolution> conv =
      node.op == Op::Conv ? plan_convolution(shape, planner.threads(), is_constant)
                          : plan_transposed_convolution(shape, planner.threads());
  std::shared_ptr<const ConstantExpression> weights;
  std::shared_ptr<const std::byte> prepared;
  Ref prepared_each_call;
  if (is_constant) {
    weights = std::make_shared<ConstantExpression>(graph, node.operands[1]);
    prepared = prepare_once(planner, *conv, *weights);
  } else {
    const Ref source = read_working(planner, node.operands[1], row_major(rank)).ref;
    prepared_each_call = planner.scratch(conv->weight_bytes());
    planner.emit("pack weights", [=](const Frame& frame) {
      conv->prepare_weights(frame.at<float>(source), frame.at(prepared_each_call));
    });
  }
  const Ref input = read_working(planner, node.operands[0], channels_last(rank)).ref;
  const Ref workspace = conv->workspace_bytes() > 0 ? planner.scratch(conv->workspace_bytes()) : Ref{};
  FusedResult result(planner, std::string(info(node.op).name), node.result(), optional_operand(node, 2),
                     FusedResult::Layout::ChannelsLast);
  result.emit({input}, [=, output = result.refs()](const Frame& frame) {
    const auto source_weights = [&] {
      const auto data = std::make_shared<TensorData>(weights->evaluate(DType::Float32, frame.threads));
      return std::shared_ptr<const float>(data, data->as<float>());
    };
    conv->run({frame.at<float>(input), prepared ? prepared.get() : frame.at(prepared_each_call),
               frame.at<float>(output.sums), output.epilogue(frame), frame.at(workspace), source_weights});
  });
}

}  // namespace mg::cpu
