#include "metal/program.h"

#include <unistd.h>

#include <algorithm>
#include <unordered_map>

#include "device/small_feeds.h"
#include "memory/stats.h"
#include "metal/objects/blit.h"
#include "metal/objects/buffers.h"
#include "metal/objects/identity.h"
#include "metal/objects/views.h"
#include "metal/workarounds/workarounds.h"

namespace mg::metal {

using Kind = Placement::Kind;

namespace {

void encode_copy(Encoder& encoder, const TensorData& source, const TensorData& destination) {
  if (can_blit(source) && can_blit(destination)) {
    encode_blit(encoder, source, destination);
  } else {
    encode_reshape(encoder, source, destination, {});
  }
}

// A copy that lives until the work ends. The pool would take its buffer back as soon as encoding had.
TensorData copy_to_byte_zero(Encoder& encoder, const TensorData& source) {
  id<MTLBuffer> object = made([encoder.device() newBufferWithLength:source.nbytes()
                                                            options:MTLResourceStorageModeShared],
                              "a buffer");
  encoder.keep(object);
  const auto buffer =
      std::make_shared<MetalBuffer>(source.buffer->device(), object, 0, source.nbytes(), false);
  TensorData copy = TensorData::dense(buffer, source.dtype, source.shape);
  encode_copy(encoder, source, copy);
  (source.nbytes() < sysconf(_SC_PAGESIZE) ? count_small_feed : count_copy)(source.nbytes());
  return copy;
}

}  // namespace

MetalProgram::MetalProgram(const Graph& graph, const Supplies& supplies) {
  Plan plan = make_plan(graph, supplies.system,
                        [&](const MetalKernel& kernel) { return supplies.kernels.pipeline(kernel) != nil; });
  memory_ = std::move(plan.memory);
  strided_inputs_ = std::move(plan.strided_inputs);
  strided_outputs_ = std::move(plan.strided_outputs);
  std::vector<BufferPtr> scratch;
  for (const int64_t size : memory_.buffer_sizes) scratch.push_back(supplies.scratch(scratch.size(), size));

  const auto bind = [&](const View& view, bool at_byte_zero) -> Binding {
    const Placement place = memory_.placements[view.ref.block];
    TensorData data = TensorData::dense(nullptr, view.dtype, view.shape);
    if (place.kind == Kind::Input || place.kind == Kind::Output) return {place, data, at_byte_zero};
    if (place.kind == Kind::Constant) {
      weights_.push_back(supplies.upload(plan.constants[place.position], at_byte_zero));
      data = weights_.back()->reshaped(view.shape);
    } else {
      data.buffer = scratch[place.position];
    }
    data.native = make_native_view(data, ViewForm::Buffer);
    return {place, data};
  };
  std::unordered_map<const Graph*, std::shared_ptr<const Segment>> compiled;
  for (Step& step : plan.steps) {
    CompiledStep& added = steps_.emplace_back();
    added.kind = step.kind;
    const std::vector<bool> indexed = step.graph ? needs_byte_zero(*step.graph) : std::vector<bool>();
    for (size_t i = 0; i < step.reads.size(); ++i)
      added.reads.push_back(bind(step.reads[i], step.graph && indexed[step.graph->inputs()[i].value]));
    if (step.graph) bind_codes(*step.graph, added.reads);
    for (const View& view : step.writes) added.writes.push_back(bind(view, false));
    if (step.kernel) {
      added.pipeline = supplies.kernels.pipeline(*step.kernel);
      added.kernel_name = step.kernel->name;
      added.kernel = std::move(step.kernel->launch);
    }
    if (!step.graph) continue;
    std::shared_ptr<const Segment>& segment = compiled[step.graph.get()];
    if (!segment) segment = segments_.emplace_back(std::make_shared<Segment>(supplies.device, *step.graph));
    added.segment = segment;
  }
}

void MetalProgram::bind_codes(const Graph& graph, std::span<Binding> reads) {
  const std::vector<std::string_view> formats = code_formats(graph);
  for (size_t i = 0; i < reads.size(); ++i) {
    const std::string_view format = formats[graph.inputs()[i].value];
    if (!format.empty()) reads[i].data.native = make_code_view(reads[i].data, format);
  }
}

void MetalProgram::encode(Encoder& encoder, std::span<const TensorData> inputs,
                          std::span<const TensorData> outputs) const {
  const auto resolve = [&](const std::vector<Binding>& bindings) {
    std::vector<TensorData> views;
    views.reserve(bindings.size());
    for (const Binding& binding : bindings) {
      const Placement& place = binding.place;
      const TensorData& data = binding.data;
      const TensorData& whole = place.kind == Kind::Input    ? inputs[place.position]
                                : place.kind == Kind::Output ? outputs[place.position]
                                                             : data;
      views.push_back(whole.shape == data.shape ? whole : whole.reshaped(data.shape));
    }
    return views;
  };
  // Within a run, all who use the bytes of an output do so through one MTLBuffer. So Metal orders the steps
  // itself, unless that buffer is another library's.
  const bool orders_each_step = std::any_of(
      outputs.begin(), outputs.end(), [](const TensorData& data) { return buffer_of(data).is_imported(); });
  if (!orders_each_step) encoder.will_use(inputs, outputs);

  std::vector<KernelDispatch> in_a_row;
  for (const CompiledStep& step : steps_) {
    std::vector<TensorData> reads = resolve(step.reads);
    std::vector<TensorData> writes = resolve(step.writes);
    if (step.kind == StepKind::Copy && same_view(reads[0], writes[0])) continue;
    if (!step.kernel || orders_each_step) encode_kernels(encoder, std::exchange(in_a_row, {}));
    if (orders_each_step) encoder.will_use(reads, writes);
    if (step.kernel) {
      writes.insert(writes.end(), reads.begin(), reads.end());
      in_a_row.push_back({step.pipeline, &*step.kernel, std::move(writes)});
    } else if (step.segment) {
      for (size_t i = 0; i < reads.size(); ++i) {
        if (step.reads[i].needs_byte_zero && offset_in_object(reads[i]) != 0)
          reads[i] = copy_to_byte_zero(encoder, reads[i]);
      }
      step.segment->encode(encoder, bind_all(reads), bind_all(writes));
    } else {
      encode_copy(encoder, reads[0], writes[0]);
    }
  }
  encode_kernels(encoder, in_a_row);
}

bool MetalProgram::can_read(size_t input, const TensorData& data) const {
  return is_expressible(data) && (data.is_dense() || strided_inputs_[input]);
}

bool MetalProgram::can_write(size_t output, const TensorData& data) const {
  return is_expressible(data) && (data.is_dense() || strided_outputs_[output]);
}

bool MetalProgram::can_overwrite(size_t output, size_t input) const {
  return memory_.can_overwrite(output, input);
}

std::string MetalProgram::dump() const {
  std::string text;
  for (const auto& segment : segments_) text += guarded([&] { return segment->dump(); });
  return text;
}

std::vector<PlannedStep> MetalProgram::steps() const {
  std::vector<PlannedStep> listed;
  for (const CompiledStep& step : steps_) {
    if (step.kernel) {
      listed.push_back({step.kind, step.kernel_name});
    } else if (step.segment) {
      const auto number = std::find(segments_.begin(), segments_.end(), step.segment) - segments_.begin();
      listed.push_back({step.kind, segments_.size() == 1 ? "graph" : str("graph ", number)});
    } else {
      listed.push_back(
          {step.kind, step.reads[0].place.kind == Kind::Input ? "copy unless in place" : "copy"});
    }
  }
  return listed;
}

}  // namespace mg::metal
