"""A GPU through wgpu, on whichever of its back ends a subclass names."""

import itertools
import math
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ...codegen.gpu.manifest import Manifest
from ...codegen.gpu.wgsl import bindings, forms
from ...codegen.gpu.wgsl.forms import PLAIN, RESUMABLE, WINDOWED, Form
from ...errors import TargetError, needs
from ..spans import array_at
from .callbacks import CallbackDevice
from .pages import Memory, Windows, wait

_KINDS = ("DiscreteGPU", "IntegratedGPU", "VirtualGPU", "Unknown", "CPU")  # the best first
FLOAT64 = {"shader-f64", "shader-int64"}  # its bits can only be had as a 64-bit integer
LONG_ATOMICS = {"shader-int64-atomic-all-ops"}
_LARGEST_PAGE = 1 << 31
_LAUNCH_BYTES = 1 << 12  # a record is as small as CUDA needs it to be
_STATE_BYTES = 1 << 26  # for the threads of a dispatch that may pause
# Passes through loops in one dispatch. A system may end a dispatch that lasts for seconds.
_LONE_FUEL, _MOST_FUEL = 1 << 20, 1 << 30
_LANES = 16  # the most threads that may share one count of passes
_PROBE = f"""
@group(0) @binding(0) var<storage, read_write> words: array<u32>;
@compute @workgroup_size(1)
fn main() {{
  let step = words[0] + 1u;
  var count = 0u;
  for (var turn = 0u; turn < {_LONE_FUEL}u; turn += step) {{ count += step; }}
  words[0] = count;
}}
"""


def _api() -> Any:
    return needs("wgpu", "wgpu")


@contextmanager
def _refusals() -> Iterator[None]:
    try:
        yield
    except _api().GPUError as error:
        if "Not enough memory" in str(error):  # which wgpu may class as a validation error
            raise TargetError("the GPU has too little free memory") from None
        raise TargetError(f"wgpu answered: {error}") from None


def _power_of_two(at_most: int) -> int:
    return 1 << at_most.bit_length() - 1


class _Kernel(NamedTuple):
    about: Manifest
    forms: Mapping[str, Form]
    pipelines: dict[object, Any]


class _Given(NamedTuple):
    """To each dispatch of a launch."""

    record: np.ndarray
    windows: Windows
    report: Any


