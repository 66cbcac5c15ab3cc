"""Reads Triton's IR from MLIR's generic form, in which every operation has the same syntax:

%a, %b:2 = "dialect.name"(%operands)[^successors] <{attributes}> ({
^bb0(%argument: type loc(...)):
  ...
}, {
}) : (operand types) -> (result types) loc(#place)
"""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

_HEAD = re.compile(r'(?:(%[^=]*) = )?"([\w.]+)"\(([^)]*)\)(?:\[([^\]]*)\])?(.*)')
_TAIL = re.compile(r".* : \(.*\) -> (.*?) loc\((.*)\)")
_STRING = re.compile(r'"(?:[^"\\]|\\.)*"')


class Place(NamedTuple):
    file: str
    line: int
    column: int = 0


class Kind(NamedTuple):
    """An MLIR type. A scalar has no axes."""

    shape: tuple[int, ...]
    element: str

    @property
    def bits(self) -> int:
        """The width of an integer, which has no sign here. It is 0 for anything else."""
        return int(self.element[1:]) if self.element[0] == "i" else 0

    @property
    def is_pointer(self) -> bool:
        return self.element.startswith(("!tt.ptr", "!tt.tensordesc"))

    @property
    def pointee(self) -> "Kind":
        return kind_of(self.element.removeprefix("!tt.ptr<")[:-1].partition(",")[0])

    @property
    def size(self) -> int:
        """Bytes in memory."""
        return 8 if self.is_pointer else max(int(re.findall(r"\d+", self.element)[0]) // 8, 1)


class BasicBlock(NamedTuple):
    arguments: tuple[tuple[str, Kind], ...]
    operations: list["Operation"]


Region = dict[str, BasicBlock]  # by label, the entry first


@dataclass(frozen=True, eq=False)
class Operation:
    name: str
    operands: tuple[str, ...]
    results: tuple[str, ...]
    kinds: tuple[Kind, ...]  # of the results
    attributes: str
    successors: tuple[str, ...]
    regions: tuple[Region, ...]
    place: Place | None

    def attribute(self, name: str) -> str:
        """Its text, without its type; empty if it is absent."""
        found = re.search(
            rf'\b{name} = (@?"(?:[^"\\]|\\.)*"|array<[^>]*>|[^ ,}}]*)', self.attributes
        )
        return found[1] if found else ""

    def numbers(self, name: str) -> list[int]:
        """The integers in an attribute, which may be an array."""
        return list(map(int, re.findall(r"(?<![\w-])-?\d+", self.attribute(name))))

    def symbol(self, name: str) -> str:
        return self.attribute(name).lstrip("@").strip('"')


def entry(region: Region) -> BasicBlock:
    return next(iter(region.values()))


@cache
def kind_of(text: str) -> Kind:
    if tensor := re.fullmatch(r"tensor<((?:\d+x)*)(.*)>", text):
        return Kind(tuple(map(int, tensor[1].split("x")[:-1])), tensor[2])
    return Kind((), text)


def parse(text: str) -> dict[str, Operation]:
    """A module's functions by name. The kernel is the first."""
    aliases = dict(re.findall(r"^(#loc\d*) = loc\((.*)\)$", text, re.MULTILINE))
    lines = (line.strip() for line in text.split("\n") if line and line[0] != "#")

    @cache
    def place(location: str) -> Place | None:
        if found := re.fullmatch(r'"(.*)":(\d+):(\d+)', location):
            return Place(_unescaped(found[1]), int(found[2]), int(found[3]))
        alias = re.search(r"#loc\d*", location)  # alone, or under a variable's name
        return place(aliases[alias[0]]) if alias else None

    def operation(line: str) -> Operation:
        head = _HEAD.fullmatch(line)
        assert head, line
        results, name, operands, successors, attributes = head.groups("")
        regions = []
        while line.endswith("{"):
            region, line = blocks()
            regions.append(region)
        tail = _TAIL.fullmatch(line)
        assert tail, line
        return Operation(
            name,
            tuple(re.findall(r"%[^,]+", operands)),
            tuple(_names(results)),
            _kinds(tail[1]),
            attributes,
            tuple(re.findall(r"\^\w+", successors)),
            tuple(regions),
            place(tail[2]),
        )

    def blocks() -> tuple[Region, str]:
        """The next region, and the line that ends it."""
        region: Region = {}
        label = "^bb0"
        while not (line := next(lines)).startswith("}"):
            if line.startswith("^"):
                label = re.split(r"[(:]", line)[0]
                arguments = re.findall(r"(%[^\s:]+): (.*?) loc\(", _STRING.sub("", line))
                region[label] = BasicBlock(tuple((n, kind_of(k)) for n, k in arguments), [])
            else:
                region.setdefault(label, BasicBlock((), [])).operations.append(operation(line))
        return region, line

    functions = entry(operation(next(lines)).regions[0]).operations
    return {function.symbol("sym_name"): function for function in functions}


def _names(results: str) -> Iterator[str]:
    for name, count in re.findall(r"(%[^,:]+):?(\d*)", results):
        yield from [f"{name}#{at}" for at in range(int(count))] if count else [name]


@cache
def _kinds(text: str) -> tuple[Kind, ...]:
    pieces = [""]
    for piece in text.strip("()").split(", "):
        pieces[-1] += piece
        if pieces[-1].count("<") == pieces[-1].count(">"):
            pieces.append("")
        else:
            pieces[-1] += ", "
    return tuple(map(kind_of, filter(None, pieces)))


def _unescaped(text: str) -> str:
    """MLIR writes a quote, or a byte outside ASCII, as a backslash and two hexadecimal digits."""

    def byte(escape: re.Match[bytes]) -> bytes:
        return escape[1] if escape[1] == b"\\" else bytes.fromhex(escape[1].decode())

    return os.fsdecode(re.sub(rb"\\(\\|..)", byte, text.encode()))
