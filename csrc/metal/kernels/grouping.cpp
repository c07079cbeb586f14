#include "metal/kernels/grouping.h"

#include <algorithm>
#include <array>
#include <unordered_map>

#include "base/error.h"
#include "metal/kernels/families.h"

namespace mg::metal {
namespace {

// These bound a job's source, and keep its buffers within what Metal can bind.
constexpr size_t kMaxReadings = 8;
constexpr int kMaxInlined = 96;
constexpr int kMaxLeaves = 18;

// A job wants a value's elements in some order. Order 0 is that of the job's own result.
struct Reading {
  ValueId job;
  int order;

  bool operator==(const Reading&) const = default;
};

int64_t count_of(const Graph& graph, ValueId value) { return element_count(graph.shape(value)); }
bool is_scalar_constant(const Graph& graph, ValueId value) {
  return graph.constant(value) && count_of(graph, value) == 1;
}

// Ops that cannot turn the rounding of a product into a large difference, which its sample would fail on.
bool is_smooth(const Graph& graph, const Node& node) {
  static constexpr std::array kSmooth = {Op::Reshape, Op::Cast,     Op::Negative, Op::Abs,
                                         Op::Add,     Op::Subtract, Op::Multiply, Op::Minimum,
                                         Op::Maximum, Op::Sigmoid,  Op::Tanh,     Op::Erf};
  const bool is_scaling = node.op == Op::Divide && is_scalar_constant(graph, node.operands[1]);
  return is_float(graph.dtype(node.result())) && (is_scaling || std::ranges::count(kSmooth, node.op) > 0);
}

// Copies a job's nodes into a graph of their own.
class BodyBuilder {
 public:
  // With a `matrix`, every value is a scalar, a row of it or the whole of it, and reshapes are left out.
  BodyBuilder(const Graph& graph, const std::vector<bool>& is_stored, Shape matrix)
      : graph_(graph), is_stored_(is_stored), matrix_(std::move(matrix)) {}

  KernelJob build(const Node& root, JobFamily family) && {
    body_ = {.family = family, .graph = copy_, .has_aligned_weights = true};
    copy_->set_outputs({{"result", copy_node(root)}});
    KernelJob job = write_job(body_);
    job.result = root.result();
    job.operands = std::move(operands_);
    return job;
  }

 private:
  Shape shape_of(ValueId value) const {
    if (matrix_.empty()) return graph_.shape(value);
    const int64_t count = count_of(graph_, value);
    return count == 1 ? Shape{} : count == element_count(matrix_) ? matrix_ : Shape{count};
  }

  ValueId add_input(ValueId memory, const Shape& shape) {
    operands_.push_back(memory);
    return copy_->add_input(str("input", operands_.size()), {graph_.dtype(memory), to_dims(shape)});
  }

  ValueId add_scalar(ValueId constant, const Shape& shape) {
    return copy_->add_constant(graph_.constant(constant)->reshaped(shape));
  }

  // Each has an input to itself, which a sample may shrink.
  ValueId copy_memory_operand(const Node& node, size_t operand) {
    const ValueId value = node.operands[operand];
    const ValueId memory = memory_behind(graph_, node, operand);
    Shape shape = graph_.shape(value);
    if (body_.family == JobFamily::Attention && (operand == 1 || operand == 2))
      body_.caches.push_back(cache_view(graph_, value).view);
    if (body_.family == JobFamily::Product) {
      if (operand == 0) shape = {matrix_[0], shape.back()};
      // Constants lie on a boundary of 16 bytes. Anything else may be the caller's memory.
      if (operand == 1 && !graph_.constant(memory)) body_.has_aligned_weights = false;
      if (shape.empty() && graph_.constant(memory)) return add_scalar(memory, shape);
    }
    return add_input(memory, shape);
  }

  ValueId copy_node(const Node& node) {
    if (node.op == Op::Reshape && !matrix_.empty()) return copy_value(node.operands[0]);
    ValueIds operands;
    for (size_t i = 0; i < node.data_operands().size(); ++i)
      operands.push_back(reads_memory(node, i) ? copy_memory_operand(node, i) : copy_value(node.operands[i]));
    for (const ValueId extent : node.extent_operands())
      operands.push_back(copy_->add_ints(graph_.ints(extent)));
    return copy_->add(node.op, std::move(operands), node.attrs);
  }

