"""Arrays in a GPU's memory, and the copying of host arrays there and back."""

import importlib
import math
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from ...ir.dtypes import dtype_of, numpy_dtype, plain_array
from ...ir.types import BFLOAT16
from ...target import Target, find_target
from ..spans import byte_span, merged_spans
from . import Device, Where, borrows
from .launches import DLPACK_ROCM

_ALIGNMENT = 256
_DEFAULT_STREAMS = {None: 0, 1: 0}  # as the CUDA array interface numbers them


class Placed(np.ndarray):
    """The shape, strides and address of device memory. Its elements must never be read here."""

    where: Where | None = None
    stream: int | None = None  # on which its owner works
    host: np.ndarray | None = None  # what it stands for

    def __repr__(self) -> str:
        return f"<{self.dtype}{list(self.shape)} on a GPU>"

    __str__ = __repr__


class _Memory:
    """What NumPy makes an array of. That keeps it alive, and with it the `owner`."""

    def __init__(self, owner: object = None) -> None:
        self.owner = owner

    def array(
        self, address: int, shape: Any, dtype: np.dtype, strides: Any, is_locked: bool = False
    ) -> np.ndarray:
        self.__array_interface__ = {
            "version": 3,
            "data": (address or _ALIGNMENT, is_locked),  # an empty array may have no address
            "shape": tuple(shape),
            "strides": strides and tuple(strides),
            "typestr": f"|V{dtype.itemsize}",
        }
        return np.asarray(self).view(dtype)


class DeviceArray:
    """An array that stays on a GPU between calls. Make one with `to_device`."""

    def __init__(self, placed: Placed, where: Where) -> None:
        self._placed, self._where, self._device = placed, where, where.device
        self.shape, self.dtype = placed.shape, placed.dtype

    def __repr__(self) -> str:
        return repr(self._placed)

    def numpy(self) -> np.ndarray:
        """A copy on the host, once all work on the device is done."""
        self._device.wait()
        return _downloaded(self._placed, self._device, 0)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if not self._where.target.gpu or self._where.target.gpu.driver != "cuda":
            raise AttributeError("the array is not on a CUDA device")
        self._device.wait()
        return {**self._placed.__array_interface__, "stream": None}


def to_device(array: Any, target: str | Target = "cuda", ordinal: int = 0) -> DeviceArray:
    """A row-major copy of a host array, on a target's GPU of this number."""
    device = (where := Where(find_target(target), ordinal)).device
    array = np.asarray(plain_array(np.asanyarray(array)), order="C")
    placed = new_array(array.shape, array.dtype, False, device, 0)
    device.upload(placed.ctypes.data, array.ctypes.data, array.nbytes, 0)
    return DeviceArray(placed, where)


def as_placed(value: Any) -> Placed | None:
    """A description of an array on a GPU, or None if it is no such thing."""
    if isinstance(value, DeviceArray):
        placed = value._placed.view()
        placed.where = value._where
        return placed
    if (interface := _interface(value)) is None:
        return None
    if interface.get("mask") is not None:
        raise TypeError("a mask would be ignored; pass the data and the mask apart")
    (address, is_locked), dtype = interface["data"], np.dtype(interface["typestr"])
    stream = _DEFAULT_STREAMS.get(named := interface.get("stream"), named)
    if "bfloat16" in str(getattr(value, "dtype", "")):  # which the interface cannot spell
        dtype = numpy_dtype(BFLOAT16)
    layout = interface["shape"], numpy_dtype(dtype_of(dtype)), interface.get("strides")
    placed = _Memory(value).array(address, *layout, is_locked).view(Placed)
    is_amd = hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] == DLPACK_ROCM
    if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
        ordinal, stream = value.device.index, torch.cuda.current_stream(value.device).cuda_stream
    else:
        driver = importlib.import_module(".hip" if is_amd else ".cuda", __package__)
        ordinal = driver.ordinal_of(address) if placed.size else 0
    placed.where = Where(find_target("amdgpu" if is_amd else "cuda"), ordinal)
    placed.stream = stream
    return placed


