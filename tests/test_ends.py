"""Scalar loops branch around negative subscripts and clipped slices, which still work."""

import numpy as np
import pytest
from reference import agrees

import narrowgauge as ng


def visits(ends, ids, seen):
    for i in range(len(ends) - 1):
        for at in ids[ends[i] : ends[i + 1]]:
            seen[at] = seen[at] * 3 % 101 + i


def arguments(dtype, ends=(0, 2, 5), last=2):
    return np.array(ends, dtype), np.array([3, 0, 3, 1, last], dtype), np.arange(1, 5)


def test_the_usual_case_is_a_branch():
    text = ng.kernel(visits).explain(*arguments("int32")).stages["ends"]
    assert str(text).count("if likely") == 3


@pytest.mark.parametrize("dtype", ["int8", "int32", "int64"])
def test_the_other_cases(dtype):
    for ends in ((0, 5, 6), (-2, 5, -1), (-6, -5, -4, 127), (4, 1, -128, 5)):
        for last in (-5, -4, -1, 3, 4):
            error = agrees(visits, *arguments(dtype, ends, last))
            assert isinstance(error, IndexError) == (last in (-5, 4))
