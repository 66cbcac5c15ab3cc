"""Copies of host arrays in a guest's memory, which lie and overlap just as the arrays do."""

import mmap
import os
from collections.abc import Iterator, Sequence

import numpy as np

from ..spans import array_at, byte_span, merged_spans
from .guest import Guest

_PIECE = 1 << 18  # bytes; a piece that is all zeros is not copied, and takes no memory


class Mirror:
    """The place in the guest of the host's bytes from `low` to `high`.

    They keep their offsets within pages, and whichever end is nearer to the end of a page is put
    beside a forbidden one. So a stray access that could fault on a device faults here.
    """

    def __init__(self, guest: Guest, low: int, high: int) -> None:
        before, after = low % mmap.PAGESIZE, -high % mmap.PAGESIZE
        self.low, self.high, self._file = low, high, guest.memory
        self.block = block = guest.allocate(before + high - low + after)
        self._start = before if before < after else block.size - after - (high - low)
        mapped = mmap.mmap(self._file, block.size, offset=block.offset)
        self._bytes = np.frombuffer(mapped, np.uint8)[self._start :]

    def holds(self, array: np.ndarray) -> bool:
        return self.low <= array.ctypes.data < self.high

    def address(self, array: np.ndarray) -> int:
        return self.block.address + self._start + array.ctypes.data - self.low

    def fill(self, array: np.ndarray) -> None:
        ours, theirs = self._both(array)
        if not _is_run(ours):
            theirs[...] = ours
            return
        for at in range(0, len(ours), _PIECE):
            if (piece := ours[at : at + _PIECE]).max():
                theirs[at : at + _PIECE] = piece

    def copy_back(self, array: np.ndarray) -> None:
        ours, theirs = self._both(array)
        if not _is_run(ours):
            ours[...] = theirs
            return
        offset = self.block.offset + self._start + ours.ctypes.data - self.low
        for part in _in_use(self._file, offset, len(ours)):
            ours[part] = theirs[part]

    def _both(self, array: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """An array's elements here and there. If they leave no gaps, as one run of bytes."""
        once = array[(*(slice(None) if step else slice(1) for step in array.strides), ...)]
        low, high = byte_span(once)
        if once.nbytes >= high - low:
            run = array_at(low, high - low)
            return run, self._bytes[low - self.low : high - self.low]
        ours, first = once.view(f"u{once.itemsize}"), once.ctypes.data - self.low
        return ours, np.ndarray(ours.shape, ours.dtype, self._bytes, first, ours.strides)


def mirrors_of(guest: Guest, arrays: Sequence[np.ndarray]) -> list[Mirror]:
    """The mirror that holds each array, none of which may be empty."""
    mirrors = [Mirror(guest, *span) for span in merged_spans(arrays)]
    return [next(mirror for mirror in mirrors if mirror.holds(array)) for array in arrays]


def _is_run(array: np.ndarray) -> bool:
    return array.strides == (1,)


def _in_use(file: int, start: int, size: int) -> Iterator[slice]:
    """The stretches of a part of a file that are not holes."""
    at = start
    while at < start + size:
        try:
            first = os.lseek(file, at, os.SEEK_DATA)
        except OSError:  # only holes are left
            return
        at = os.lseek(file, first, os.SEEK_HOLE)
        yield slice(first - start, at - start)
