#include "passes/rounding/rounder.h"

#include <algorithm>
#include <bit>

#include "base/element.h"
#include "passes/rounding/survey.h"
#include "passes/rounding/targets.h"

namespace mg::rounding {
namespace {

// Past this, padding would take more memory than compiling again is worth, or overflow.
constexpr int64_t kLargestRounded = int64_t{1} << 31;

bool has_fed_elements(const InputBinding& input) {
  return input.value && is_integer(input.value->dtype) && itemsize(input.value->dtype) >= 4 &&
         is_short({input.value->dtype, to_dims(input.shape)});
}

bool has_weights(Op op) {
  return op == Op::Linear || op == Op::BlockLinear || op == Op::QuantizedLinear || op == Op::IntegerLinear ||
         op == Op::Conv || op == Op::ConvTranspose || op == Op::Recurrent;
}

// Which of the fed extents are rounded, and how far.
struct ExtentChoice {
  Scope scope;
  std::vector<RoundedExtent> origins;
  Origins exact = 0;

  Size size(int64_t value, Buckets buckets) {
    if (buckets == Buckets::None || value <= 1 || value >= kLargestRounded) return {value, 0, value};
    const auto has_value = [&](const RoundedExtent& origin) { return origin.extent == value; };
    const size_t bit = std::find_if(origins.begin(), origins.end(), has_value) - origins.begin();
    if (bit == std::numeric_limits<Origins>::digits || (exact >> bit & 1) != 0) return {value, 0, value};
    if (bit == origins.size()) origins.push_back({value, value});
    return {value, Origins{1} << bit, bucket(origins[bit].grows_to, buckets == Buckets::Fine)};
  }
};

// One walk over the graph with the real extents.
class Trace {
 public:
  Trace(const Rounder::Survey& survey, ExtentChoice& choice)
      : survey_(survey), graph_(survey.graph), choice_(choice), outline_ids_(survey.outline_ids) {}

  // Returns whether any extent is rounded.
  bool bind(std::span<const InputBinding> inputs, std::span<const Buckets> buckets) {
    auto next = buckets.begin();
    Origins all = 0;
    for (size_t i = 0; i < inputs.size(); ++i) {
      const ValueId value = graph_.inputs()[i].value;
      Outline outline{graph_.dtype(value), {}};
      for (const int64_t extent : inputs[i].shape) {
        const Size size = choice_.size(extent, inputs[i].value ? (++next, Buckets::None) : *next++);
        outline.axes.emplace_back(extent, size.at_capacity.value(), size.origins);
      }
      if (inputs[i].value) outline.elements = std::make_shared<TensorData>(*inputs[i].value);
      if (has_fed_elements(inputs[i]) && outline.elements->count() > 0) round_elements(outline, next);
      outline.is_from_host = inputs[i].value && can_pass({outline.dtype, to_dims(inputs[i].shape)});
      all |= origins_of(outline.axes) | outline.origins_of_elements();
      outline_ids_[value] = add(std::move(outline));
    }
    return all != 0;
  }

  void follow_nodes() {
    std::unordered_map<Words, uint32_t, WordsHash> known;
    Words key;
    for (size_t i = 0; i < graph_.nodes().size(); ++i) {
      current = &graph_.nodes()[i];
      key.clear();
      key.push_back(survey_.roles[i].kind);
      for (const ValueId operand : current->operands) key.push_back(outline_ids_[operand]);
      const auto [entry, is_new] = known.try_emplace(key, static_cast<uint32_t>(forms_.size()));
      if (is_new) forms_.push_back(sketch_node(*current, survey_.roles[i]));
      node_forms_.push_back(entry->second);
      outline_ids_[current->result()] = forms_[entry->second].result;
    }
    current = nullptr;
  }

  // Nothing if no program is needed.
  std::optional<RoundedShapes> finish(Words& words) {
    RoundedShapes shapes;
    for (const NamedValue& input : graph_.inputs()) {
      shapes.inputs.push_back(real_shape(outline(input.value).axes));
      for (const int64_t extent : shapes.capacities.emplace_back(capacities(outline(input.value).axes)))
        words.push_back(extent);
    }
    for (const uint32_t form : node_forms_) words.push_back(forms_[form].number);
    for (size_t i = 0; i < graph_.outputs().size(); ++i) {
      const ValueId value = graph_.outputs()[i].value;
      const Outline& known = outline(value);
      shapes.outputs.push_back({known.is_from_host
                                    ? *known.elements
                                    : TensorData::dense(nullptr, known.dtype, real_shape(known.axes)),
                                is_cache(graph_, value)});
      output_forms_.push_back(begin_form());
      const bool moves = !known.is_from_host && std::ranges::any_of(known.axes, &PaddedAxis::is_merged);
      if (moves) sketch_.finish(packed(sketch_, delivery_of(value)));
      words.push_back(known.is_from_host ? -1 : moves);
    }
    if (std::ranges::all_of(shapes.outputs,
                            [](const RoundedShapes::Output& output) { return !!output.data.buffer; }))
      return std::nullopt;
    sketch_.describe(words);
    shapes.numbers = TensorData::allocate(DType::Int64, {std::ssize(sketch_.numbers)});
    std::copy(sketch_.numbers.begin(), sketch_.numbers.end(), shapes.numbers.as<int64_t>());
    shapes.deferred_checks = sketch_.checks;
    return shapes;
  }

