"""`IOBinding`: the memory that a session's runs read and write."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

import mpsgraph as mg
from mpsgraph.onnx._runtime.errors import InvalidArgument, joined
from mpsgraph.onnx._runtime.providers import memory_device
from mpsgraph.onnx._runtime.values import OrtValue, at_address


def _checked(value: OrtValue) -> OrtValue:
    if not isinstance(value, OrtValue):
        raise mg.DTypeError(f"expected an OrtValue, not {type(value).__name__}")
    return value


def _known(name: str, names: set[str], role: str) -> str:
    if name not in names:
        message = f"the model has no {role} {name!r}; it has {sorted(names)}"
        raise joined(message, mg.ShapeError, InvalidArgument, RuntimeError)
    return name


class IOBinding:
    """Inputs and outputs for `run_with_iobinding`, which are read and written in place."""

    def __init__(self, session: Any) -> None:
        if not hasattr(session, "get_overridable_initializers"):
            raise mg.DTypeError(f"an IOBinding takes an InferenceSession, not {type(session).__name__}")
        fed = (*session.get_inputs(), *session.get_overridable_initializers())
        self._input_names = {value.name for value in fed}
        self._output_names = {value.name for value in session.get_outputs()}
        self._inputs: dict[str, Any] = {}
        # A device type and its number stand for memory that each run allocates.
        self._outputs: dict[str, OrtValue | tuple[str, int]] = {}
        self._results: dict[str, OrtValue] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: NDArray[Any]) -> None:
        """Binds an array. Each run reads what it holds at that time."""
        self._inputs[_known(name, self._input_names, "input")] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        """Binds an `OrtValue`."""
        self._inputs[_known(name, self._input_names, "input")] = _checked(ortvalue)

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        """Binds the host memory at an address. The caller must keep it alive."""
        self.bind_ortvalue_input(name, at_address(device_type, device_id, element_type, shape, buffer_ptr))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        """Has each run write an output into an `OrtValue`."""
        self._outputs[_known(name, self._output_names, "output")] = self._results[name] = _checked(ortvalue)

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Has each run write an output to host memory at an address, or else to new memory on a device."""
        if buffer_ptr is None:
            memory_device(device_type, device_id)
            self._outputs[_known(name, self._output_names, "output")] = device_type, device_id
            self._results.pop(name, None)
        elif element_type is None or shape is None:
            raise mg.ShapeError(
                f"output {name!r} has an address, so it needs an element_type and a shape too"
            )
        else:
            self.bind_ortvalue_output(
                name, at_address(device_type, device_id, element_type, shape, buffer_ptr)
            )

    def get_outputs(self) -> list[OrtValue]:
        """The outputs of the last run, in the order in which they were bound."""
        if missing := [name for name in self._outputs if name not in self._results]:
            raise joined(f"no run has computed the outputs {missing}", mg.Error, RuntimeError)
        return [self._results[name] for name in self._outputs]

    def copy_outputs_to_cpu(self) -> list[NDArray[Any]]:
        """A new array for each of `get_outputs()`."""
        return [value.numpy().copy() for value in self.get_outputs()]

    def clear_binding_inputs(self) -> None:
        """Forgets the inputs."""
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        """Forgets the outputs."""
        self._outputs.clear()
        self._results.clear()

    def synchronize_inputs(self) -> None:
        """Has no effect: a run waits for its inputs by itself."""

    def synchronize_outputs(self) -> None:
        """Has no effect: a run has finished when it returns."""

    def _targets(self) -> dict[str, mg.TensorData]:
        return {name: bound._data for name, bound in self._outputs.items() if isinstance(bound, OrtValue)}

    def _keep(self, results: dict[str, Any]) -> None:
        for name, bound in self._outputs.items():
            if not isinstance(bound, OrtValue):
                self._results[name] = OrtValue(
                    mg.TensorData(results[name]).to(memory_device(*bound)), bound[0]
                )
