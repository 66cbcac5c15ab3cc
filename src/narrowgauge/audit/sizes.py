"""Finds the smallest size at which a launch breaks."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

from .intercept import launches
from .report import Finding, Report
from .witness import least_with


@dataclass(frozen=True)
class Limit:
    safe: int | None  # the largest size up to which it is safe; None if the first is not
    breaks: int | None  # the smallest size with a confirmed finding, if any has one
    findings: list[Finding]  # at that size, or else at the first that is undecided
    undecided: int | None = None  # the first size that is, if it comes before any that breaks
    unit: str = ""

    def __str__(self) -> str:
        sizes = {"safe up to": self.safe, "undecided at": self.undecided, "breaks at": self.breaks}
        if self.safe is not None and self.undecided is None:
            del sizes["breaks at"]  # it is the next
        said = (
            f"{words} {n:,} {self.unit}".rstrip() for words, n in sizes.items() if n is not None
        )
        return "; ".join(said)


def limit(
    launch: Callable[[int], object], unit: str = "", *, least: int = 1, most: int = 1 << 33
) -> Limit:
    """Up to which size, from `least` to `most`, the launches of `launch(size)` are safe."""
    least, most = operator.index(least), operator.index(most)
    if least > most:
        raise ValueError(f"there is no size from {least:,} to {most:,}")

    @cache
    def report(size: int) -> Report:
        with launches() as found:
            try:
                launch(size)
            except Exception as error:
                error.add_note(f"The size was {size:,}; `least` and `most` bound those tried.")
                raise
        if not found.launches:
            raise ValueError(f"no kernel was launched for a size of {size:,}")
        return found

    def typing(size: int) -> set[tuple[str, str]]:
        return {(one.kernel, name) for one in report(size).launches for name in one.wide}

    def first(is_bad: Callable[[int], bool], size: int) -> int | None:
        """Wraps come with size and stay, except that one may end where an argument turns 64-bit.

        So each stretch of sizes with the same types is searched by itself.
        """
        while not is_bad(size):
            good, types = size, typing(size)

            def differs(other: int, types: set[tuple[str, str]] = types) -> bool:
                return is_bad(other) or typing(other) != types

            while not differs(size := min(max(4 * good, good + 1), most)):
                if size == most:
                    return None
                good = size
            size = least_with(differs, good, size)
        return size

    unsure = first(lambda size: report(size).verdict != "safe", least)
    if unsure is None:
        return Limit(most, None, [], unit=unit)
    breaks = first(lambda size: report(size).verdict == "unsafe", unsure)
    findings = report(unsure if breaks is None else breaks).findings
    safe = unsure - 1 if unsure > least else None
    return Limit(safe, breaks, findings, None if unsure == breaks else unsure, unit)
