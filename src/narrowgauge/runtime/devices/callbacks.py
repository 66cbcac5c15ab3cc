"""A base for devices that are driven from Python, and whose memory has no addresses.

The functions of the device's record call back into Python. Its addresses are imaginary: each
block of memory has a range of its own, far from the others.
"""

import ctypes
import itertools
import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

import numpy as np

from ...codegen import abi
from ...codegen.gpu import manifest
from ...codegen.gpu.manifest import RANK_WORDS, VALUE_WORDS, Manifest, manifests_in
from ...errors import TargetError
from ...target import Target
from . import launches

Memory = TypeVar("Memory")
Kernel = TypeVar("Kernel")
_RANGE_BITS = 40  # of a block's addresses
_NOTHING = ctypes.CFUNCTYPE(ctypes.c_int)(lambda: 0)


class CallbackDevice(ABC, Generic[Memory, Kernel]):
    """A `Device` with one stream. A subclass's methods are called by one thread at a time."""

    def __init__(self, ordinal: int) -> None:
        self._lock, self._raised = threading.RLock(), threading.local()
        self._blocks: dict[int, Memory] = {}  # by the number of their range
        self._ranges = itertools.count(1)
        self._free_ranges: list[int] = []
        self._kernels: dict[int, tuple[Kernel, Manifest]] = {}
        self._handles = itertools.count(1)
        self._report: tuple[Memory, int] | None = None
        self._board = np.zeros(abi.BOARD_WORDS, np.int64)
        self._callbacks = [
            self._callback(self._launch, 10),
            _NOTHING,  # a launch that reports has waited already
            self._callback(self._take, 2),
            self._callback(self._release, 1),
            self._callback(self._zero, 3),
            _NOTHING,
            _NOTHING,
        ]
        functions = (ctypes.cast(call, ctypes.c_void_p).value or 0 for call in self._callbacks)
        words = 0, 0, self._board.ctypes.data, 0, ordinal, -1
        self.record = (ctypes.c_int64 * launches.WORDS)(*functions, *words)

    # What a subclass supplies. All work is done in the order in which it was asked for.

    @abstractmethod
    def new_memory(self, size: int) -> Memory:
        """It is dropped when it is no longer needed, though work on it may be under way."""

    @abstractmethod
    def fill(self, memory: Memory, offset: int, size: int) -> None:
        """With zeros."""

    @abstractmethod
    def write(self, memory: Memory, offset: int, host: int, size: int) -> None:
        """Returns once the host's bytes are no longer needed."""

    @abstractmethod
    def read(self, host: int, memory: Memory, offset: int, size: int) -> None:
        """Returns once they are there."""

    @abstractmethod
    def finish(self) -> None:
        """Waits for all work."""

    @abstractmethod
    def compile(self, code: str, manifests: Sequence[Manifest]) -> list[Kernel]: ...

    @abstractmethod
    def launch(
        self,
        kernel: Kernel,
        blocks: int,
        record: np.ndarray,
        buffers: Sequence[Memory],
        report: Memory | None,
    ) -> None:
        """In place of each buffer's address, `record` has its offset in bytes in its memory."""

    # The `Device`

    def image(self, code: str, target: Target) -> bytes:
        return code.encode()

    def load(self, image: bytes, count: int, owner: object) -> list[int]:
        manifests = manifests_in(code := image.decode())
        with self._lock:
            kernels = self.compile(code, manifests) if count else []
        handles = [next(self._handles) for _ in kernels]
        self._kernels |= zip(handles, zip(kernels, manifests, strict=True), strict=True)
        for handle in handles:
            weakref.finalize(owner, self._kernels.pop, handle).atexit = False
        return handles

    def allocate(self, size: int, owner: object) -> int:
        return self.address_for(self._new(size), owner)

    def clear(self, address: int, size: int, stream: int) -> None:
        if size:
            with self._lock:
                self.fill(*self.find(address), size)

    def upload(self, address: int, host: int, size: int, stream: int) -> None:
        if size:
            with self._lock:
                self.write(*self.find(address), host, size)

    def download(self, host: int, address: int, size: int, stream: int) -> None:
        if size:
            with self._lock:
                self.read(host, *self.find(address), size)

    def wait(self, stream: int | None = None) -> None:
        with self._lock:
            self.finish()

    def error(self, code: int) -> Exception:
        return self._raised.__dict__.pop("error")

    # Addresses

    def address_for(self, memory: Memory, owner: object) -> int:
        """Where some memory begins, for as long as `owner` lasts."""
        address = self._map(memory)
        weakref.finalize(owner, self._release, address).atexit = False
        return address

    def find(self, address: int) -> tuple[Memory, int]:
        """The memory that has an address, and the offset into it."""
        number, offset = divmod(address, 1 << _RANGE_BITS)
        return self._blocks[number], offset

    def _new(self, size: int) -> Memory:
        if size >> _RANGE_BITS:
            raise TargetError(f"no buffer of the device can hold {size:,} bytes")
        with self._lock:
            return self.new_memory(size)

    def _map(self, memory: Memory) -> int:
        with self._lock:
            number = self._free_ranges.pop() if self._free_ranges else next(self._ranges)
        self._blocks[number] = memory
        return number << _RANGE_BITS

    def _release(self, address: int) -> None:
        """It takes no lock, as the garbage collector may call it at any time."""
        del self._blocks[address >> _RANGE_BITS]
        self._free_ranges.append(address >> _RANGE_BITS)

    # The record's functions, which take the first parameters of those in `launches`

    def _callback(self, function: Callable[..., None], count: int) -> Any:
        def call(*args: int) -> int:
            try:
                function(*args)
            except BaseException as error:  # the caller raises it, when native code has returned
                self._raised.error = error
                return 1
            return 0

        return ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_int64] * count)(call)

    def _take(self, place: int, size: int) -> None:
        ctypes.c_int64.from_address(place).value = self._map(self._new(size))

    def _zero(self, address: int, byte: int, size: int) -> None:
        if address:  # else it is the lock, which kernels here do without
            self.clear(address, size, 0)

    def _launch(self, handle: int, blocks: int, *rest: int) -> None:
        kernel, about = self._kernels[handle]
        words = ctypes.string_at(ctypes.c_int64.from_address(rest[-1]).value, 8 * about.words)
        record, buffers = np.frombuffer(bytearray(words), np.int64), []
        for place, _ in about.buffers:
            memory, record[place] = self.find(int(record[place]))
            buffers.append(memory)
        with self._lock:
            report = self._blank_report(about, blocks) if about.reports else None
            self.launch(kernel, blocks, record, buffers, report)
            if report is not None:
                self._heed(report, about)

    def _blank_report(self, about: Manifest, blocks: int) -> Memory:
        size = 4 * about.report_words(blocks)
        if not self._report or self._report[1] < size:
            self._report = self._new(size), size
        self.fill(self._report[0], 0, 4 * manifest.HEAD)
        return self._report[0]

    def _heed(self, report: Memory, about: Manifest) -> None:
        """Puts a kernel's report on the board."""

        def words(first: int, count: int) -> np.ndarray:
            self.read((out := np.empty(count, np.uint32)).ctypes.data, report, 4 * first, 4 * count)
            return out

        head, board = words(0, about.log_at), self._board
        failures, values = int(head[manifest.FAILURES]), head[manifest.HEAD : about.handed_at]
        board[abi.RETURNED] = head[manifest.RETURNED]
        board[abi.HANDED :].view(np.uint32)[: about.handed] = head[about.handed_at :]
        if failures and not about.entry:
            board[abi.STATUS] = abi.START_OVER
        elif failures:
            log = words(about.log_at, failures * about.entry).reshape(failures, -1)
            first = log[np.lexsort(log[:, :RANK_WORDS].T)[0]]
            board[abi.STATUS], values = first[RANK_WORDS], first[RANK_WORDS + 1 :]
        elif not board[abi.RETURNED]:
            return
        for at, value in enumerate(values.reshape(-1, VALUE_WORDS)):
            place = board[abi.VALUES + 2 * at :][:2]
            place[:] = value[:-1].view(np.int64)
            if value[-1] == 1:
                place.view(np.float64)[0] = value[:1].view(np.float32).item()
