#include "metal/graph/probes.h"

#include <cstring>

#include "memory/copy.h"
#include "metal/graph/segment.h"
#include "metal/kernels/samples.h"
#include "metal/objects/views.h"
#include "metal/workarounds/probe_cases.h"
#include "metal/workarounds/workarounds.h"

namespace mg::metal {

bool Probes::holds(Assumption assumption) {
  std::unique_lock lock(mutex_);
  if (const auto found = answers_.find(assumption); found != answers_.end()) return found->second;
  // Waiting may call into Python.
  lock.unlock();
  const bool answer = passes(assumption);
  lock.lock();
  return answers_.try_emplace(assumption, answer).first->second;
}

bool Probes::passes(Assumption assumption) {
  const ProbeCase sample = probe_case(assumption);
  const Graph graph = sample.graph(true);
  const Segment segment(device_, graph);
  const ValueId result = graph.outputs()[0].value;
  std::vector<TensorData> buffers{owner_.allocate_tensor(graph.dtype(result), graph.shape(result))};
  // A pooled buffer may hold anything, and the graph may leave it as it is.
  std::memset(buffers[0].address(), 0, buffers[0].nbytes());
  const std::vector<std::string_view> formats = code_formats(graph);
  for (const TensorData& operand : sample.operands) {
    const std::string_view format = formats[graph.inputs()[buffers.size() - 1].value];
    // Codes lie at an offset, as in a mapped file.
    const int64_t offset = format.empty() ? 0 : kWeightAlignment;
    TensorData& fed = buffers.emplace_back(
        TensorData::dense(owner_.allocate(offset + operand.nbytes()), operand.dtype, operand.shape, offset));
    copy_elements(operand, fed);
    if (!format.empty()) fed.native = make_code_view(fed, format);
  }
  const std::span<const TensorData> all(buffers);
  const Queue::Task task = [&](Encoder& encoder) {
    segment.encode(encoder, bind_all(all.subspan(1)), bind_all(all.first(1)));
  };
  run_and_wait(queue_, task, buffers);
  return why_wrong(sample.graph(false), buffers[0]).empty();
}

}  // namespace mg::metal