  void build(Graph& padded, const RoundedShapes& shapes) {
    GraphCopier copier(graph_, padded);
    for (size_t i = 0; i < graph_.inputs().size(); ++i) {
      const ValueId value = graph_.inputs()[i].value;
      copier.bind(value,
                  padded.add_input(str("input", i), {graph_.dtype(value), to_dims(shapes.capacities[i])}));
    }
    PaddedProgram program(
        copier, {&padded, padded.add_input("numbers", {DType::Int64, to_dims(shapes.numbers.shape)})});
    for (size_t i = 0; i < graph_.nodes().size(); ++i) {
      const Node& node = graph_.nodes()[i];
      const Form& form = forms_[node_forms_[i]];
      if (form.number < 0) continue;
      program.begin(node, form.first_number, form.first_check);
      const Operands operands = operands_of(node);
      Padder padder(program, node, operands, real_shape(outline(node.result()).axes), choice_.origins);
      copier.bind(node.result(), pad_node(padder).tensor.id);
    }
    std::vector<NamedValue> outputs;
    for (size_t i = 0; i < graph_.outputs().size(); ++i) {
      if (shapes.outputs[i].data.buffer) continue;
      const Node delivery = delivery_of(graph_.outputs()[i].value);
      program.begin(delivery, output_forms_[i].first_number, output_forms_[i].first_check);
      outputs.push_back({graph_.outputs()[i].name, packed(program, delivery).id});
    }
    padded.set_outputs(std::move(outputs));
    padded.remove_dead_code();
  }

  const Node* current = nullptr;

 private:
  using Operands = SmallVector<const Outline*, 8>;

  // What nodes that are alike share.
  struct Form {
    int64_t first_number;
    int64_t first_check;
    int64_t number = -1;  // among the forms in the sketch; the host's own results have none
    uint32_t result = 0;
  };

  uint32_t add(Outline outline) { return survey_.constants.size() + outlines_.add(std::move(outline)); }

  const Outline& outline(ValueId value) const {
    const uint32_t id = outline_ids_[value];
    return id < survey_.constants.size() ? survey_.constants[id] : outlines_[id - survey_.constants.size()];
  }

  Operands operands_of(const Node& node) const {
    Operands operands;
    for (const ValueId operand : node.operands) operands.push_back(&outline(operand));
    return operands;
  }

  void round_elements(Outline& outline, std::span<const Buckets>::iterator& next) {
    const auto padded =
        std::make_shared<TensorData>(TensorData::allocate(outline.dtype, outline.elements->shape));
    outline.element_origins.clear();
    for (int64_t offset = 0; offset < padded->nbytes(); offset += itemsize(outline.dtype)) {
      const Size size =
          choice_.size(load_int64(outline.dtype, outline.elements->address() + offset), *next++);
      store_int64(outline.dtype, padded->address() + offset, size.at_capacity.value());
      outline.element_origins.push_back(size.origins);
    }
    outline.at_capacity = padded;
  }

  Form begin_form() const { return {std::ssize(sketch_.numbers), std::ssize(sketch_.checks)}; }

  Form sketch_node(const Node& node, const Rounder::Survey::Role& role) {
    Form form = begin_form();
    const Operands operands = operands_of(node);
    Outline result = exact_result(scratch_, node, operands, role.is_computed);
    const Shape shape = real_shape(result.axes);
    if (element_count(shape) == 0 && !result.elements)
      result.elements = std::make_shared<TensorData>(TensorData::allocate(result.dtype, shape));
    result.is_from_host = role.is_passed || element_count(shape) == 0;
    if (!result.is_from_host) {
      Padder padder(sketch_, node, operands, shape, choice_.origins);
      Padded padded = pad_node(padder);
      if (choice_.scope == Scope::Caches && has_weights(node.op) && origins_of(padded.axes))
        throw Objection{origins_of(padded.axes)};
      sketch_.finish(padded.tensor);
      result.axes = std::move(padded.axes);
      result.is_weights = role.clears_nan ? operands[2]->is_weights : gives_weights(node, operands, result);
      form.number = sketched_++;
    }
    form.result = add(std::move(result));
    return form;
  }

