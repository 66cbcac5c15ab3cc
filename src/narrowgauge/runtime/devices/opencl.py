"""An OpenCL device, through pyopencl."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from ...codegen.gpu.manifest import Manifest
from ...codegen.gpu.opencl import is_by_value
from ...codegen.gpu.opencl_library import FLOAT64, LONG_ATOMICS, STRICT
from ...errors import TargetError, needs
from ..spans import array_at
from .callbacks import CallbackDevice

_NO_DRIVER = (
    "no OpenCL device was found. Install your GPU's driver, or one for the processor; on Debian, "
    "run: apt install pocl-opencl-icd"
)


def _api() -> Any:
    return needs("pyopencl", "opencl")


@cache
def _devices() -> list[Any]:
    """Those that can run kernels, by ordinal."""
    cl = _api()
    try:
        platforms = cl.get_platforms()
    except cl.LogicError:  # the loader's way to say that there are none
        platforms = []
    usable = [
        device
        for platform in platforms
        for device in platform.get_devices()
        if device.available and device.compiler_available and device.endian_little
        if device.profile == "FULL_PROFILE" and device.opencl_c_version >= "OpenCL C 1.2"
    ]
    if not usable:
        raise TargetError(_NO_DRIVER)
    return sorted(usable, key=lambda device: not device.type & cl.device_type.GPU)


def found() -> list[dict[str, Any]]:
    """The name and the limits of each usable device, by ordinal. Sizes are in bytes."""
    return [_limits(device) for device in _devices()]


def _limits(device: Any) -> dict[str, Any]:
    cl, extensions = _api(), device.extensions.split()
    exact = cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT | cl.device_fp_config.DENORM
    return {
        "name": device.name.strip(),
        "memory": device.global_mem_size,
        "largest buffer": device.max_mem_alloc_size,
        "shared memory": device.local_mem_size,
        "largest block": device.max_work_group_size,
        "float64": "cl_khr_fp64" in extensions,
        "64-bit atomics": "cl_khr_int64_base_atomics" in extensions,
        "IEEE float32": device.single_fp_config & exact == exact,
        # Others that claim to may keep a copy, and write all of it back.
        "uses host arrays": bool(device.type & cl.device_type.CPU and device.host_unified_memory),
    }


def _options(device: Any) -> list[str]:
    cl, options = _api(), ["-cl-std=CL1.2", "-w"]
    if device.type & cl.device_type.CPU:
        options.append("-DPROCESSOR")
    if device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT:
        options.append("-cl-fp32-correctly-rounded-divide-sqrt")
    return options


class _Kernel(NamedTuple):
    function: Any
    threads: int
    takes_words: bool  # its record, as they are


class Gpu(CallbackDevice[Any, _Kernel]):
    def __init__(self, ordinal: int) -> None:
        self.cl, devices = _api(), _devices()
        if not 0 <= ordinal < len(devices):
            raise TargetError(
                f"there is no OpenCL device {ordinal}; the last is {len(devices) - 1}"
            )
        self.device, self.limits = devices[ordinal], _limits(devices[ordinal])
        self.borrows, self.options = self.limits["uses host arrays"], _options(self.device)
        with self._asking():
            self.context = self.cl.Context([self.device])
            self.queue = self.cl.CommandQueue(self.context)
        super().__init__(ordinal)

    @contextmanager
    def _asking(self) -> Iterator[None]:
        try:
            yield
        except self.cl.MemoryError:
            raise TargetError(f"{self.limits['name']} has too little free memory") from None
        except self.cl.Error as error:
            raise TargetError(f"the OpenCL driver answered: {error}") from None

    def _buffer(self, size: int, flags: int = 0, host: Any = None) -> Any:
        if size > (most := self.limits["largest buffer"]):
            raise TargetError(
                f"an array spans {size:,} bytes, but the largest buffer of {self.limits['name']} "
                f"has {most:,}"
            )
        with self._asking():
            return self.cl.Buffer(self.context, self.cl.mem_flags.READ_WRITE | flags, size, host)

    def new_memory(self, size: int) -> Any:
        return self._buffer(_in_words(size))

    def borrow(self, host: int, size: int, owner: object) -> int:
        data = array_at(host, _in_words(size))
        memory = self._buffer(data.size, self.cl.mem_flags.USE_HOST_PTR, data)
        return self.address_for(memory, owner)

    def fill(self, memory: Any, offset: int, size: int) -> None:
        with self._asking():
            self.cl.enqueue_fill_buffer(self.queue, memory, b"\0", offset, size)

    def write(self, memory: Any, offset: int, host: int, size: int) -> None:
        with self._asking():
            self.cl.enqueue_copy(self.queue, memory, array_at(host, size), dst_offset=offset)

    def read(self, host: int, memory: Any, offset: int, size: int) -> None:
        with self._asking():
            self.cl.enqueue_copy(self.queue, array_at(host, size), memory, src_offset=offset)

    def finish(self) -> None:
        with self._asking():
            self.queue.finish()

    def compile(self, code: str, manifests: Sequence[Manifest]) -> list[_Kernel]:
        for line, limit, remedy in (
            (FLOAT64, "float64", "use float32 arrays, and np.float32 for other floats"),
            (LONG_ATOMICS, "64-bit atomics", "add into an array of float32"),
            (STRICT, "IEEE float32", "it cannot be `strict`"),
        ):
            if line in code and not self.limits[limit]:
                raise TargetError(
                    f"the kernel needs {limit}, which {self.limits['name']} lacks; {remedy}"
                )
        with self._asking():
            program = self.cl.Program(self.context, code).build(self.options)
            return [
                _Kernel(self.cl.Kernel(program, f"kernel{n}"), m.threads, is_by_value(m))
                for n, m in enumerate(manifests)
            ]

    def launch(
        self, kernel: _Kernel, blocks: int, record: np.ndarray, buffers: Sequence[Any], report: Any
    ) -> None:
        function, threads, takes_words = kernel
        copied = self.cl.mem_flags.COPY_HOST_PTR
        first = record if takes_words else self._buffer(record.nbytes, copied, record)
        with self._asking():
            for at, value in enumerate((first, *buffers, *[report] * (report is not None))):
                function.set_arg(at, value)
            self.cl.enqueue_nd_range_kernel(self.queue, function, (blocks * threads,), (threads,))
            self.queue.flush()


def _in_words(size: int) -> int:
    """An atomic addition to a short element touches all of its word. No buffer may be empty."""
    return max(size + -size % 4, 4)