  ValueId copy_value(ValueId value) {
    if (const auto found = copies_.find(value); found != copies_.end()) return found->second;
    const ValueId memory = before_reshapes(graph_, value);
    if (is_scalar_constant(graph_, memory)) return add_scalar(memory, shape_of(value));
    const bool is_leaf = !graph_.producer(memory) || is_stored_[memory];
    const ValueId copy = is_leaf ? add_input(memory, shape_of(value)) : copy_node(*graph_.producer(value));
    return copies_[value] = copy;
  }

  const Graph& graph_;
  const std::vector<bool>& is_stored_;
  const Shape matrix_;
  const std::shared_ptr<Graph> copy_ = std::make_shared<Graph>();
  JobBody body_{};
  ValueIds operands_;
  std::unordered_map<ValueId, ValueId> copies_;
};

class Grouper {
 public:
  Grouper(const Graph& graph, const std::vector<JobFamily>& families)
      : graph_(graph),
        families_(families),
        is_stored_(graph.value_count()),
        is_pinned_(graph.value_count()),
        readings_(graph.value_count()) {}

  Grouping run() && {
    for (const NamedValue& output : graph_.outputs()) is_pinned_[output.value] = true;
    for (auto node = graph_.nodes().rbegin(); node != graph_.nodes().rend(); ++node) visit(*node);
    std::unordered_map<ValueId, Shape> matrices;
    for (const Node& node : graph_.nodes()) {
      const ValueId result = node.result();
      if (is_job(node) && families_[result] == JobFamily::Product) matrices[result] = matrix_of(result);
      if (is_job(node) && families_[result] == JobFamily::Elements) matrices[result] = absorb_products(node);
    }
    std::vector<KernelJob> jobs;
    for (const Node& node : graph_.nodes()) {
      if (!is_job(node)) continue;
      const Shape& matrix = matrices[node.result()];
      jobs.push_back(BodyBuilder(graph_, is_stored_, matrix)
                         .build(node, matrix.empty() ? families_[node.result()] : JobFamily::Product));
    }
    return {std::move(jobs), std::move(is_stored_)};
  }

 private:
  struct Budget {
    int nodes = 0;
    int leaves = 1;
  };

  bool is_job(const Node& node) const {
    return node.op != Op::Reshape && is_stored_[node.result()] && families_[node.result()] != JobFamily::None;
  }

  int added_leaves(const Node& node) const {
    const auto needs_buffer = [&](ValueId operand) { return !is_scalar_constant(graph_, operand); };
    return static_cast<int>(std::ranges::count_if(node.data_operands(), needs_buffer)) - 1;
  }

  // Arithmetic belongs to one job. A view costs so little that several may repeat it.
  bool can_inline(const Node& node) {
    const std::vector<Reading>& readings = readings_[node.result()];
    if (is_pinned_[node.result()] || families_[node.result()] != JobFamily::Elements) return false;
    const bool is_view = info(node.op).kind == OpKind::Layout && node.op != Op::Concat;
    return readings.size() <= kMaxReadings && std::ranges::all_of(readings, [&](const Reading& reading) {
             const Budget& budget = budgets_[reading.job];
             return (is_view || reading.job == readings[0].job) && budget.nodes < kMaxInlined &&
                    budget.leaves + added_leaves(node) <= kMaxLeaves;
           });
  }

  void add_reading(ValueId value, Reading reading) {
    std::vector<Reading>& readings = readings_[value];
    if (readings.size() <= kMaxReadings && std::ranges::count(readings, reading) == 0)
      readings.push_back(reading);
  }

  void read_operands(const Node& node, std::span<const Reading> readings) {
    for (size_t i = 0; i < node.data_operands().size(); ++i) {
      const ValueId operand = node.operands[i];
      // A job that computes its update takes it whole into its sample.
      if (reads_memory(node, i) || count_of(graph_, operand) > kMaxStepElements) {
        is_pinned_[memory_behind(graph_, node, i)] = true;
        continue;
      }
      const bool keeps_order = info(node.op).kind == OpKind::Elementwise &&
                               count_of(graph_, operand) == count_of(graph_, node.result());
      for (const Reading& reading : readings)
        add_reading(operand, {reading.job, keeps_order ? reading.order : ++orders_});
    }
  }

