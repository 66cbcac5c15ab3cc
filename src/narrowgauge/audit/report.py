"""What an audit gives back."""

import json
import linecache
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from itertools import chain
from typing import Any

from .ttir import Place


@dataclass(frozen=True)
class Witness:
    """Where a wrap happens. It has been evaluated both exactly and in the kernel's own types."""

    program_ids: tuple[int, ...]
    values: dict[str, int]  # lanes, loop iterations, loaded elements, and the operands
    exact: int
    wrapped: int

    def __str__(self) -> str:
        values = "".join(f", {name} = {value:,}" for name, value in self.values.items())
        return f"program {self.program_ids}{values}: {self.exact:,} becomes {self.wrapped:,}"


@dataclass(frozen=True)
class Finding:
    kind: str  # "wrap", "grid", or "undecided"
    kernel: str
    file: str
    line: int
    source: str
    message: str
    reaches: str = ""  # "address", "descriptor", "mask", "loop bound" or "stored index"
    witness: Witness | None = None
    cast: str | None = None  # the operand to make 64-bit
    remedy: str = ""
    config: str = ""  # the autotuner's, if there is one

    @staticmethod
    def at(place: Place, kind: str, kernel: str, message: str, **details: Any) -> "Finding":
        source = linecache.getline(place.file, place.line).strip()
        return Finding(kind, kernel, place.file, place.line, source, message, **details)

    @property
    def confirmed(self) -> bool:
        return self.kind != "undecided"

    def __str__(self) -> str:
        lines = [
            f"{self.file}:{self.line}: {self.kind} in {self.kernel}: {self.message}",
            self.source,
        ]
        details = {"witness": self.witness, "config": self.config, "fix": self.remedy}
        lines += [f"{name}: {detail}" for name, detail in details.items() if detail]
        return "\n    ".join(lines)


@dataclass(frozen=True)
class Launch:
    """One launch of a kernel, with one of its configurations."""

    kernel: str
    grid: tuple[int, ...]
    findings: list[Finding]
    config: str = ""
    wide: tuple[str, ...] = ()  # the scalar arguments that Triton made 64-bit

    @property
    def verdict(self) -> str:
        return _verdict(self.findings)


@dataclass(frozen=True)
class Report:
    launches: list[Launch] = field(default_factory=list)
    gaps: list[Finding] = field(default_factory=list)  # where launches may have been missed

    @property
    def findings(self) -> list[Finding]:
        """Those of all launches. One that several share is given once."""
        return distinct(chain(*(launch.findings for launch in self.launches), self.gaps))

    @property
    def verdict(self) -> str:
        """It is "safe", "unsafe" or "undecided"; with no launch, the last."""
        return _verdict(self.findings) if self.launches else "undecided"

    def json(self) -> str:
        launches = [
            {"kernel": one.kernel, "grid": one.grid, "config": one.config, "verdict": one.verdict}
            for one in self.launches
        ]
        findings = [asdict(finding) for finding in self.findings]
        whole = {"verdict": self.verdict, "findings": findings, "launches": launches}
        return json.dumps(whole, indent=2)

    def __str__(self) -> str:
        verdicts = [launch.verdict for launch in self.launches]
        counts = [f"{n} {v}" for v in ("safe", "unsafe", "undecided") if (n := verdicts.count(v))]
        total = f"{len(verdicts)} launch{'' if len(verdicts) == 1 else 'es'}: {', '.join(counts)}"
        return "\n\n".join(
            [*map(str, self.findings), total if counts else "no kernel was launched"]
        )


def distinct(findings: Iterable[Finding]) -> list[Finding]:
    """The first of those that call for the same change."""
    first: dict[tuple[Any, ...], Finding] = {}
    for f in findings:
        first.setdefault((f.kind, f.kernel, f.file, f.line, f.cast or f.reaches), f)
    return list(first.values())


def _verdict(findings: list[Finding]) -> str:
    if not findings:
        return "safe"
    return "unsafe" if any(finding.confirmed for finding in findings) else "undecided"
