"""Brings arrays that are on a GPU to the host, for the length of a call."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..runtime.devices import Where
from ..runtime.devices.placed import Placed, to_device
from ..runtime.spans import byte_span, merged_spans


class Copies:
    """Its `arrays` are all on the host, and overlap just as the given ones do."""

    def __init__(self, arrays: Sequence[np.ndarray], where: Where | None) -> None:
        self.where = where
        spans = merged_spans(x for x in arrays if isinstance(x, Placed) and x.size)
        self.blocks = {low: np.empty(high - low, np.uint8) for low, high in spans}
        if where:
            where.device.wait()
            for low, block in self.blocks.items():
                where.device.download(block.ctypes.data, low, block.size, 0)
        self.before = {low: block.copy() for low, block in self.blocks.items()}
        self.arrays = [self._stand_in(x) if isinstance(x, Placed) else x for x in arrays]

    def _stand_in(self, array: Placed) -> np.ndarray:
        if not array.size:
            return np.empty(array.shape, array.dtype)
        low = max(low for low in self.blocks if low <= byte_span(array)[0])
        offset = array.ctypes.data - low
        view = np.ndarray(array.shape, array.dtype, self.blocks[low], offset, array.strides)
        view.flags.writeable = array.flags.writeable
        return view

    def write_back(self) -> None:
        for low, block in self.blocks.items():
            if self.where and (block != self.before[low]).any():
                self.where.device.upload(low, block.ctypes.data, block.size, 0)

    def handed_out(self, result: Any) -> Any:
        if self.where and isinstance(result, np.ndarray):
            return to_device(result, *self.where)
        return result
