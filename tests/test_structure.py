"""The source keeps the shape that the architecture page describes."""

import ast
import graphlib
from importlib.util import resolve_name
from pathlib import Path

import narrowgauge

ROOT = Path(narrowgauge.__file__).parent
FILES = {
    ".".join(path.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in ROOT.rglob("*.py")
}
COMMON = {"ir", "arith", "target", "errors", "intrinsics", "tuples"}
BUILDS_ON = {"frontend": set(), "schedule": set(), "lower": set(), "codegen": set()}
BUILDS_ON |= {"gpu": {"schedule"}, "ir": set(), "arith": set()}


def imported(module):
    """Those of ours that it names, in functions and for annotations too."""
    package = module if FILES[module].stem == "__init__" else module.rpartition(".")[0]
    for node in ast.walk(ast.parse(FILES[module].read_text())):
        if isinstance(node, ast.ImportFrom) and node.level:
            source = resolve_name("." * node.level + (node.module or ""), package)
            for alias in node.names:
                yield inner if (inner := f"{source}.{alias.name}") in FILES else source


IMPORTS = {module: {*imported(module)} for module in FILES}


def test_there_are_no_import_cycles():
    assert len([*graphlib.TopologicalSorter(IMPORTS).static_order()]) == len(FILES)


def test_stages_do_not_import_each_other():
    def part(module):
        return f"{module}.".split(".")[1]

    strays = [
        (module, other)
        for module, others in IMPORTS.items()
        for other in others
        if part(module) in BUILDS_ON
        and part(other) not in {part(module), *COMMON, *BUILDS_ON[part(module)]}
    ]
    assert strays == []
