"""The variants of an exported kernel, from the quickest to the fully checked."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice, product
from typing import NamedTuple

from ..ir.expr import Expr, Op, evaluate
from ..ir.printer import show
from ..ir.stmt import Program
from ..ir.walk import accesses, written_regions
from ..pipeline import Compiled, Options, compile_variant
from .examples import Examples, Values, shape
from .parameters import Call

_NEVER = 1 << 62  # a launch is never so hot
_IN_PLACE = 3  # the most variants for an output that is one of the inputs


class Variant(NamedTuple):
    name: str
    compiled: Compiled
    guard: list[Expr]

    @property
    def program(self) -> Program:
        return [*self.compiled.stages.values()][-1]

    def admits(self, values: Values) -> bool:
        return all(evaluate(condition, values.__getitem__) for condition in self.guard)

    def covers(self, other: "Variant") -> bool:
        """Whether it leaves no call for the other."""
        is_as_sure = other.program.hopeful or not self.program.hopeful
        return is_as_sure and set(self.guard) <= set(other.guard)


def compile_variants(call: Call, options: Options) -> list[Variant]:
    """In the order in which they are tried. The last has no guard, and makes no bet."""
    found: list[Variant] = []
    # Without what is done for particular sizes, a variant's guard admits many more.
    general = replace(options, target=replace(options.target, hot=_NEVER))

    def add(name: str, values: Values, how: Options, hopeful: bool, guarded: bool = True) -> None:
        if any(not (variant.guard or variant.program.hopeful) for variant in found):
            return
        words = [values[var] for var in call.program.inputs]
        compiled = compile_variant(call.program, words, how, hopeful, guarded)
        new = Variant(name, compiled, compiled.launch.guard)
        if not any(variant.covers(new) for variant in found):
            found.append(new)
        if new.program.hopeful and how is general:
            add(f"{name}, with no bets", values, how, False)

    def add_if_missed(name: str, values: Values) -> None:
        if not any(variant.admits(values) for variant in found):
            add(name, values, general, True)

    examples = Examples(call, options.target)
    add("typical", typical := examples.typical(), options, True)
    add("ordinary", ordinary := examples.roomy(typical), general, True)
    add_if_missed("small", small := examples.small())
    add_if_missed("strided", examples.spread(ordinary))
    for name, values in islice(_in_place(call, small), _IN_PLACE):
        add_if_missed(name, values)
    if options.target.address_bits == 64:
        add_if_missed("large", examples.large())
    for bits in options.target.widths:
        if bits > options.min_bits:
            add(f"{bits}-bit", examples.spread(small), replace(general, min_bits=bits), False)
    add("checked", small, general, False, guarded=False)
    return found


def _in_place(call: Call, values: Values) -> Iterator[tuple[str, Values]]:
    """Launches like `add(x, y, out=x)`, for arrays that the source always subscripts alike."""
    stmts = call.program.body.stmts
    written = written_regions(stmts)
    arrays = [array for array in call.program.arrays if array.address not in call.constants]
    outputs = [array for array in arrays if array.buffer.region in written]

    def plain(e: Expr) -> str:
        return show(e.args[0] if isinstance(e, Op) and e.name == "from_end" else e)

    for pair in product(outputs, (array for array in arrays if array not in outputs)):
        output, input = buffers = [array.buffer for array in pair]
        subscripts = {tuple(map(plain, a.index)) for a in accesses(stmts) if a.buffer in buffers}
        kinds = {(a.buffer.dtype, *shape(a, values)) for a in pair}
        if len(subscripts) == len(kinds) == 1:
            yield (
                f"{output.name} is {input.name}",
                values | {pair[0].address: values[pair[1].address]},
            )
