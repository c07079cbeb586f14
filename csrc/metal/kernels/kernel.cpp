#include "metal/kernels/kernel.h"

#include <algorithm>

#include "base/error.h"
#include "metal/kernels/families.h"
#include "metal/kernels/operations.h"

namespace mg::metal {
namespace {

constexpr const char* kCommon =
#include "metal/kernels/shaders/common.msl"
    ;

constexpr size_t kMaxJobs = 4;
// Metal has 31 slots for buffers, and takes 4 KB of parameters in one of them.
constexpr size_t kMaxBuffers = 30;
constexpr size_t kMaxParameters = 1024;
// The parameters start with the pass, and the first threadgroup of each job.
constexpr size_t kHeader = 1 + kMaxJobs;

size_t written_buffers(const KernelJob& job) { return job.partials > 0 ? 2 : 1; }

// A kernel has the registers of its greediest job, so only like ones share it.
JobFamily kind_of(const KernelJob& job) { return job.is_in_place() ? JobFamily::Elements : job.body.family; }

}  // namespace

std::vector<uint32_t> KernelLaunch::parameters_for(size_t pass, std::span<const TensorData> buffers) const {
  std::vector<uint32_t> values = parameters;
  values[0] = static_cast<uint32_t>(pass);
  for (const auto& [buffer, first] : strided) {
    const TensorData& data = buffers[buffer];
    // 32 bits are enough for any view that Metal binds.
    for (size_t axis = 0; axis < data.rank(); ++axis)
      values[first + axis] = static_cast<uint32_t>(data.strides[axis] / itemsize(data.dtype));
  }
  return values;
}

bool KernelLaunch::follows_strides(size_t buffer) const {
  return std::ranges::count(strided, buffer, &StridedBuffer::buffer) > 0;
}

bool has_room(std::span<const KernelJob> jobs, const KernelJob& added) {
  size_t buffers = 0;
  size_t parameters = kHeader;
  const auto count = [&](const KernelJob& job) {
    buffers += written_buffers(job) + job.body.graph->inputs().size() - job.first_operand();
    parameters += job.parameters.size();
  };
  count(added);
  for (const KernelJob& job : jobs) {
    if (kind_of(job) != kind_of(added) || job.members != added.members || job.partials > 0) return false;
    count(job);
  }
  return jobs.size() < kMaxJobs && buffers <= kMaxBuffers && parameters <= kMaxParameters;
}

int64_t MetalKernel::most_members() const {
  return jobs[0].body.family == JobFamily::Rows ? kMaxRowMembers : launch.members;
}

MetalKernel::MetalKernel(std::vector<KernelJob> parts)
    : jobs(std::move(parts)), function("mpsgraph_" + jobs[0].name), source(kCommon) {
  launch = {.members = jobs[0].members, .shared_bytes = 16, .passes = {0}};
  launch.parameters.resize(kHeader);
  if (jobs[0].joining_groups > 0) launch.passes.push_back(jobs[0].joining_groups);
  size_t next_written = 0;
  size_t next_read = 0;
  for (const KernelJob& job : jobs) next_read += written_buffers(job);
  std::vector<std::string> arguments(kMaxBuffers);
  std::string calls;

  for (size_t number = 0; number < jobs.size(); ++number) {
    const KernelJob& job = jobs[number];
    const Graph& graph = *job.body.graph;
    std::string fields;
    std::string bound;
    const auto bind = [&](size_t slot, const char* access, DType dtype, const std::string& field) {
      const std::string type = str("device ", access, stored_type(dtype), "* ");
      arguments[slot] = str(type, "buffer", slot, " [[buffer(", slot, ")]],\n    ");
      fields += str(type, field, "; ");
      bound += str("buffer", slot, ", ");
      return slot;
    };
    std::vector<size_t> slots(graph.inputs().size(),
                              bind(next_written++, "", graph.dtype(job.body.result()), "result"));
    if (job.partials > 0) bind(next_written++, "", DType::Float32, "partials");
    for (size_t i = job.first_operand(); i < slots.size(); ++i)
      slots[i] = bind(next_read++, "const ", graph.dtype(graph.inputs()[i].value), str("input", i));

    const size_t first = launch.parameters.size();
    launch.parameters.insert(launch.parameters.end(), job.parameters.begin(), job.parameters.end());
    for (const auto& [input, parameter] : job.strided)
      launch.strided.push_back({slots[input], first + parameter});
    launch.parameters[1 + number] = static_cast<uint32_t>(launch.passes[0]);
    launch.passes[0] += job.groups;
    launch.shared_bytes = std::max(launch.shared_bytes, (job.shared_bytes + 15) / 16 * 16);

    const std::string space = str("job", number);
    source += str("\nnamespace ", space, " {\nstruct Buffers { ", fields, "constant uint* p; };\n",
                  job.source, "}\n");
    calls += str(number > 0 ? " else " : "  ",
                 number + 1 < jobs.size() ? str("if (group < p[", number + 2, "]) ") : "", "{\n    ", space,
                 "::run(", space, "::Buffers{", bound, "p + ", first, "}, Place{p[0], group - p[", number + 1,
                 "], member, members}, shared);\n  }");
    if (str('+', name, '+').find(str('+', job.name, '+')) == std::string::npos)
      name += str(name.empty() ? "" : "+", job.name);
  }

  // Without the promise, a kernel that needs many registers may be refused its threads.
  source += str("\n[[max_total_threads_per_threadgroup(", most_members(), ")]]\nkernel void ", function, '(');
  for (const std::string& argument : arguments) source += argument;
  source += str("constant uint* p [[buffer(", next_read, R"()]],
    threadgroup float* shared [[threadgroup(0)]],
    uint group [[threadgroup_position_in_grid]],
    uint member [[thread_position_in_threadgroup]],
    uint members [[threads_per_threadgroup]]) {
)",
                calls, "\n}\n");
}

}  // namespace mg::metal
