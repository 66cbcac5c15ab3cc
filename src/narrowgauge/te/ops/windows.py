"""Pooling and convolution."""

import math
import re
from collections.abc import Sequence
from typing import Any

from .. import functions as te
from .. import reductions
from ..nodes import Expr, Requirement
from ..tensors import Tensor, as_extent, reduce_axis, require, stage
from .axes import along, expect, is_same, margins, per_axis, replaced
from .shapes import pad
from .totals import total, widened


class _Window:
    """A window that slides along the axes that a layout calls D, H and W."""

    def __init__(
        self,
        x: Tensor,
        layout: str,
        size: Any,
        stride: Any,
        padding: Any,
        dilation: Any,
        ceil: bool,
    ) -> None:
        expect(x)
        letters = re.findall("[A-Za-z]", layout)
        self.axes = [axis for axis, letter in enumerate(letters) if letter in "DHW"]
        if len(letters) != x.ndim or not self.axes:
            raise ValueError(
                f"the layout {layout!r} needs a letter for each of the {x.ndim} axes of "
                f"`{x.name}`, with D, H or W for those that the window slides along"
            )
        self.x, self.ceil, count = x, ceil, len(self.axes)
        self.padding, self.needs = margins(padding, count)
        self.size, self.stride, self.dilation = (
            [self._positive(what, number) for number in per_axis(value, count, what)]
            for what, value in (("size", size), ("stride", stride), ("dilation", dilation))
        )
        self.taps = [
            reduce_axis((0, extent), "k" + letters[axis].lower())
            for axis, extent in zip(self.axes, self.size, strict=True)
        ]
        self.shape = replaced(x.shape, {a: self._places(at) for at, a in enumerate(self.axes)})

    def _positive(self, what: str, number: Any) -> Any:
        self.needs += require(number >= 1, f"a window's {what} cannot be ", number)
        return as_extent(number)

    def _places(self, at: int) -> Any:
        (before, after), axis, stride = self.padding[at], self.axes[at], self.stride[at]
        extent, span = self.x.shape[axis], (self.size[at] - 1) * self.dilation[at] + 1
        room = extent + before + after - span
        message = ("a window of ", span, f" does not fit axis {axis} of ", self.x, ", with size ")
        self.needs += require(room >= 0, *message, extent)
        if self.ceil:  # the last window may overhang, but must not start beyond the data
            return te.minimum(te.ceildiv(room, stride), (extent + before - 1) // stride) + 1
        return room // stride + 1

    def padded_index(self, i: Sequence[Expr]) -> dict[int, Expr]:
        """Where a tap lies on each sliding axis, counting from the start of the padding."""
        rows = zip(self.axes, self.stride, self.taps, self.dilation, strict=True)
        return {axis: i[axis] * stride + k * dilation for axis, stride, k, dilation in rows}

    def index(self, i: Sequence[Expr]) -> dict[int, Expr]:
        places = zip(self.padded_index(i).items(), self.padding, strict=True)
        return {axis: j - before for (axis, j), (before, _) in places}

    def tap(self, i: Sequence[Expr]) -> Expr:
        return self.x[replaced(i, self.index(i))]

    def covers(self, i: Sequence[Expr], with_padding: bool = False) -> Expr | None:
        """Whether a tap lies in the data, or with that in the padding. None if all do."""
        tests = []
        for (axis, j), (before, after) in zip(self.index(i).items(), self.padding, strict=True):
            if not (with_padding or is_same(before, 0)):
                tests.append(j >= 0)
            if self.ceil or not (with_padding or is_same(after, 0)):
                tests.append(j < self.x.shape[axis] + (after if with_padding else 0))
        return te.all(*tests) if tests else None


def max_pool(
    x: Tensor,
    size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    layout: str = "NCHW",
    name: str = "max_pool",
) -> Tensor:
    """The greatest element in each window. The stride defaults to the size."""
    w = _Window(x, layout, size, size if stride is None else stride, padding, dilation, ceil_mode)

    def element(*i: Expr) -> Expr:
        if (inside := w.covers(i)) is None:
            return reductions.max(w.tap(i), w.taps)
        least = te.min_value(x.dtype).converted(None, x.type)
        return reductions.max(w.tap(i), axis=w.taps, where=inside, init=least)

    return stage(w.shape, element, name, w.needs)


def avg_pool(
    x: Tensor,
    size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    layout: str = "NCHW",
    name: str = "avg_pool",
) -> Tensor:
    """The mean of each window, in the dtype of `x`. Integers round down."""
    w = _Window(x, layout, size, size if stride is None else stride, padding, dilation, ceil_mode)

    def element(*i: Expr) -> Expr:
        summed = reductions.sum(widened(w.tap(i)), w.taps, w.covers(i))
        counted = w.covers(i, with_padding=count_include_pad)
        count = math.prod(w.size) if counted is None else reductions.sum(1, w.taps, counted)
        return (summed / count).converted(None, x.type) if x.type.is_float else summed // count

    return stage(w.shape, element, name, w.needs)


_FILTER_LAYOUTS = {"NCHW": "OIHW", "NHWC": "HWIO"}


def conv2d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: Any = 1,
    layout: str = "NCHW",
    out_dtype: Any = None,
    name: str = "conv2d",
) -> Tensor:
    """A cross-correlation, with zeros as padding. Weights are OIHW for NCHW, and HWIO for NHWC."""
    expect(x, weight)
    if layout not in _FILTER_LAYOUTS or weight.ndim != 4:
        raise ValueError("`conv2d` takes NCHW data with OIHW weights, or NHWC with HWIO")
    order, channel = _FILTER_LAYOUTS[layout], layout.index("C")
    extents = dict(zip(order, weight.shape, strict=True))
    w = _Window(x, layout, (extents["H"], extents["W"]), stride, padding, dilation, ceil=False)
    needs = w.needs + _channels_agree(x, x.shape[channel], weight, extents, groups)
    needs += [] if bias is None else along(bias, weight, [order.index("O")])
    if not all(is_same(side, 0) for pair in w.padding for side in pair):
        widths = replaced([0] * 4, dict(zip(w.axes, w.padding, strict=True)))
        x = pad(x, widths, name=f"{name}_padded")
    c = reduce_axis((0, extents["I"]), "kc")

    def element(*i: Expr) -> Expr:
        source = c if is_same(groups, 1) else i[channel] // (extents["O"] // groups) * c.stop + c
        index = dict(zip("OIHW", (i[channel], c, *w.taps), strict=True))
        factors = [
            x[replaced(i, w.padded_index(i) | {channel: source})],
            weight[[index[letter] for letter in order]],
        ]
        axes = [c, *w.taps] if layout == "NCHW" else [*w.taps, c]
        return total(factors, axes, out_dtype, None if bias is None else bias[i[channel]])

    return stage(replaced(w.shape, {channel: extents["O"]}), element, name, needs)


def _channels_agree(
    x: Tensor, channels: Any, weight: Tensor, extents: dict[str, Any], groups: Any
) -> list[Requirement]:
    needs = require(groups >= 1, "there cannot be ", groups, " groups")
    taken = extents["I"] * groups
    needs += require(
        channels == taken, x, " has ", channels, " channels, but ", weight, " takes ", taken
    )
    message = ("the ", extents["O"], " filters of ", weight, " do not make ", groups, " groups")
    return needs + require(extents["O"] % groups == 0, *message)