  // All the node's users have been visited.
  void visit(const Node& node) {
    const ValueId result = node.result();
    if (!is_pinned_[result] && readings_[result].empty()) return;
    if (node.op == Op::Reshape) {
      is_stored_[result] = is_pinned_[result];
      if (is_pinned_[result]) is_pinned_[node.operands[0]] = true;
      for (const Reading& reading : readings_[result]) add_reading(node.operands[0], reading);
    } else if (families_[result] == JobFamily::None) {
      is_stored_[result] = true;
      for (const ValueId operand : node.data_operands()) is_pinned_[operand] = true;
    } else {
      is_stored_[result] = !can_inline(node);
      const std::vector<Reading> readings =
          is_stored_[result] ? std::vector{Reading{result, 0}} : readings_[result];
      for (auto reading = readings.begin(); reading != readings.end(); ++reading) {
        ++budgets_[reading->job].nodes;
        if (std::ranges::find(readings, reading->job, &Reading::job) == reading)
          budgets_[reading->job].leaves += added_leaves(node);
      }
      read_operands(node, readings);
    }
  }

  Shape matrix_of(ValueId product) const {
    const int64_t outputs = graph_.shape(product).back();
    return {count_of(graph_, product) / outputs, outputs};
  }

  // Makes an elementwise job the end of up to two products that only it reads, such as a gate and what it
  // gates. Returns their rows and outputs, or nothing.
  Shape absorb_products(const Node& root) {
    std::vector<const Node*> nodes{&root};
    ValueIds products;
    for (size_t i = 0; i < nodes.size(); ++i) {
      if (!is_smooth(graph_, *nodes[i])) return {};
      for (const ValueId operand : nodes[i]->data_operands()) {
        const ValueId value = before_reshapes(graph_, operand);
        const Node* maker = graph_.producer(value);
        if (!maker || std::ranges::count(nodes, maker) + std::ranges::count(products, value) > 0) continue;
        if (!is_stored_[value]) nodes.push_back(maker);
        if (families_[value] != JobFamily::Product || is_pinned_[value] ||
            readings_[value] != std::vector{Reading{root.result(), 0}}) {
          continue;
        }
        if (products.empty() || (products.size() == 1 && can_pair(products[0], value)))
          products.push_back(value);
      }
    }
    if (products.empty()) return {};
    Shape matrix = matrix_of(products[0]);
    if (!std::ranges::all_of(nodes, [&](const Node* node) { return follows_matrix(*node, matrix); }))
      return {};
    for (const ValueId product : products) is_stored_[product] = false;
    return matrix;
  }

  bool can_pair(ValueId first, ValueId second) const {
    return matrix_of(first) == matrix_of(second) && !reads_columns(*graph_.producer(first)) &&
           !reads_columns(*graph_.producer(second));
  }

  // Whether the node broadcasts nothing but scalars, and rows of the matrix over the whole of it.
  bool follows_matrix(const Node& node, const Shape& matrix) const {
    const int64_t count = count_of(graph_, node.result());
    return std::ranges::all_of(node.data_operands(), [&](ValueId operand) {
      const int64_t own = count_of(graph_, operand);
      return own == 1 || own == count ||
             (own == matrix[1] && graph_.shape(operand).back() == own && count == element_count(matrix));
    });
  }

  const Graph& graph_;
  const std::vector<JobFamily>& families_;
  std::vector<bool> is_stored_;
  std::vector<bool> is_pinned_;  // something needs it in memory
  std::vector<std::vector<Reading>> readings_;
  std::unordered_map<ValueId, Budget> budgets_;  // by job
  int orders_ = 0;
};

}  // namespace

Grouping group_into_jobs(const Graph& graph, const std::vector<JobFamily>& families) {
  return Grouper(graph, families).run();
}

}  // namespace mg::metal
