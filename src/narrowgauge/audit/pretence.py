"""Keeps a library's Python wrappers going with no GPU, and with tensors that hold nothing."""

import ast
import importlib
import importlib.util
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from types import FrameType, SimpleNamespace
from typing import Any
from unittest.mock import patch

from .calls import backend, from_triton
from .report import Finding
from .source import nodes_at
from .ttir import Place

Replacement = tuple[Any, str, Any]  # an object, its attribute, and what stands in for that

_PROCESSORS, _SHARED_BYTES, _REGISTERS = 132, 232_448, 65_536  # of an H100


@contextmanager
def pretending(guesses: list[Finding]) -> Iterator[None]:
    torch = importlib.util.find_spec("torch") and importlib.import_module("torch")
    replacements = [*_values(torch, guesses)] if torch else []
    if not any(one.driver.is_active() for one in from_triton("backends").backends.values()):
        replacements += _gpu(torch)
    with ExitStack() as patches:
        for replacement in replacements:
            patches.enter_context(patch.object(*replacement))
        yield


def _gpu(torch: Any) -> Iterator[Replacement]:
    """Wrappers size their grids and blocks by what they are told of the device."""
    limits = {"multiprocessor_count": _PROCESSORS, "warpSize": 32}
    limits |= {"max_shared_mem": _SHARED_BYTES, "max_num_regs": _REGISTERS}
    driver = SimpleNamespace(
        get_current_target=lambda: backend().target,
        get_current_device=lambda: 0,
        get_active_torch_device=lambda: torch.device("meta"),
        utils=SimpleNamespace(get_device_properties=lambda device: limits),
    )
    yield from_triton("runtime").driver, "_active", driver
    if torch:
        properties = SimpleNamespace(
            name="NVIDIA H100",
            major=9,
            minor=0,
            warp_size=32,
            total_memory=80 << 30,
            multi_processor_count=_PROCESSORS,
            regs_per_multiprocessor=_REGISTERS,
            max_threads_per_multi_processor=2048,
            shared_memory_per_block=48 << 10,
            shared_memory_per_block_optin=_SHARED_BYTES,
        )
        yield torch.cuda, "get_device_properties", lambda device=None: properties
        yield torch.cuda, "device_count", lambda: 1
        yield torch.cuda, "current_device", lambda: 0
        yield torch.cuda, "device", nullcontext


def _values(torch: Any, guesses: list[Finding]) -> Iterator[Replacement]:
    """A meta tensor's number is taken to be 1, an assertion to hold, and any other test to fail."""

    def answering(original: Callable[..., Any], guess: Callable[[Any], Any]) -> Callable[..., Any]:
        def answer(*tensors: Any) -> Any:
            frame = sys._getframe(1)
            if _is_torchs(frame) or not any(tensor.is_meta for tensor in tensors):
                return original(*tensors)
            place, value = Place(frame.f_code.co_filename, frame.f_lineno), guess(tensors[0])
            for node in nodes_at(place) if isinstance(value, bool) else ():
                if isinstance(node, ast.Assert):
                    return not isinstance(node.test, ast.UnaryOp)
            message = f"a meta tensor has no values, so this was taken to be {value}"
            remedy = "pass a real tensor, as the launches after this may depend on it"
            name = frame.f_code.co_name
            guesses.append(Finding.at(place, "undecided", name, message, remedy=remedy))
            return value

        return answer

    def item(tensor: Any) -> Any:
        return 1.0 if tensor.is_floating_point() else False if tensor.dtype is torch.bool else 1

    for owner, name, guess in (
        (torch, "equal", lambda _: False),
        (torch.Tensor, "__bool__", lambda _: False),
        (torch.Tensor, "__int__", lambda _: 1),
        (torch.Tensor, "__float__", lambda _: 1.0),
        (torch.Tensor, "item", item),
    ):
        yield owner, name, answering(getattr(owner, name), guess)

    def is_cuda(tensor: Any) -> bool:
        return tensor.device.type == "cuda" or (tensor.is_meta and not _is_torchs(sys._getframe(1)))

    yield torch.Tensor, "is_cuda", property(is_cuda)  # wrappers like to assert it


def _is_torchs(frame: FrameType) -> bool:
    """Torch itself is told the truth."""
    return frame.f_globals.get("__name__", "").partition(".")[0] == "torch"
