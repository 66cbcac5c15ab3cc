"""Proves the variants that a launch of a kernel may run."""

from unittest import mock

from narrowgauge.ir.expr import evaluate
from narrowgauge.lock import compiling
from narrowgauge.runtime import native
from narrowgauge.target import find_target, targets, x86

from .lockstep import Lockstep
from .safety import Accesses, Source

# The processor is a fixed one, so that the same programs are proved on any machine.
THREADS = 8
_FEATURES = dict.fromkeys(["avx2", "fma", "f16c", "avx512bw", "avx512vbmi", "avx512vnni"], True)
TARGETS = {name: find_target(name) for name in targets()}
TARGETS["avx512"] = x86("x86_64-unknown-linux-gnu", "x86-64", _FEATURES)


def variants(kernel, *args):
    """The first variant that a call runs, and the exact one if that may give up."""
    kinds, leaves = kernel._bind(args, {})
    for hopeful in (True, False):
        with compiling(), mock.patch.object(native, "threads", lambda: THREADS):
            compiled = kernel._family(kinds, None).compile(leaves.values, hopeful)
        yield compiled
        if not compiled.stages["widths"].hopeful:
            return


def prove(compiled, sums=(), unbounded=()):
    """Raises unless every claim is proved for all that the guard admits. Gives their number."""
    stages, launch, names = compiled.stages, compiled.launch, list(compiled.stages)
    scheduled, exact = (stages[names[names.index(name) - 1]] for name in ("offsets", "widths"))
    assert all(evaluate(e, launch.values.get) for e in launch.guard), "it admits its own launch"
    split = [each for each in sums if each.in_parts]
    # A bet takes the place of the checks that it removes.
    final = stages["prove"] if exact.hopeful else exact
    return (
        Source(stages["source"], final, launch, sums).prove()
        + Accesses(scheduled, launch, split, unbounded=unbounded).prove()
        + Lockstep(exact, stages["widths"], launch, split).prove()
    )
