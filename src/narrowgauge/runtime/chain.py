"""A quick way into native code for calls with tuples, complex numbers, or `None` and its kin."""

from collections.abc import Callable, Sequence
from typing import Any

from ..ir.signature import COMPLEX, Kind, Several, Static, complex_parts
from ..tuples import own_class, stored
from .variants import MISSED, Variant


def chained(
    kinds: Sequence[Kind], variants: Sequence[Variant], otherwise: Callable[..., Any]
) -> Callable[..., Any]:
    """A function that runs the first variant to admit a call, and else calls `otherwise`."""
    is_flat = not any(isinstance(kind, Several | Static) for kind in kinds)
    native = otherwise if is_flat else lambda *leaves: MISSED
    for variant in reversed(variants):
        native = variant.before(native)

    def call(*args: Any, **keywords: Any) -> Any:
        leaves: list[Any] = []
        if not keywords and _spread(kinds, args, leaves):
            if (result := native(*leaves)) is not MISSED:
                return result
        return otherwise(*args, **keywords)

    return native if is_flat else call


def _spread(kinds: Sequence[Kind], values: Sequence[Any], leaves: list[Any]) -> bool:
    """Whether all but the leaves is as expected. Those it collects, for the variants to test."""
    if len(kinds) != len(values):
        return False
    for kind, value in zip(kinds, values, strict=True):
        if type(kind) is Several:
            if kind.fields == COMPLEX:
                value = complex_parts(value)
            elif not isinstance(value, tuple) or getattr(value, "_fields", ()) != kind.fields:
                return False
            elif own_class(type(value)) is not kind.own_class:
                return False
            elif kind.own_class is not tuple:
                value = stored(value)
            if not _spread(kind.kinds, value, leaves):
                return False
        elif type(kind) is not Static:
            leaves.append(value)
        elif value is not kind.value:
            return False
    return True
