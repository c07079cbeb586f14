// Kernels in which a thread walks one window: pooling, and the convolutions that cuDNN is not given.
#include <cmath>
#include <numeric>

#include "cuda/planner.h"

namespace mg::cuda {
namespace {

// Opens a loop over the window on each spatial axis, with `k<axis>` in the window and `at<axis>` in the
// image. Returns the offset of that place in `x`.
std::string open_window(KernelWriter& kernel, const Node& node, const Space& space, const View& x,
                        const Ints& window) {
  const Ints& strides = node.attrs.ints(Attr::Strides);
  const Ints& dilations = node.attrs.ints(Attr::Dilations);
  const Ints& pads = node.attrs.ints(Attr::Pads);
  std::string offset = "0";
  for (size_t i = 0; i < window.size(); ++i) {
    const std::string position = str("i64(", space.coordinate(2 + i), ')');
    const std::string reach = str("i64(k", i, ") * ", dilations[i], " - ", pads[i]);
    kernel.line("for (int k", i, " = 0; k", i, " < ", window[i], "; ++k", i, ") {");
    if (node.op == Op::ConvTranspose) {
      kernel.line("const i64 spread", i, " = ", position, " - (", reach, "), at", i, " = spread", i, " / ",
                  strides[i], ';');
      kernel.line("if (spread", i, " % ", strides[i], " != 0) continue;");
    } else {
      kernel.line("const i64 at", i, " = ", position, " * ", strides[i], " + ", reach, ';');
    }
    kernel.line("if (ui64(at", i, ") >= ", marked_count(x.shape[2 + i]), ") continue;");
    offset += str(" + S(at", i, ") * ", marked_offset(x.stride(2 + i)));
  }
  return offset;
}

}  // namespace

void plan_pool(Planner& planner, const Node& node) {
  const View x = planner.view(node.operands[0]);
  const Ints& window = node.attrs.ints(Attr::Window);
  const View result = planner.place_result(node.result(), memory_order(x));
  Space space{result.shape, memory_order(result)};
  if (space.order.back() == 1) space.width = Space::width_for(result.shape[1], x.dtype);
  View plane = x;
  Shift shift;
  for (size_t axis = 2; axis < x.rank(); ++axis) {
    plane = pinned(plane, axis);
    shift.multiple_of = std::gcd(shift.multiple_of, x.stride(axis));
  }

  const bool averages = node.op == Op::AvgPool;
  const std::string each = str("EACH(v, ", space.width, ") total[v] = ");
  KernelWriter kernel = planner.kernel();
  kernel.begin_map(space);
  kernel.line(computed_type(x.dtype), " total[", space.width, "]; ", each,
              literal(x.dtype, averages ? 0 : -INFINITY), ';');
  shift.code = open_window(kernel, node, space, x, window);
  kernel.load("x", plane.broadcast(space.shape), space, shift);
  kernel.line(each, averages ? "op_add" : "op_maximum", "(total[v], x[v]);");
  kernel.line(std::string(window.size(), '}'));
  if (averages) kernel.line(each, "total[v] / ", element_count(window), ';');
  kernel.store("total", result, space);
  planner.launch(kernel, "pool");
}

void plan_direct_convolution(Planner& planner, const Node& node) {
  const View x = planner.view(node.operands[0]);
  const View weight = planner.view(node.operands[1]);
  const std::optional<View> bias =
      node.operands.size() == 3 ? std::optional(planner.view(node.operands[2])) : std::nullopt;
  const View result = planner.place_result(node.result(), memory_order(x));
  const int64_t groups = node.attrs.integer(Attr::Groups);
  const int64_t inputs = x.shape[1] / groups;
  const int64_t outputs = result.shape[1] / groups;
  const Ints window(weight.shape.begin() + 2, weight.shape.end());
  const Space space{result.shape, memory_order(result)};

  KernelWriter kernel = planner.kernel();
  kernel.begin_map(space);
  kernel.line("const S channel = ", space.coordinate(1), ", first = channel / ", outputs, " * ", inputs, ';');
  kernel.line(computed_type(x.dtype), " total = ",
              bias ? str("up(", kernel.pointer(*bias), "[channel * ", bias->stride(0), "])") : "0", ';');
  const std::string place = open_window(kernel, node, space, x, window);
  std::string tap = node.op == Op::Conv ? str("channel * ", weight.stride(0), " + c * ", weight.stride(1))
                                        : str("(first + c) * ", weight.stride(0), " + channel % ", outputs,
                                              " * ", weight.stride(1));
  for (size_t i = 0; i < window.size(); ++i) tap += str(" + k", i, " * ", weight.stride(2 + i));
  kernel.line("for (S c = 0; c < ", inputs, "; ++c) total += up(", kernel.pointer(x), '[',
              space.coordinate(0), " * ", marked_offset(x.stride(0)), " + (first + c) * ",
              marked_offset(x.stride(1)), " + ", place, "]) * up(", kernel.pointer(weight), '[', tap, "]);");
  kernel.line(std::string(window.size(), '}'));
  kernel.line(kernel.element(result, space), " = down<", stored_type(x.dtype), ">(total);");
  planner.launch(kernel, "convolve");
}

}  // namespace mg::cuda