  static bool gives_weights(const Node& node, const Operands& operands, const Outline& result) {
    if (node.op == Op::Softmax) return node.attrs.integer(Attr::Axis) == std::ssize(result.axes) - 1;
    if (operands.empty() || !operands[0]->is_weights || result.axes.empty()) return false;
    // Only the same rows may come out: [..., rows, keys] stays so, with keys that are packed on both sides.
    const PaddedAxis& keys = operands[0]->axes.back();
    const bool keeps_rows = !keys.is_merged() && result.axes.back().has_same_positions(keys) &&
                            flattened(result.axes).has_same_positions(flattened(operands[0]->axes));
    return node.op == Op::Cast ? is_float(result.dtype) : node.op == Op::Reshape && keeps_rows;
  }

  // A node that stands for handing the value to the caller.
  static Node delivery_of(ValueId value) { return {Op::Reshape, {value}, {}, {}, {}, nullptr}; }

  Tensor packed(PaddedGraph& target, const Node& delivery) {
    const Operands operands = operands_of(delivery);
    Padder padder(target, delivery, operands, {}, choice_.origins);
    Padded x = padder.operand(0);
    for (size_t axis = 0; axis < x.axes.size(); ++axis) padder.pack(x, axis);
    return x.tensor;
  }

  const Rounder::Survey& survey_;
  const Graph& graph_;
  ExtentChoice& choice_;
  Outlines outlines_;
  std::vector<uint32_t> outline_ids_;  // by value
  Graph scratch_;
  Sketch sketch_;
  int64_t sketched_ = 0;
  std::vector<Form> forms_;
  std::vector<uint32_t> node_forms_;
  std::vector<Form> output_forms_;
};

}  // namespace

std::vector<FedExtent> fed_extents(std::span<const InputBinding> inputs) {
  std::vector<FedExtent> extents;
  for (const InputBinding& input : inputs) {
    for (size_t axis = 0; axis < input.shape.size(); ++axis)
      extents.push_back({input.shape[axis], axis == 0 && input.shape.size() > 1});
    if (!has_fed_elements(input)) continue;
    for (int64_t offset = 0; offset < input.value->nbytes(); offset += itemsize(input.value->dtype))
      extents.push_back({load_int64(input.value->dtype, input.value->address() + offset), false});
  }
  return extents;
}

std::vector<IndexCheck> RoundedShapes::resolve(std::vector<IndexCheck> checks) const {
  for (IndexCheck& check : checks) {
    const int64_t place = check.extent - kFirstDeferredExtent;
    if (place < 0 || place >= std::ssize(deferred_checks)) continue;
    const std::string source = check.where.substr(info(Op::CheckIndex).name.size());
    check = deferred_checks[place];
    check.where += source;
  }
  return checks;
}

Rounder::Rounder(const Graph& graph, const std::vector<bool>& decides_extent, Scope scope)
    : survey_(std::make_unique<Survey>(graph, decides_extent)), scope_(scope) {}

Rounder::~Rounder() = default;

Rounded Rounder::round(std::span<const InputBinding> inputs, std::span<const Buckets> buckets,
                       Graph* padded) const {
  Rounded rounding;
  // Each objection makes an extent exact or gives it more room, and both can happen only so often.
  for (ExtentChoice choice{scope_};;) {
    Trace trace(*survey_, choice);
    try {
      if (!trace.bind(inputs, buckets)) return rounding;
      trace.follow_nodes();
      rounding.shapes = trace.finish(rounding.sketch);
      if (padded && rounding.shapes) trace.build(*padded, *rounding.shapes);
      return rounding;
    } catch (const Objection& objection) {
      if (objection.grows_to > 0) {
        choice.origins[std::countr_zero(objection.origins)].grows_to = objection.grows_to;
        continue;
      }
      if (trace.current) rounding.obstacle = Graph::describe(*trace.current);
      if (!trace.current || (objection.origins & ~choice.exact) == 0) return {.obstacle = rounding.obstacle};
      choice.exact |= objection.origins;
    } catch (const Error&) {
      return {.obstacle = trace.current ? Graph::describe(*trace.current) : ""};
    }
  }
}

}  // namespace mg::rounding
