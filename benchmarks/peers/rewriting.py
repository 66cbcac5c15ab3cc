"""Gives a peer the same source as ours, changed only where its language requires."""

import ast
import atexit
import importlib.util
import inspect
import shutil
import tempfile
from pathlib import Path

_folder = Path(tempfile.mkdtemp())
atexit.register(shutil.rmtree, _folder)


def parsed(case):
    """The kernel's definition, and its outermost loops that may run in parallel."""
    (definition,) = ast.parse(inspect.getsource(case.function)).body
    loops = [node for node in definition.body if isinstance(node, ast.For)]
    return definition, [loop for at, loop in enumerate(loops) if at not in case.serial]


def imported(name, source):
    """The function of that name. It is put in a file, as both tools read source from files."""
    path = _folder / f"{name}_{len(list(_folder.iterdir()))}.py"
    path.write_text(source)
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return getattr(module, name)
