"""Division, for machines that have none of some width."""

from collections.abc import Callable

from .bits import Bits, choose, repeat


def divide(x: Bits, d: Bits) -> tuple[Bits, Bits]:
    """The unsigned quotient and remainder. It takes a step for each bit of the quotient."""

    def step(quotient: Bits, rest: Bits, aligned: Bits) -> tuple[Bits, ...]:
        is_short = rest.is_below(aligned)
        doubled = quotient << 1
        return (
            choose(is_short, doubled, doubled + 1),
            choose(is_short, rest, rest - aligned),
            aligned >> 1,
        )

    places = d.leading_zeros() - x.leading_zeros()
    quotient, rest, _ = repeat(places + 1, step, x.like(0), x, d << (places & x.width - 1))
    return quotient, rest


def divide_signed(x: Bits, d: Bits) -> tuple[Bits, Bits]:
    """As in C, toward zero."""
    quotient, rest = divide(abs(x), abs(d))
    return quotient.negated(x ^ d < 0), rest.negated(x < 0)


def part(division: Callable[[Bits, Bits], tuple[Bits, Bits]], at: int, x: Bits, d: Bits) -> Bits:
    return division(x, d)[at]
