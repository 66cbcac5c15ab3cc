"""What a device that is driven from Python must know of a kernel, and how the kernel answers.

A kernel that `reports` gets a buffer of 32-bit words for it: the head below, the values of a
`Return`, what is handed to the host, and a log. A block that fails adds one entry to the log: its
ranks, the status, and the fault's values.
"""

import json
from collections.abc import Sequence
from typing import NamedTuple

from ...ir.expr import Expr
from ...ir.stmt import Buffer, Check, Return
from ...ir.walk import find, written_regions
from .. import abi
from ..conversions import model
from ..text import words_of
from .host import DeviceKernel

# The head: how many blocks have failed (in a hopeful program, whether any has), and then 1 + the
# number of the `Return` that was reached.
FAILURES, RETURNED, HEAD = range(3)
RANK_WORDS = 4  # of the minor rank and then the major one, so the most significant is last
VALUE_WORDS = 5  # 16 bytes, and whether they begin with a float32 that is to become a float64


class Manifest(NamedTuple):
    threads: int
    words: int  # 64-bit ones, of the record
    buffers: Sequence[tuple[int, bool]]  # the word with each address, and whether it is written
    reports: bool
    returned: int  # the most values of a `Return`
    handed: int  # 32-bit words
    entry: int  # likewise, or 0 if there is no log

    @staticmethod
    def of(kernel: DeviceKernel, hopeful: bool) -> "Manifest":
        stmts, written = kernel.stmts, written_regions(kernel.stmts)
        buffers = [
            (place, item.region in written)
            for item, place in places(kernel).items()
            if isinstance(item, Buffer)
        ]
        returned = max((len(stmt.values) for stmt in find(stmts, Return)), default=0)
        handed = 2 * words_of(model(var.type) for var in kernel.handed)
        counts = [len(values_and_ranks(c, kernel)[0]) for c in find(stmts, Check) if not hopeful]
        entry = RANK_WORDS + 1 + VALUE_WORDS * max(counts) if counts else 0
        return Manifest(
            kernel.threads, kernel.words, buffers, kernel.reports, returned, handed, entry
        )

    @property
    def handed_at(self) -> int:
        return HEAD + VALUE_WORDS * self.returned

    @property
    def log_at(self) -> int:
        return self.handed_at + self.handed

    def report_words(self, blocks: int) -> int:
        return self.log_at + self.entry * blocks


def places(kernel: DeviceKernel) -> dict[Expr | Buffer, int]:
    """The 64-bit word of the record at which each item that is passed begins."""
    models = kernel.models
    return {item: abi.RECORD_HEAD + words_of(models[:at]) for at, item in enumerate(kernel.passed)}


def values_and_ranks(check: Check, kernel: DeviceKernel) -> tuple[Sequence[Expr], Sequence[Expr]]:
    """Of a check in an exact program. A lone thread's has no ranks."""
    return (check.values, ()) if kernel.threads == 1 else (check.values[:-2], check.values[:-3:-1])


def with_manifests(code: str, manifests: Sequence[Manifest]) -> str:
    """Source that begins with a comment for the runtime."""
    return f"// {json.dumps(manifests)}\n{code}"


def manifests_in(code: str) -> list[Manifest]:
    return [Manifest(*row) for row in json.loads(code.partition("\n")[0].removeprefix("//"))]