class WebGpu(CallbackDevice[Memory, _Kernel]):
    backend: str
    remedy: str  # if it has no device

    @classmethod
    def adapters(cls) -> list[Any]:
        every = _api().gpu.enumerate_adapters_sync()
        ours = [adapter for adapter in every if adapter.info["backend_type"] == cls.backend]
        if not ours:
            raise TargetError(f"no {cls.backend} device was found. {cls.remedy}")
        return sorted(ours, key=lambda adapter: _KINDS.index(adapter.info["adapter_type"]))

    @classmethod
    def found(cls) -> list[dict[str, Any]]:
        """The name and the limits of each usable device, by ordinal. Sizes are in bytes."""
        return [
            {
                "name": adapter.info["device"],
                "largest buffer": adapter.limits["max-buffer-size"],
                "largest binding": adapter.limits["max-storage-buffer-binding-size"],
                "bindings": adapter.limits["max-storage-buffers-per-shader-stage"],
                "shared memory": adapter.limits["max-compute-workgroup-storage-size"],
                "float64": adapter.features >= FLOAT64,
                "64-bit atomics": adapter.features >= LONG_ATOMICS,
            }
            for adapter in cls.adapters()
        ]

    def __init__(self, ordinal: int) -> None:
        super().__init__(ordinal)
        if ordinal not in range(len(adapters := self.adapters())):
            raise TargetError(
                f"there is no {self.backend} device {ordinal}; there are {len(adapters)}"
            )
        adapter = adapters[ordinal]
        self.name, limits = adapter.info["device"], adapter.limits
        self.features = adapter.features & (FLOAT64 | LONG_ATOMICS)
        with _refusals():
            self.device = adapter.request_device_sync(
                required_features=sorted(self.features), required_limits=limits
            )
        self.buffer_bytes = _power_of_two(min(limits["max-buffer-size"], _LARGEST_PAGE))
        binding = limits["max-storage-buffer-binding-size"]
        self.page_bytes = _power_of_two(min(binding, self.buffer_bytes))
        storage = limits["max-storage-buffers-per-shader-stage"]
        self.slots = min(storage - forms.FIRST_SLOT, forms.MOST_SLOTS)
        self.state_bytes = min(_STATE_BYTES, self.page_bytes)
        self.memory, self.widest = math.inf, self.slots
        if adapter.info["adapter_type"] == "CPU":
            # Its driver promises any amount of memory, and goes through every arm of a choice.
            self.memory, self.widest = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), 4
        self._words_of_launch, self._state = self._buffer(_LAUNCH_BYTES), self._buffer(4)
        self._no_report = self._buffer(4)

    def _buffer(self, size: int) -> Any:
        return self.device.create_buffer(size=size, usage="STORAGE|COPY_SRC|COPY_DST")

    @cached_property
    def most_passes(self) -> float:
        """After how many passes the driver silently ends a shader's loops, if it does."""
        pipeline, words = self._pipeline(_PROBE, ["storage"]), self._buffer(4)
        self._dispatch(pipeline, [{"buffer": words}], 1)
        count = int(self._words(words, 1)[0])
        return count if count < _LONE_FUEL else math.inf

    # Memory

    def new_memory(self, size: int) -> Memory:
        if size > self.memory:
            raise TargetError(f"{self.name} has too little memory for {size:,} bytes")
        with _refusals():
            return Memory(self.device, size, self.buffer_bytes, self.page_bytes)

    def fill(self, memory: Memory, offset: int, size: int) -> None:
        with _refusals():
            memory.fill(offset, size)

    def write(self, memory: Memory, offset: int, host: int, size: int) -> None:
        with _refusals():
            memory.write(offset, array_at(host, size))

    def read(self, host: int, memory: Memory, offset: int, size: int) -> None:
        with _refusals():
            memory.read(offset, array_at(host, size))

    def finish(self) -> None:
        with _refusals():
            wait(self.device)

    def _words(self, buffer: Any, count: int) -> np.ndarray:
        return np.frombuffer(self.device.queue.read_buffer(buffer, 0, 4 * count), np.uint32)

    # Kernels

    def compile(self, code: str, manifests: Sequence[Manifest]) -> list[_Kernel]:
        """Only sees that the device can run them. A launch's memory decides on a pipeline."""
        every = forms.forms_in(code)
        for types, features, what in (
            ("f64", FLOAT64, "float64, which Python's `float` is too; use float32"),
            ("swap64", LONG_ATOMICS, "atomic additions of float64; use float32, or `strict`"),
        ):
            if re.search(rf"\b{types}", code) and not self.features >= features:
                raise TargetError(f"{self.name} has no {what}")
        if (count := max(len(about.buffers) for about in manifests)) > self.slots:
            raise TargetError(f"a nest uses {count} arrays; {self.name} takes {self.slots}")
        return [
            _Kernel(about, {form.name: form for form in every if form.kernel == number}, {})
            for number, about in enumerate(manifests)
        ]

    def _pipeline(self, source: str, kinds: Sequence[str]) -> Any:
        device = self.device
        entries = [
            {"binding": at, "visibility": "COMPUTE", "buffer": {"type": kind}}
            for at, kind in enumerate(kinds)
        ]
        group = device.create_bind_group_layout(entries=entries)
        pipeline = device.create_compute_pipeline(
            layout=device.create_pipeline_layout(bind_group_layouts=[group]),
            compute={"module": device.create_shader_module(code=source)},
        )
        return pipeline, group

    def _dispatch(self, pipeline: Any, resources: Sequence[Any], blocks: int) -> None:
        entries = [{"binding": at, "resource": each} for at, each in enumerate(resources)]
        commands = self.device.create_command_encoder()
        work = commands.begin_compute_pass()
        work.set_pipeline(pipeline[0])
        work.set_bind_group(0, self.device.create_bind_group(layout=pipeline[1], entries=entries))
        work.dispatch_workgroups(blocks)
        work.end()
        self.device.queue.submit([commands.finish()])

    def launch(
        self,
        kernel: _Kernel,
        blocks: int,
        record: np.ndarray,
        buffers: Sequence[Memory],
        report: Memory | None,
    ) -> None:
        plain, written = kernel.forms[PLAIN], [flag for _, flag in kernel.about.buffers]
        windows = Windows(buffers, written, plain.verbs, self.slots, self.widest)
        given = _Given(record, windows, report.buffers[0] if report else self._no_report)
        with _refusals():
            if not windows.are_whole:
                self._in_rounds(kernel, kernel.forms[WINDOWED], given, blocks)
            elif plain.passes and plain.passes > self._most_passes_for(kernel):
                form = kernel.forms.get(RESUMABLE, kernel.forms[WINDOWED])
                self._in_rounds(kernel, form, given, blocks)
            else:
                self._run(kernel, plain, given, blocks, {})

    def _most_passes_for(self, kernel: _Kernel) -> float:
        """In one dispatch. A fifth of what the driver allows is kept for pausing."""
        return min(self.most_passes * 0.8, _LONE_FUEL if kernel.about.threads == 1 else math.inf)

    def _in_rounds(self, kernel: _Kernel, form: Form, given: _Given, blocks: int) -> None:
        """As many blocks at a time as there is room to save, each lot until none pauses."""
        threads, flags = kernel.about.threads, given.windows.flags
        lot = min(max((self.state_bytes // 4 - flags) // (form.state * threads), 1), blocks)
        if self._state.size < (size := 4 * (flags + form.state * threads * lot)):
            self._state = self._buffer(size)
        fuel = int(min(self._most_passes_for(kernel) / min(threads, _LANES), _MOST_FUEL))
        head = {"fuel": fuel, "threads": threads * lot, "states_at": flags}
        for first in range(0, blocks, lot):
            given.windows.start_over()
            for round in itertools.count():
                self.device.queue.write_buffer(self._state, 0, np.zeros(flags, np.uint32))
                head |= {"first_block": first, "round": round}
                self._run(kernel, form, given, min(lot, blocks - first), head)
                if (raised := self._words(self._state, flags))[forms.WAS_CUT]:
                    raise TargetError(f"{self.name} ended a loop before its time")
                if not raised[forms.HAS_PAUSED]:
                    break
                given.windows.move(raised)

    def _run(
        self, kernel: _Kernel, form: Form, given: _Given, blocks: int, head: Mapping[str, int]
    ) -> None:
        record, windows, report = given
        if (key := (form.name, groups := windows.groups)) not in kernel.pipelines:
            kinds = ["read-only-storage", "storage", "storage"]
            for group in groups:
                kinds += ["storage" if group.is_written else "read-only-storage"] * group.slots
            source = bindings.module(form, groups, self.page_bytes.bit_length() - 1)
            kernel.pipelines[key] = self._pipeline(source, kinds)
        pages = [page for held in windows.held for page in held]
        self.device.queue.write_buffer(self._words_of_launch, 0, forms.launch(head, pages, record))
        fixed = ({"buffer": buffer} for buffer in (self._words_of_launch, report, self._state))
        self._dispatch(kernel.pipelines[key], [*fixed, *windows.resources], blocks)
