"""Execution providers, and the device that a session gets for them."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import mpsgraph as mg

_T = TypeVar("_T")
Provider = str | tuple[str, Mapping[str, Any]]

CPU = "CPUExecutionProvider"
_CORE_ML = "CoreMLExecutionProvider"
_PROVIDERS = {"metal": "MetalExecutionProvider", "cuda": "CUDAExecutionProvider", "cpu": CPU}
_DEVICES = {provider: device for device, provider in _PROVIDERS.items()} | {
    _CORE_ML: "metal",
    "TensorrtExecutionProvider": "cuda",
}


@dataclass(frozen=True)
class Installation:
    """What `install` decided for every session."""

    chosen: mg.Device | None
    fallback: bool
    options: Mapping[str, Any]

    @property
    def device(self) -> mg.Device:
        # Not looked for sooner, so that a program may fork before its first session.
        return self.chosen or mg.default_device()


installation: Installation | None = None


def kind_of(device: mg.Device) -> str:
    return device.name.partition(":")[0]


def providers_of(device: mg.Device) -> dict[str, dict[str, str]]:
    """What a session on the device reports, with each provider's options."""
    kind, _, index = device.name.partition(":")
    if kind != "cuda":
        return {_PROVIDERS[kind]: {}}
    # A library that sees CUDA first moves its own tensors there, which its PyTorch may be unable to do.
    first: dict[str, dict[str, str]] = {CPU: {}} if installation else {}
    return first | {_PROVIDERS[kind]: {"device_id": index or "0"}}


def get_available_providers() -> list[str]:
    """One provider name for each kind of device on this machine, best first.

    After `install`: the provider of its device, and those that an application may insist on.
    """
    if installation is None:
        return list(dict.fromkeys(_PROVIDERS[kind_of(device)] for device in mg.devices()))
    device = installation.device
    on_a_mac = sys.platform == "darwin" or kind_of(device) == "metal"
    return list(dict.fromkeys([*providers_of(device), CPU, *[_CORE_ML] * on_a_mac]))


def get_all_providers() -> list[str]:
    """Every provider name that stands for a device, whether or not this machine has it."""
    return sorted(_DEVICES, key=lambda name: name == CPU)


def get_device() -> str:
    """The kind of the default device, or of the one given to `install`: `CPU` or `GPU`."""
    return "CPU" if kind_of(installation.device if installation else mg.default_device()) == "cpu" else "GPU"


def listed(values: Iterable[_T] | None, role: str) -> list[_T]:
    if isinstance(values, str) or not isinstance(values, Iterable | None):
        raise mg.DTypeError(f"{role} must be a list, not {type(values).__name__}")
    return [] if values is None else list(values)


def requested(
    providers: Sequence[Provider] | None, provider_options: Sequence[Mapping[str, Any]] | None
) -> dict[str, Mapping[str, Any]]:
    """Each provider's options, in order of preference."""
    providers, settings = listed(providers, "providers"), listed(provider_options, "provider_options")
    if providers and settings and len(settings) != len(providers):
        raise mg.ShapeError(f"there are {len(providers)} providers, but options for {len(settings)}")
    found: dict[str, Mapping[str, Any]] = {}
    for provider, given in zip(providers, settings or [{}] * len(providers), strict=False):
        match (provider, given) if isinstance(provider, str) else provider:
            case [str(name), Mapping() as options]:
                found.setdefault(name, options)
            case _:
                raise mg.DTypeError(f"a provider is a name with a dict of options, unlike {provider!r}")
    return found


def _is_present(kind: str) -> bool:
    """Looks for this kind alone: looking for a GPU starts its driver, which a forked child cannot use."""
    try:
        mg.Device(kind)
    except mg.DeviceError:
        return False
    return True


def choose_device(providers: Mapping[str, Mapping[str, Any]]) -> mg.Device:
    if installation:
        return installation.device
    if not providers:
        return mg.default_device()
    for name, options in providers.items():
        if (kind := _DEVICES.get(name, name)) in _PROVIDERS and _is_present(kind):
            return mg.Device(kind if kind == "cpu" else f"{kind}:{options.get('device_id', 0)}")
    raise mg.DeviceError(f"none of the providers {[*providers]} is here; try {get_available_providers()}")


def memory_device(device_type: str, device_id: int) -> mg.Device:
    """Where memory of ONNX Runtime's device type lies. After `install`, any GPU means its device."""
    if not isinstance(device_type, str):
        raise mg.DTypeError(f"a device type is a name such as 'cpu', not {device_type!r}")
    if (kind := device_type.lower()) == "cpu":
        return mg.Device("cpu")
    return (
        installation.device if installation else mg.Device(f"{'cuda' if kind == 'gpu' else kind}:{device_id}")
    )
