// The interface that every device implements.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "ir/graph.h"
#include "memory/tensor_data.h"

namespace mg {

struct ProfileEntry {
  std::string step;    // "linear+gelu"
  std::string source;  // what made its main node
  double seconds;
};

// A kernel is our own code, a segment is a graph that the device's own compiler runs, and a library step is a
// call of the vendor's library.
enum class StepKind : uint8_t { Kernel, Segment, Library, Copy };

struct PlannedStep {
  StepKind kind;
  std::string name;
};

// "kernel", "segment", "library" or "copy".
const char* name_of(StepKind kind);

// Which initialiser of MPSGraphTensorData a view stands for.
enum class ViewForm : uint8_t { Buffer, RowBytes, Matrix, MatrixWithRank, Vector, VectorWithRank };

// Which method of MPSNDArrayIdentity a reshape stands for. Shapes are in NumPy's order whatever the form.
struct ReshapeForm {
  enum class Target : uint8_t { None, CommandBuffer, Encoder, Metal4Encoder };
  bool dimension_sizes = false;
  Target target = Target::None;
};

// A compiled static graph. Many threads may run one at once.
class Program {
 public:
  virtual ~Program();

  // Whether a view in the device's memory can be bound as it is. If not, the runtime goes through a dense
  // copy.
  virtual bool can_read(size_t /*input*/, const TensorData& data) const { return is_plain(data); }
  virtual bool can_write(size_t /*output*/, const TensorData& data) const { return is_plain(data); }
  // Whether an output may be given the very view that an input has, as for `update_slice` in place.
  // The runtime makes sure that no other input overlaps it.
  virtual bool can_overwrite(size_t /*output*/, size_t /*input*/) const { return false; }
  // The device's own listing of the program; may be empty.
  virtual std::string dump() const { return {}; }
  // What one run on dense tensors does, in order.
  virtual std::vector<PlannedStep> steps() const = 0;

 protected:
  static bool is_plain(const TensorData& data) { return data.is_dense() && data.is_aligned(); }
};

// Compiles the programs of one executable, and owns what they share: derived weights and arenas.
// Programs keep alive whatever they need of it. The runtime calls one compiler from one thread at a time.
class Compiler {
 public:
  virtual ~Compiler();

  // The graph is static and has no dead code, empty tensor, control flow, `shape` or `check_index`. Every
  // node passed `Device::why_unsupported`, and every fused one `Device::has_fused`. Every input is used;
  // there may be none. The outputs are distinct results of nodes. Indices are in range and non-negative.
  virtual std::shared_ptr<Program> compile(GraphPtr graph) = 0;
};

// Work that runs in order, after all work committed earlier on its device. One thread uses a batch at a time.
// The runtime keeps the programs and buffers alive until the work ends, and records events on the buffers.
// Destroying an uncommitted batch is safe, and may or may not run its work. The CPU runs work at once.
class Batch {
 public:
  virtual ~Batch();

  // The views are in the device's memory, have the graph's types, and passed `can_read` or `can_write`.
  // Outputs overlap nothing, unless `can_overwrite` allowed it.
  virtual void run(Program& program, std::span<const TensorData> inputs,
                   std::span<const TensorData> outputs) = 0;

  // Copies between non-empty, non-overlapping views of one shape and dtype, at least one in the device's
  // memory. Returns false if it cannot, and the runtime then waits and copies on the host. A device whose
  // memory the host cannot see must take any two views of its own, and any dense host view with one of its
  // own.
  virtual bool copy(const TensorData& source, const TensorData& destination) = 0;

  // Copies in row-major order between non-empty views of the device's memory that have one dtype and element
  // count and do not overlap. Returns false if it has no such call, and the runtime then uses `copy`.
  virtual bool reshape(const TensorData& /*source*/, const TensorData& /*destination*/,
                       ReshapeForm /*form*/) {
    return false;
  }

