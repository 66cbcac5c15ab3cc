"""C's math library as plain arithmetic, for a target that has none. It needs no fused `fma`.

That leaves to the target `sqrt`, `fmod`, `fabs`, `copysign` and the roundings.
"""

from collections.abc import Callable

from ...ir.expr import Expr
from ..elementary import ELEMENTARY
from . import angles, powers, special

FUNCTIONS: dict[str, Callable[..., Expr]] = {
    **ELEMENTARY,
    **powers.FUNCTIONS,
    **angles.FUNCTIONS,
    **special.FUNCTIONS,
}
