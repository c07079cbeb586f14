// The step builders that the planner chooses among.
#pragma once

#include <vector>

#include "cpu/planner.h"

namespace mg::cpu {

// Emits the steps of any node that is not a view: on the plain evaluator if there is no better way.
void plan_step(Planner& planner, const Node& node);
bool has_fused_step(const Graph& graph, const Node& node);

// Matrix products, convolutions and attention. A primitive may be declined, before anything is absorbed or
// written, and then runs on the plain evaluator. A fused node that `has_contraction` accepted may not.
bool has_contraction(const Graph& graph, const Node& node);
bool plan_contraction(Planner& planner, const Node& node);
// The bytes that a convolution reads in place of its dequantised input, or `kNoValue`.
ValueId quantized_input(const Graph& graph, const Node& node);
// The products that it declines: of float64 and of integers.
void plan_wide_matmul(Planner& planner, const Node& node);

// Emits a copy between views of one shape and dtype, at any strides.
void emit_copy(Planner& planner, const View& source, const View& destination);
// Emits a conversion between views of one shape. The destination is dense in some axis order.
void emit_cast(Planner& planner, const View& source, const View& destination);
// The view itself if it has the dtype, else a converted temporary that is dense in the same axis order.
View converted(Planner& planner, const View& source, DType dtype);

// Dense, and in float32 if the value is a half.
View read_working(Planner& planner, ValueId value, const AxisOrder& order);

// A step's result. A half is written as float32, and narrowed afterwards.
class WorkingResult {
 public:
  WorkingResult(Planner& planner, ValueId value, const AxisOrder& order);
  const View& view() const { return view_; }
  void emit(std::string name, StepFunction run) const;

 private:
  Planner& planner_;
  View result_;
  View view_;
};

// The value's own axis order, with one axis moved innermost.
AxisOrder with_innermost(Planner& planner, ValueId value, int64_t axis);

// A value in its working dtype, as dense lines along one axis.
struct Lines {
  View view;
  AxisOrder order;
  int64_t count;
  int64_t length;
};
Lines read_lines(Planner& planner, ValueId value, int64_t axis);

// By result: whether an elementwise node should wait to be computed by its users.
std::vector<bool> choose_deferred(const Planner& planner);
bool is_elementwise(const Node& node);
void plan_elementwise(Planner& planner, const Node& node);

void plan_reduction(Planner& planner, const Node& node);
void plan_arg_reduction(Planner& planner, const Node& node);
void plan_cumulative(Planner& planner, const Node& node);
void plan_top_k(Planner& planner, const Node& node);

// Softmax and the norms, for every float but float64.
void plan_softmax(Planner& planner, const Node& node);
void plan_norm(Planner& planner, const Node& node);
void plan_pool(Planner& planner, const Node& node);

void plan_iota(Planner& planner, const Node& node);
void plan_concat(Planner& planner, const Node& node);
void plan_pad(Planner& planner, const Node& node);
void plan_gather(Planner& planner, const Node& node);
void plan_scatter(Planner& planner, const Node& node);
void plan_dynamic_slice(Planner& planner, const Node& node);
void plan_update_slice(Planner& planner, const Node& node);

}  // namespace mg::cpu
