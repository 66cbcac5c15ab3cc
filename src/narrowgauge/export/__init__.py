"""Ahead-of-time export: an object file and a C header that need neither Python nor us.

`parameters` reads the specs, `variants` compiles for the launches that they allow, `entry` writes
the one function that picks among those, and `header` declares it.
"""

import os
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from ..codegen.machine import to_object
from ..frontend import Definition
from ..lock import compiling
from ..pipeline import Options
from .entry import Function, linked
from .faults import Faults
from .header import header
from .parameters import read_specs
from .processors import find_processor
from .results import results_of
from .spelling import function_name
from .variants import compile_variants

_OTHER_KINDS = (".a", ".c", ".dll", ".dylib", ".py", ".so")


class Exported(NamedTuple):
    object: Path
    header: Path
    function: str


def export(
    definition: Definition,
    options: Options,
    path: str | os.PathLike[str],
    processor: str | None,
    specs: Sequence[Any],
    keywords: Mapping[str, Any],
) -> Exported:
    stem = _stem(os.fspath(path))
    name = function_name(stem.name)
    options = replace(options, target=find_processor(options.target, processor))
    with compiling():
        call = read_specs(definition, options.target, specs, keywords)
        faults = Faults(call, options.target)
        variants = compile_variants(call, options)
        function = Function(name, options.target, call, variants, results_of(call, variants))
        data = to_object(linked(function, faults), options.target)
        text = header(function, definition)
    exported = Exported(Path(f"{stem}.o"), Path(f"{stem}.h"), name)
    _write({exported.object: data, exported.header: text.encode()})
    return exported


def _stem(text: str) -> Path:
    path = Path(text)
    if os.path.basename(text) in ("", ".", ".."):
        raise ValueError(f"{text!r} has no file name; use one such as {str(path / 'kernel.o')!r}")
    if path.suffix in _OTHER_KINDS:
        raise ValueError(
            f"`export` writes an object and a header, not a {path.suffix} file; "
            f"use {str(path.with_suffix('.o'))!r}"
        )
    return path.with_suffix("") if path.suffix in (".o", ".h") else path


def _write(files: Mapping[Path, bytes]) -> None:
    """Replaces the files only once all are written, each beside the place that it is bound for."""
    places = {path.resolve(): data for path, data in files.items()}
    for place in places:
        if place.is_dir():
            raise IsADirectoryError(f"{place} is a directory")
    with ExitStack() as folders:
        drafts = {}
        for place, data in places.items():
            place.parent.mkdir(parents=True, exist_ok=True)
            folder = folders.enter_context(tempfile.TemporaryDirectory(dir=place.parent))
            drafts[place] = Path(folder, place.name)
            drafts[place].write_bytes(data)
        for place, draft in drafts.items():
            draft.replace(place)
