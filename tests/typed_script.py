"""A user's script. `.ci/installs` runs it outside the checkout, and then `mypy --strict`."""

import pickle
from typing import assert_type

import numpy as np
from numpy.typing import NDArray

import narrowgauge as ng
from narrowgauge import blas, te
from narrowgauge.te import ops


@ng.kernel
def scale(x: NDArray[np.int32], by: int) -> None:
    for i in ng.prange(len(x)):
        x[i] = ng.saturate(x[i] * by, np.int32)


@ng.kernel(target="cpu", min_bits=64)
def square(n: int) -> int:
    return n * n


x = np.ones(3, np.int32)
schedule = scale.schedule(x, 2)
outer, inner = schedule.split(schedule.loops("x")[0], 8)
tuned = assert_type(schedule.build(), ng.Kernel)
pickle.loads(pickle.dumps(tuned))(x, 2**40)
report = assert_type(square.on("cpu").explain(3), ng.Report)
assert_type(report.index_bits, int)
assert_type(report.stages, dict[str, str])
assert "<div" in report.html

a = te.placeholder((te.var("n"),), "int32", name="a")
k = te.reduce_axis((0, a.shape[0]))
b = te.compute((1,), lambda i: te.sum(te.minimum(ops.relu(a)[k], 5), axis=k), name="b")
te.kernel([a, b])(x, out := np.empty(1, np.int32))

ng.set_interpreted(True)
assert (square(2**31), int(out[0])) == (2**62, 15)


def uses_blas(v: NDArray[np.float32]) -> float:
    return float(blas.nrm2(v))


def mistakes() -> None:
    """Under `--strict`, each of these comments fails if it is not needed."""
    ng.kernel(square, min_bits="16")  # type: ignore[call-overload]
    ng.set_threads("2")  # type: ignore[arg-type]
    ng.kernels()  # type: ignore[attr-defined]
    te.exponential(a)  # type: ignore[attr-defined]
    report.index_bits.upper()  # type: ignore[attr-defined]
