"""Memory on wgpu, where a buffer's size is limited, and a binding shows only a page of it."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ...codegen.gpu.wgsl import bindings, forms

_WORD = 4  # copies begin and end at multiples of this
_PIECE = 1 << 25  # the most bytes that wait in a staging buffer
_FEW_SLOTS = 2  # enough for a sweep to cross from one page to the next


def whole_words(size: int) -> int:
    return -(-size // _WORD) * _WORD


class Memory:
    """Bytes in buffers of one size, but for the last. That size is a multiple of a page's."""

    def __init__(self, device: Any, size: int, buffer_bytes: int, page_bytes: int) -> None:
        self.device, self.size = device, max(-(-size // 8), 1) * 8
        self.buffer_bytes, self.page_bytes = buffer_bytes, page_bytes
        self.pages = -(-self.size // page_bytes)
        self.buffers = [
            device.create_buffer(
                size=min(buffer_bytes, self.size - start), usage="STORAGE|COPY_SRC|COPY_DST"
            )
            for start in range(0, self.size, buffer_bytes)
        ]

    def page(self, number: int) -> dict[str, Any]:
        """As a resource to bind."""
        at, offset = divmod(start := number * self.page_bytes, self.buffer_bytes)
        size = min(self.page_bytes, self.size - start)
        return {"buffer": self.buffers[at], "offset": offset, "size": size}

    def _pieces(self, start: int, size: int) -> Iterator[tuple[Any, int, slice]]:
        """A buffer, an offset in it, and which of the bytes are there."""
        step, done = min(self.buffer_bytes, _PIECE), 0
        while done < size:
            at, offset = divmod(start + done, self.buffer_bytes)
            count = min(step - offset % step, size - done)
            yield self.buffers[at], offset, slice(done, done := done + count)

    def fill(self, start: int, size: int) -> None:
        """The rest of the last word is cleared too."""
        commands = self.device.create_command_encoder()
        for buffer, offset, part in self._pieces(start, size):
            commands.clear_buffer(buffer, offset, whole_words(part.stop - part.start))
        self.device.queue.submit([commands.finish()])

    def read(self, start: int, out: np.ndarray) -> None:
        for buffer, offset, part in self._pieces(start, out.size):
            skip, count = offset % _WORD, part.stop - part.start
            words = self.device.queue.read_buffer(buffer, offset - skip, whole_words(skip + count))
            out[part] = np.frombuffer(words, np.uint8, count, skip)

    def write(self, start: int, data: np.ndarray) -> None:
        """The rest of the first and last words is cleared."""
        queue = self.device.queue
        for buffer, offset, part in self._pieces(start, data.size):
            skip, piece = offset % _WORD, data[part]
            if skip or piece.size % _WORD:
                piece = np.pad(piece, (skip, -(skip + piece.size) % _WORD))
            queue.write_buffer(buffer, offset - skip, piece)
            if data.size > _PIECE:
                wait(self.device)


def wait(device: Any) -> None:
    device.queue.submit([])
    device.queue.on_submitted_work_done_sync()


class Windows:
    """Which pages a launch has in its slots.

    If there are too many to bind, or more in one memory than the `widest` choice that is worth
    making at each access, each memory starts with a few, and threads ask for those that they miss.
    Should a few not do, as for a gather, all the slots are shared out.
    """

    def __init__(
        self,
        memories: Sequence[Memory],
        written: Sequence[bool],
        verbs: Sequence[Sequence[str]],
        slots: int,
        widest: int,
    ) -> None:
        together: dict[tuple[Memory, bool], list[int]] = {}
        for number, memory in enumerate(memories):  # 64-bit cells need a binding of their own
            is_long = bindings.cell_for(verbs[number]) == bindings.LONG_ATOMS
            together.setdefault((memory, is_long), []).append(number)
        self.memories, self._buffers = [memory for memory, _ in together], [*together.values()]
        self._written = {memory for memory, flag in zip(memories, written, strict=True) if flag}
        self._slots, self._evicted = slots, set[tuple[int, int]]()
        counts = [memory.pages for memory in self.memories]
        self.are_whole = sum(counts) <= slots and max(counts, default=0) <= widest
        self.held = self._shared_out(slots if self.are_whole else _FEW_SLOTS)

    def _shared_out(self, most: int) -> list[list[int]]:
        held, spare = [list[int]() for _ in self.memories], self._slots
        for page in range(most):
            for pages, memory in zip(held, self.memories, strict=True):
                if spare and page < memory.pages:
                    pages.append(page)
                    spare -= 1
        return held

    @property
    def groups(self) -> tuple[bindings.Group, ...]:
        return tuple(
            bindings.Group(
                (*buffers,), memory in self._written, len(held), len(held) == memory.pages
            )
            for memory, buffers, held in zip(self.memories, self._buffers, self.held, strict=True)
        )

    @property
    def resources(self) -> list[dict[str, Any]]:
        rows = zip(self.memories, self.held, strict=True)
        return [memory.page(page) for memory, held in rows for page in held]

    @property
    def flags(self) -> int:
        """How many words of `state` are flags."""
        most = 0 if self.are_whole else max(memory.pages for memory in self.memories)
        return forms.WANTED + most * len(self.memories)

    def start_over(self) -> None:
        """For other threads, which may well want the pages that earlier ones were done with."""
        self._evicted.clear()

    def move(self, flags: np.ndarray) -> None:
        """Binds as many of the wanted pages as fit, in place of those that came in longest ago."""
        count = len(self.memories)
        wanted = [np.flatnonzero(flags[forms.WANTED + at :: count]).tolist() for at in range(count)]
        is_crowded = any(len(new) > len(old) for new, old in zip(wanted, self.held, strict=True))
        if is_crowded or any(
            (at, page) in self._evicted for at in range(count) for page in wanted[at]
        ):
            roomy = self._shared_out(self._slots)
        else:
            roomy = self.held
        for at, (memory, old) in enumerate(zip(self.memories, self.held, strict=True)):
            held = [*dict.fromkeys((*wanted[at], *old, *roomy[at]))][: len(roomy[at])]
            self._evicted |= {(at, page) for page in old if page not in held}
            self.held[at] = sorted(held) if len(held) == memory.pages else held
