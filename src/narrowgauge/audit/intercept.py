"""Takes the place of Triton's launcher, and audits what would have been launched."""

import gc
import operator
import os
import sys
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any
from unittest.mock import patch

import numpy as np

from ..errors import TargetError
from ..ir.specs import Spec
from ..lock import compiling
from ..tuples import each
from .budget import Exhausted
from .calls import Call, from_triton
from .findings import GRID, grid_findings, wrap_findings
from .loops import solve_loops
from .pretence import pretending
from .proofs import Analysis
from .report import Finding, Launch, Report
from .tensors import StandIn, Tensor
from .translate import translate
from .ttir import Place, parse

Outcome = tuple[list[Finding], set[Hashable]]  # and the memory that the launch would write


@contextmanager
def launches() -> Iterator[Report]:
    """Audits every launch of a Triton kernel inside it, in any thread, and runs none."""
    with intercepted() as report, pretending(report.gaps):
        yield report


@contextmanager
def intercepted() -> Iterator[Report]:
    runtime = from_triton("runtime")
    if from_triton().knobs.runtime.interpret:
        raise TargetError(
            "Triton's interpreter runs kernels, and gives no TTIR; unset TRITON_INTERPRET"
        )
    auditor = _Auditor()
    with (
        patch.object(runtime.JITFunction, "run", lambda *a, **k: auditor.launch(*a, **k)),
        patch.object(runtime.Autotuner, "run", lambda *a, **k: auditor.tune(*a, **k)),
    ):
        yield auditor.report


def stand_ins(args: Any) -> Any:
    """Arguments, with something like a tensor for each `ng.spec` and NumPy array among them."""
    if isinstance(args, Spec | np.ndarray):
        return StandIn(args, from_triton("language"))
    if isinstance(args, dict):
        return {name: stand_ins(value) for name, value in args.items()}
    if type(args) is tuple or hasattr(args, "_make"):  # plain or named
        return each(stand_ins, args)
    return args


class _Auditor:
    def __init__(self) -> None:
        self.report = Report()
        self.config: str | None = None  # during an autotuner's trial
        self.library = os.path.join(from_triton().__path__[0], "")
        # Memory that a launch would have written, and so holds nothing to go by.
        self.overwritten: set[Hashable] = set()
        self.known: dict[Hashable, Outcome] = {}  # its keys keep that memory from being used again
        self.call = 0  # counts launches, but not those that are one autotuner's trials

    def tune(self, tuner: Any, /, *args: Any, **kwargs: Any) -> None:
        """Any configuration may turn out fastest, and the autotuner tries them all."""
        args, kwargs = stand_ins(args), stand_ins(kwargs)
        tuner.nargs = named = dict(zip(tuner.arg_names, args, strict=False))
        configs = tuner.prune_configs(kwargs) if len(tuner.configs) > 1 else tuner.configs
        refusal = from_triton("compiler.errors").CompileTimeAssertionFailure
        refusals, before, after = [], self.overwritten, set(self.overwritten)
        self.call += 1
        for config in configs:
            given = kwargs | config.all_kwargs()
            # A hook may clear real tensors, but descriptors take their block shapes from it.
            if config.pre_hook and any(hasattr(a, "block_shape") for a in (named | given).values()):
                config.pre_hook(named | given)
            self.config = ", ".join(f"{name}={value}" for name, value in config.kwargs.items())
            self.overwritten, tuner.best_config = set(before), config  # wrappers may ask for it
            try:
                tuner.fn.run(*args, **given)
            except refusal as error:
                refusals.append(error)
            finally:
                after |= self.overwritten
                self.config, self.overwritten = None, after
        if len(refusals) == len(configs):
            raise refusals[0]

    def launch(self, kernel: Any, /, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> None:
        if warmup:
            return
        self.call += self.config is None
        call = Call.of(kernel, stand_ins(args), stand_ins(kwargs))
        asked = grid(call.named) if callable(grid) else grid
        if not isinstance(asked, tuple | list) or not 1 <= len(asked) <= 3:
            raise TypeError(f"a grid is a tuple of one to three integers, not {asked!r}")
        extents = (*map(operator.index, asked), 1, 1)[:3]
        if min(extents) < 0:
            raise ValueError(f"the grid {tuple(asked)} has a negative extent")
        name, arguments = kernel.__name__, list(call.arguments())
        found: list[Finding] = []
        if min(extents):
            found += grid_findings(name, extents, self._caller())
            found += self._audit(call, [value for _, _, value in arguments], extents)
        config = self.config or ""
        found = [replace(one, config=config) for one in found]
        wide = tuple(name for name, type, _ in arguments if type in ("i64", "u64"))
        self.report.launches.append(Launch(name, extents[: len(asked)], found, config, wide))

    def _audit(self, call: Call, values: list[Any], grid: tuple[int, ...]) -> list[Finding]:
        name, code = call.kernel.__name__, call.kernel.fn.__code__
        place = Place(code.co_filename, code.co_firstlineno)
        if call.kernel.is_gluon():
            return [Finding.at(place, "undecided", name, "Gluon is not modelled")]
        ttir = call.ttir()
        held = [value for value in values if isinstance(value, Tensor) and value.memory]
        # Layers, chunks and configurations repeat launches. Contents may change between calls.
        key = ttir, grid, *values, self.call if held else None
        if key not in self.known:
            ids = tuple(min(extent, GRID[0]) for extent in grid)  # they are int32 regardless
            with compiling(), _collecting_once():
                try:
                    self.known[key] = self._analyse(name, ttir, values, ids)
                except (Exhausted, RecursionError):
                    too_large = Finding.at(place, "undecided", name, "it is too large to follow")
                    self.known[key] = [too_large], {tensor.memory for tensor in held}
        found, written = self.known[key]
        self.overwritten |= written
        return found

    def _analyse(self, name: str, ttir: str, values: list[Any], grid: tuple[int, ...]) -> Outcome:
        solve_loops(graph := translate(parse(ttir), values, grid, self.library))
        analysis = Analysis(graph, self.overwritten)
        return wrap_findings(name, analysis), analysis.loads.written

    def _caller(self) -> Place:
        """The line that launches, outside Triton, ourselves, and any kind of autotuner."""
        ours, frame = os.path.dirname(__file__), sys._getframe()
        launcher = from_triton("runtime").KernelInterface
        while frame.f_back and (
            frame.f_code.co_filename.startswith((self.library, ours))
            or isinstance(frame.f_locals.get("self"), launcher)
        ):
            frame = frame.f_back
        return Place(frame.f_code.co_filename, frame.f_lineno)


@contextmanager
def _collecting_once() -> Iterator[None]:
    """Left alone, the collector would take a graph for long-lived, and so scan all of torch."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()
