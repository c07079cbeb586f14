// Python's `CommandBuffer`, `ComputeEncoder` and `NDArrayIdentity`.
#include <algorithm>

#include "bindings/docstrings.h"
#include "bindings/interop.h"
#include "runtime/identity.h"

namespace mg::bindings {
namespace {

using py::arg;
using CommandsPtr = std::shared_ptr<CommandBuffer>;
using Target = ReshapeForm::Target;

struct ComputeEncoder {
  CommandsPtr commands;
};

struct Identity {
  Device* device;
};

void commit_and_wait(CommandBuffer& commands) {
  const GilRelease release;
  if (commands.is_open()) commands.commit();
  commands.wait();
}

void leave_block(CommandBuffer& commands, py::handle error_type, py::handle /*error*/,
                 py::handle /*traceback*/) {
  error_type.is_none() ? commit_and_wait(commands) : commands.discard();
}

py::object reduce_identity(const Identity& self) {
  return py::make_tuple(py::type::of<Identity>(), py::make_tuple(self.device->name()));
}

CommandsPtr open_command_buffer(py::handle object) {
  CommandsPtr commands = command_buffer_from_python(object);
  commands->check_open();
  return commands;
}

// Null if neither is given.
CommandsPtr target_commands(const Identity& identity, py::handle command_buffer, py::handle encoder) {
  CommandsPtr commands = command_buffer.is_none() ? nullptr : command_buffer_from_python(command_buffer);
  if (!encoder.is_none()) {
    if (!py::isinstance<ComputeEncoder>(encoder)) {
      fail(ErrorKind::DType, "encoder: expected the result of compute_encoder(), not ", type_name(encoder));
    }
    const CommandsPtr& owner = encoder.cast<const ComputeEncoder&>().commands;
    if (commands && commands != owner)
      fail(ErrorKind::Usage, "reshape: the encoder belongs to another command buffer");
    commands = owner;
  }
  if (!commands) return nullptr;
  commands->check_open();
  if (&commands->device() != identity.device) {
    fail(ErrorKind::Usage, "an NDArrayIdentity for ", identity.device->name(),
         " cannot use a command buffer of ", commands->device().name());
  }
  return commands;
}

py::object reshape(const Identity& self, py::handle source, py::handle shape, py::handle dimension_sizes,
                   py::handle command_buffer, py::handle encoder, py::handle out) {
  const CommandsPtr commands = target_commands(self, command_buffer, encoder);
  ReshapeForm form{!dimension_sizes.is_none(), !encoder.is_none() ? Target::Encoder : Target::CommandBuffer};
  if (shape.is_none() == dimension_sizes.is_none() && (form.dimension_sizes || out.is_none())) {
    fail(ErrorKind::Shape, "reshape: give either shape or dimension_sizes");
  }
  std::optional<Shape> extents;
  if (!shape.is_none()) extents = ints_from_python(shape, "shape");
  if (form.dimension_sizes) {
    extents = ints_from_python(dimension_sizes, "dimension_sizes");
    std::reverse(extents->begin(), extents->end());
  }
  const TensorData from = convert_from_python(source, std::nullopt, nullptr, std::nullopt);

  if (out.is_none()) {
    // Metal 4 has no form without a destination.
    if (!commands || commands->metal4()) form.target = Target::None;
    std::optional<TensorData> view = identity_view(*self.device, from, *extents, form);
    return view ? tensor_data_to_python(*std::move(view)) : py::none();
  }
  const std::optional<TensorData> to = view_from_python(out);
  if (!to)
    fail(ErrorKind::DType, "reshape: `out` must be a writable array or TensorData, not this ",
         type_name(out));
  const CommandsPtr target = commands ? commands : std::make_shared<CommandBuffer>(*self.device, false);
  encode_identity_copy(*target, from, extents.value_or(to->shape), *to, form);
  if (!commands) commit_and_wait(*target);
  return py::reinterpret_borrow<py::object>(out);
}

}  // namespace

CommandsPtr command_buffer_from_python(py::handle object) {
  if (!py::isinstance<CommandBuffer>(object)) {
    fail(ErrorKind::DType, "expected the result of device.command_buffer(), not ", type_name(object));
  }
  return object.cast<CommandsPtr>();
}

void bind_commands(py::module_& module) {
  const py::none none;
  const py::call_guard<GilRelease> without_gil;
  py::class_<ComputeEncoder> encoder(module, "ComputeEncoder", py::is_final(), doc::kComputeEncoder);
  py::class_<CommandBuffer, CommandsPtr> commands(module, "CommandBuffer", py::is_final(),
                                                  doc::kCommandBuffer);
  py::class_<Identity> identity(module, "NDArrayIdentity", py::is_final(), doc::kNDArrayIdentity);
  for (const py::handle type : {py::handle(encoder), py::handle(commands), py::handle(identity)})
    type.attr("__module__") = "mpsgraph";

  commands
      .def_property_readonly(
          "device", +[](const CommandBuffer& self) { return device_to_python(self.device()); },
          doc::kCommandBufferDevice)
      .def(
          "compute_encoder", +[](py::handle self) { return ComputeEncoder{open_command_buffer(self)}; },
          doc::kCommandBufferComputeEncoder)
      .def(
          "commit", +[](CommandBuffer& self) { self.commit(); }, without_gil, doc::kCommandBufferCommit)
      .def(
          "wait", +[](CommandBuffer& self) { self.wait(); }, without_gil, doc::kCommandBufferWait)
      .def("__enter__", open_command_buffer)
      .def("__exit__", leave_block);

  const py::object device = module.attr("Device");
  device.attr("command_buffer") = py::cpp_function(
      [](py::handle self, bool metal4) {
        return std::make_shared<CommandBuffer>(device_from_python(self), metal4);
      },
      py::name("command_buffer"), py::is_method(device), arg("metal4") = false, doc::kDeviceCommandBuffer);

  identity
      .def(py::init([](py::handle name) { return Identity{&device_from_python(name)}; }),
           arg("device") = none)
      .def_property_readonly(
          "device", +[](const Identity& self) { return device_to_python(*self.device); },
          doc::kNDArrayIdentityDevice)
      .def("__reduce__", reduce_identity)
      .def("reshape", reshape, arg("source"), arg("shape") = none, py::kw_only(),
           arg("dimension_sizes") = none, arg("command_buffer") = none, arg("encoder") = none,
           arg("out") = none, doc::kNDArrayIdentityReshape);

  py::module_::import("atexit").attr("register")(
      py::cpp_function([] { release_command_buffers(true); }, without_gil));
}

}  // namespace mg::bindings