  // Asks `run` to append its timings: one entry per step, where the device can tell them apart.
  virtual void profile_into(std::vector<ProfileEntry>* /*entries*/) {}

  // Starts the work and returns without waiting. Called at most once.
  virtual EventPtr commit() = 0;
};

struct CompilerOptions {
  int threads = 1;
  // Whether a product with quantised weights may round its input to 8 bits, in blocks.
  bool rounds_activations = false;
};

// Devices live until the process ends, and are safe from any thread.
class Device {
 public:
  virtual ~Device();

  // "cpu", "metal", "cuda" or "cuda:1".
  virtual std::string name() const = 0;
  // The hardware, for people: "Apple M2", "AVX2".
  virtual std::string description() const = 0;
  // True for the CPU, whose buffers have a null `device()` and whose work is done when a call returns.
  virtual bool is_host() const { return false; }

  // Uninitialised, counted in `bytes_allocated`, and with no work pending. The size may be 0.
  virtual BufferPtr allocate(int64_t size) = 0;
  // A buffer of this device over exactly the bytes of another's, keeping that one alive; null if it cannot be
  // had.
  virtual BufferPtr alias(const BufferPtr& buffer) = 0;

  // Empty when the device can run the node. Asked of primitives: in symbolic graphs, so that compiling can
  // list every refusal early (answer there only what holds for all sizes), and again in static ones.
  virtual std::string why_unsupported(const Graph& graph, const Node& node) const = 0;
  // Whether the device has its own form of this fused node of a static graph.
  virtual bool has_fused(const Graph& graph, const Node& node) const = 0;
  // Whether to ask `has_fused` about ops that stand for a loop. That happens while shapes are still symbolic.
  virtual bool runs_loops() const { return is_host(); }

  virtual std::unique_ptr<Compiler> make_compiler(const CompilerOptions& options) = 0;
  virtual std::unique_ptr<Batch> begin_batch() = 0;

  // Apple's classes. Where a device answers with nothing, the runtime gives the same meaning by itself.

  // The device's own object for a checked, non-empty, aligned view of its memory.
  virtual std::shared_ptr<NativeView> native_view(const TensorData& /*view*/, ViewForm /*form*/) {
    return nullptr;
  }
  // The same for a reshape of such a view, which is dense or changes only unit axes.
  virtual std::shared_ptr<NativeView> native_reshape(const TensorData& /*source*/, const Shape& /*shape*/,
                                                     ReshapeForm /*form*/) {
    return nullptr;
  }
  // A finished, dense copy of a dense, non-empty host tensor. The caller counts the copy.
  virtual std::optional<TensorData> from_bytes(const TensorData& /*bytes*/) { return std::nullopt; }
  // The same, from NHWC pixels of uint8, uint16 or float32 to float32, with integers scaled to 0..1.
  virtual std::optional<TensorData> from_images(const TensorData& /*pixels*/) { return std::nullopt; }
  // Empty when reshapes can target `Metal4Encoder`.
  virtual std::string why_no_metal4() const { return {}; }
  // A buffer over all the memory that DLPack's `data` names, keeping `owner` alive.
  virtual BufferPtr import_handle(void* handle, bool readonly, std::shared_ptr<void> owner);

  bool owns(const Buffer& buffer) const { return buffer.device() == (is_host() ? nullptr : this); }
  // Dense and uninitialised.
  TensorData allocate_tensor(DType dtype, const Shape& shape);
};

// What looking for one kind of device found.
struct DeviceProbe {
  std::vector<Device*> devices;
  std::string why_absent;  // of them all, or of those that were left out
  bool failed = false;     // a device that the machine should have did not start, which deserves a warning
  // Set when the devices lack something that most models need. They then rank below the CPU.
  std::string why_incomplete;
};

// Each is defined in its device's folder, or by a stub in a build without it. The registry calls each once.
DeviceProbe probe_cpu();
DeviceProbe probe_metal();
DeviceProbe probe_cuda();

}  // namespace mg
