"""One call in a guest: the arguments go there, and what the kernel wrote comes back."""

from collections.abc import Iterator, Sequence
from itertools import compress
from typing import Any

import numpy as np

from ...codegen import abi
from ...errors import TargetError
from ...ir.signature import ArrayKind, geometry
from ..variants import Variant, written_arguments
from . import launcher
from .guest import PAGE, Block, Guest
from .mirror import Mirror, mirrors_of


class Call:
    def __init__(self, variant: Variant, guest: Guest) -> None:
        self.variant, self.guest = variant, guest
        self.mirrors: dict[int, Mirror] = {}  # by the `id` of an array that is not empty
        self.made: dict[str, np.ndarray] = {}
        self.returned: dict[int, np.ndarray] = {}  # the same, by the number of their `Alloc`
        self.scratch: dict[int, Block] = {}

    def run(self, values: Sequence[Any]) -> tuple[int, np.ndarray, dict[str, np.ndarray]]:
        """The status, the words of the outcome, and the new arrays."""
        self._send([x for x in values if isinstance(x, np.ndarray)])
        words = [0] * abi.OUTCOME_WORDS + [n % 2**64 for n in self._inputs(values)]
        self._send([record := np.array(words, np.uint64)])
        self.guest.start(self._address(record) + 8 * abi.OUTCOME_WORDS, self._address(record))
        status = self._serve()
        written = compress(values, written_arguments(self.variant.interface))
        for array in [record] if status else [record, *written, *self.returned.values()]:
            if array.size:
                self.mirrors[id(array)].copy_back(array)
        return status, record[: abi.OUTCOME_WORDS], self.made

    def _place(self, arrays: Sequence[np.ndarray]) -> None:
        arrays = [array for array in arrays if array.size]
        self.mirrors |= zip(map(id, arrays), mirrors_of(self.guest, arrays), strict=True)

    def _send(self, arrays: Sequence[np.ndarray]) -> None:
        try:
            self._place(arrays)
        except MemoryError:
            target = self.guest.target
            raise TargetError(
                f"the arrays do not fit in the address space that {target.name!r} has under "
                f"{target.emulator}; work on smaller parts of them"
            ) from None
        for array in arrays:
            if array.size:
                self.mirrors[id(array)].fill(array)

    def _address(self, array: np.ndarray) -> int:
        return self.mirrors[id(array)].address(array) if array.size else PAGE

    def _inputs(self, values: Sequence[Any]) -> Iterator[int]:
        for kind, value in zip(self.variant.interface.kinds, values, strict=True):
            if isinstance(kind, ArrayKind):
                yield from (self._address(value), *value.shape, *geometry(value)[1])
            else:
                yield int(np.float64(value).view(np.uint64) if kind.is_float else value)
        yield 1  # thread

    def _serve(self) -> int:
        """Gives the kernel the memory that it asks for, until it ends with a status."""
        while True:
            try:
                match self.guest.request():
                    case launcher.DONE, status, _, _:
                        return status
                    case launcher.NEW_ARRAY, number, extents, count:
                        address = self._new_array(number, self.guest.read(extents, 8 * count))
                    case launcher.ALLOCATE, count, size, _:
                        block = self.guest.allocate(count * size, shared=False)
                        self.scratch[address := block.address] = block
                    case launcher.FREE, address, _, _ if address:
                        self.guest.free(self.scratch.pop(address))
                    case _:
                        address = 0
            except MemoryError:
                address = 0
            self.guest.answer(address)

    def _new_array(self, number: int, extents: bytes) -> int:
        if (old := self.returned.pop(number, None)) is not None and old.size:
            self.guest.free(self.mirrors.pop(id(old)).block)
        if (array := self.variant.allocate(self.made, number, extents, 0)) is None:
            raise MemoryError
        self._place([array])
        self.returned[number] = array
        return self._address(array)
