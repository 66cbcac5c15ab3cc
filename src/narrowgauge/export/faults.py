"""Every way in which an exported call can fail: the kernel's own faults, and the entry's."""

from collections.abc import Iterator

from ..errors import TargetError
from ..ir.expr import TRUE, ZERO, Expr, all_of, between, evaluate, maximum, product, substitute
from ..ir.stmt import Array, Check, Fault, Site
from ..ir.types import INT64
from ..runtime.outcome import exception
from ..schedule.prepare.layout import span
from ..target import Target
from .parameters import Call, bounds, nearest

_HIGHEST = INT64.limits[1]


class Faults:
    def __init__(self, call: Call, target: Target) -> None:
        source = call.translation
        self.all = list(source.faults)
        self._call, self._target = call, target
        self._site = Site(source.file, next(iter(source.lines), 0), source.program.name, "")
        arrays = (a for a in call.program.arrays if a.address not in call.constants)
        checks = [*self._of_dims(), *(check for a in arrays for check in self._of_array(a))]
        # What the variants take for granted, as Python's arrays can be no other way.
        self.refusals = [check for check in checks if check.condition is not TRUE]

    def new(self, kind: type[Exception], *message: str, about: tuple[str, int] = ("", -1)) -> Fault:
        self.all.append(Fault(len(self.all), kind, message, self._site, about))
        return self.all[-1]

    def _of_dims(self) -> Iterator[Check]:
        for var in self._call.dims:
            if bounds(var):
                message = f"`{var.name}` is ", f", but must be {bounds(var)}"
                fault = self.new(ValueError, *message, about=self._call.axes.get(var, ("", -1)))
                yield Check(between(var.limits[0], var, var.limits[1]), fault, (var,))

    def _of_array(self, array: Array) -> Iterator[Check]:
        name, item, shape = array.buffer.name, array.buffer.dtype.size, array.buffer.shape or ()
        bits, (first, end) = self._target.address_bits, span(array)
        is_empty = ~all_of(extent > 0 for extent in shape)

        def check(condition: Expr, kind: type[Exception], problem: str) -> Check:
            pieces = [f"`{name}`, of shape [", *[", "] * (len(shape) - 1), f"], {problem}"]
            message = pieces if shape else [f"`{name}` {problem}"]
            return Check(condition, self.new(kind, *message, about=(name, -1)), shape)

        length = substitute(end - first, {array.address: ZERO})
        is_counted = product(maximum(extent, 1) for extent in shape) * item <= _HIGHEST
        fits = is_counted & (is_empty | (length <= min((1 << bits) - 1, _HIGHEST)))
        yield self._possible(check(fits, TargetError, f"is past a {bits}-bit address space"))
        yield check(is_empty | ~array.address.eq(0), ValueError, "is a null pointer")
        is_aligned = (array.address & item - 1).eq(0)
        yield check(is_empty | is_aligned, ValueError, f"is not aligned to {item} bytes")
        if bits < 64:  # no 64-bit machine has memory near the ends, and some tag their pointers
            is_inside = (first >= 0) & (end <= 1 << bits)
            yield check(is_empty | is_inside, TargetError, "runs off the end of the address space")

    def _possible(self, check: Check) -> Check:
        """Raises the fault now, if even the smallest array with any elements would have it."""

        values: dict[Expr, int] = {var: nearest(var, 1) for var in self._call.dims}

        def least(e: Expr) -> int:
            return evaluate(e, values.__getitem__)

        if not least(check.condition):
            numbers = (least(e).to_bytes(16, "little") for e in check.values)
            raise exception(check.fault, b"".join(numbers))
        return check