def _interface(value: Any) -> dict[str, Any] | None:
    """The CUDA array interface. On ROCm, torch has it too, but CuPy does not."""
    cupy = sys.modules.get("cupy")
    if not (cupy and isinstance(value, cupy.ndarray) and cupy.cuda.runtime.is_hip):
        return getattr(value, "__cuda_array_interface__", None)
    return {
        "data": (value.data.ptr, False),
        "typestr": value.dtype.str,
        "shape": value.shape,
        "strides": value.strides,
        "stream": cupy.cuda.get_current_stream(value.device.id).ptr,
    }


def new_array(
    shape: Sequence[int], dtype: np.dtype, zeroed: bool, device: Device, stream: int
) -> Placed:
    memory, size = _Memory(), math.prod(shape) * dtype.itemsize
    address = device.allocate(size, memory)
    if zeroed:
        device.clear(address, size, stream)
    return memory.array(address, shape, dtype, None).view(Placed)


def handed_out(result: Any, args: Sequence[Any], where: Where) -> Any:
    """A kernel's result. New arrays stay on the device, unless all others came from the host."""
    if isinstance(result, tuple):
        return tuple(handed_out(item, args, where) for item in result)
    if not isinstance(result, Placed) or any(result is arg for arg in args):
        return result
    arrays = [
        arg for arg in args if getattr(arg, "shape", None) is not None and not np.isscalar(arg)
    ]
    array = DeviceArray(result, where)
    return array if any(getattr(arg, "host", None) is None for arg in arrays) else array.numpy()


@contextmanager
def on_device(
    values: Sequence[Any], written: Sequence[bool], device: Device
) -> Iterator[list[Any]]:
    """A kernel's arguments, all on one device and stream. What it writes goes back to the host."""
    streams = [v.stream for v in values if isinstance(v, Placed) and v.stream is not None]
    stream = streams[0] if streams else 0
    for other in {*streams} - {stream}:
        device.wait(other)
    hosts = [value for value in values if type(value) is np.ndarray]
    copies = dict(zip(map(id, hosts), _uploaded(hosts, device, stream), strict=True))
    placed = [copies.get(id(value), value) for value in values]
    for value in placed:
        if isinstance(value, Placed):
            value.stream = stream
    try:
        yield placed
    finally:
        if len({*streams}) > 1 or (hosts and borrows(device)):
            device.wait(stream)
    for value, is_written in zip(values, written, strict=True):
        if is_written and id(value) in copies:
            if value.flags.forc or borrows(device):
                low, high = byte_span(value)
                device.download(low, byte_span(copies[id(value)])[0], high - low, stream)
            else:  # what lies between its elements is not ours to write
                value[...] = _downloaded(copies[id(value)], device, stream)


def _uploaded(arrays: Sequence[np.ndarray], device: Device, stream: int) -> list[Placed]:
    """Stand-ins with the same strides and alignment, which overlap just as the arrays do."""
    copies = {}
    for low, high in merged_spans(arrays):
        block, spare = _Memory(), low % _ALIGNMENT
        if high > low and borrows(device):
            start = device.borrow(low - spare, high - low + spare, block) + spare
        else:
            start = device.allocate(high - low + spare, block) + spare
            device.upload(start, low, high - low, stream)
        for at, array in enumerate(arrays):
            if low <= byte_span(array)[0] and byte_span(array)[1] <= high:
                address, layout = (
                    start + array.ctypes.data - low,
                    (array.shape, array.dtype, array.strides),
                )
                copies[at] = (
                    _Memory(block).array(address, *layout, not array.flags.writeable).view(Placed)
                )
                copies[at].host = array
    return [copies[at] for at in range(len(arrays))]


def _downloaded(placed: Placed, device: Device, stream: int) -> np.ndarray:
    low, high = byte_span(placed)
    data = np.empty(high - low, np.uint8)
    device.download(data.ctypes.data, low, data.size, stream)
    offset, strides = placed.ctypes.data - low, placed.strides if placed.size else None
    return np.ndarray(placed.shape, placed.dtype, data, offset, strides)
