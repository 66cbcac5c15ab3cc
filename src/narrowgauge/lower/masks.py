"""Makes the mask for a test of positions from a count, with no vector arithmetic."""

from ..arith.poly import Poly
from ..ir.expr import Expr, Op, first_lanes, iota, is_index, maximum, minimum
from ..ir.types import BOOL
from ..target import Target


def run_of_lanes(test: Op, target: Target) -> Expr | None:
    """An equal mask, if `test` splits the lanes in two and would fill several registers."""
    lanes = test.lanes
    is_dear = target.masks and 4 * lanes > target.vector_bytes
    if not is_dear or not is_index(test) or not (margin := Poly.margin(test)):
        return None
    step, rest = margin.factor(iota(lanes))
    if step.constant not in (1, -1) or rest.expr.lanes > 1:
        return None
    # rest - lane >= 0 holds in the first rest + 1 lanes, and rest + lane >= 0 fails in -rest.
    count = (rest + 1 if step.constant < 0 else -rest).expr
    some = first_lanes(lanes, minimum(maximum(count, 1), lanes))
    leading = Op("and", (count > 0, some), BOOL)
    return leading if step.constant < 0 else Op("not", (leading,), BOOL)
