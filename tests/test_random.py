"""A seeded slice of the comparison with CPython, and the benchmark's kernels under it."""

import pytest
import random_giants
import random_kernels
import random_lanes
from cases import CASES
from machines import CPU, EAGER, OLDER, PLAIN
from reference import Reference, compare

import narrowgauge as ng
from narrowgauge import pipeline
from narrowgauge.ir.stmt import Check
from narrowgauge.ir.walk import walk

SEEDS = range(150)


# What shows, in the text of some stage, that a step has been taken.
STEPS = [
    "on threads", "in vectors", "split into borders", "made a nest", "merged into", "fused into",
    "walks memory most closely", "stays in registers", "share what they load", "share rows",
    "copied into one piece", "transposed in registers", "its own copy", "keep offsets narrow",
    "the data are small",
]  # fmt: skip
STEPS += ["stream past the caches", "window", "merged store"] * CPU.masks
STEPS += ["four at a time"] * CPU.byte_dots + ["table"] * CPU.byte_tables


def steps_taken(program):
    for stmt in walk(program.body.stmts):
        yield from (text for _, text in getattr(stmt, "remarks", ()))
        yield getattr(stmt, "permutes", "") or "merged store" * (getattr(stmt, "merged", 1) > 1)
        yield stmt.fault.message[0] if isinstance(stmt, Check) else ""


def test_random_kernels(monkeypatch, two_threads):
    seen = set()
    observers = [*pipeline.observers, lambda _, program: seen.update(steps_taken(program))]
    monkeypatch.setattr(pipeline, "observers", observers)
    errors = [error for seed in SEEDS for error in random_kernels.check(seed)]
    assert 0.3 < errors.count(None) / len(errors) < 0.9
    assert [step for step in STEPS if not any(step in text for text in seen)] == []


def test_random_kernels_on_older_processors():
    errors = [error for seed in range(30) for error in random_kernels.check(seed, 3, OLDER)]
    assert 0.3 < errors.count(None) / len(errors) < 0.9


def test_random_branches_in_vectors():
    assert not any(error for seed in range(60) for error in random_lanes.check(seed))


def test_random_launches_around_the_powers_of_two(two_threads):
    errors = [error for seed in range(20) for error in random_giants.check(seed, launches=3)]
    assert 0.3 < errors.count(None) / len(errors) < 1


@pytest.mark.parametrize("target", [CPU, EAGER, PLAIN], ids=lambda target: target.name)
@pytest.mark.parametrize("name", [name for name, case in CASES.items() if "small" in case.sizes])
def test_benchmark_kernels(name, target, two_threads):
    case = CASES[name]
    kernel, reference = ng.kernel(case.function, target=target), Reference(case.function)
    assert not compare(kernel, reference, lambda: case.arguments("small"), rtol=1e-4)
