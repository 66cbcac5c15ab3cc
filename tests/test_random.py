"""A seeded slice of the comparison with CPython, and the benchmark's kernels under it."""

import pytest
import random_kernels
from cases import CASES
from machines import CPU, EAGER, PLAIN
from reference import Reference, compare

import narrowgauge as ng


@pytest.mark.parametrize("first", range(0, 120, 10))
def test_random_kernels(first):
    errors = [error for seed in range(first, first + 10) for error in random_kernels.check(seed)]
    assert None in errors  # or the launches have only tested the checks


@pytest.mark.parametrize("target", [CPU, EAGER, PLAIN], ids=lambda target: target.name)
@pytest.mark.parametrize("name", [name for name, case in CASES.items() if "small" in case.sizes])
def test_benchmark_kernels(name, target, two_threads):
    case = CASES[name]
    kernel, reference = ng.kernel(case.function, target=target), Reference(case.function)
    assert not compare(kernel, reference, lambda: case.arguments("small"), rtol=1e-4)
