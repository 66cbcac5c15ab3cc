"""On a GPU, a thread's index arithmetic stays in 32 bits however large the arrays are."""

from dataclasses import replace

import cases
import pytest
from cases import CASES, Data
from machines import EMULATED_EAGER
from test_parity import same_as_the_cpu

import narrowgauge as ng
from narrowgauge.gpu import slabs

MATRIX, IMAGES = (70_001, 65_537), (30_000, 451, 453)
PAST_2_TO_THE_32 = {
    **dict.fromkeys(["transpose", "clamped_blur", "to_gray", "sobel", "wave_step"], MATRIX),
    **dict.fromkeys(["avg_pool", "reflect_pad", "max_pool", "flat_upsample"], IMAGES),
    **dict.fromkeys(["softmax", "requantize"], (5_000_001, 1003)),
    "add": (2**32 + 8,),
    "to_nhwc": (4000, 72, 131, 133),
    "periodic_stencil": (1701, 1703, 1705),
    "embedding": (100_003, 301, 20_000_001),
    "row_argmax": (100_000_001, 53),
}


class Specs(Data):
    def floats(self, *shape):
        return ng.spec(shape, "float32")

    def ints(self, top, *shape, dtype="int32", low=0):
        return ng.spec(shape, dtype)


@pytest.mark.parametrize("name", PAST_2_TO_THE_32)
def test_only_a_block_has_a_wide_base(name, monkeypatch):
    monkeypatch.setattr(cases, "out", lambda *shape, dtype="float32": ng.spec(shape, dtype))
    arguments = CASES[name].make(Specs(), *PAST_2_TO_THE_32[name])
    report = ng.kernel(CASES[name].function, target="cuda").explain(*arguments)
    assert (report.index_bits, report.inner_bits) == (64, 32)


@pytest.mark.parametrize("slab", [pytest.param(16, marks=pytest.mark.slow), 300])
@pytest.mark.parametrize("name", PAST_2_TO_THE_32)
def test_slabs_cover_each_point(name, slab, monkeypatch):
    """Small arrays, cut up as huge ones are."""
    monkeypatch.setattr(slabs, "_SLAB", slab)
    monkeypatch.setattr(slabs, "_is_narrow", lambda *_: False)
    target, case = replace(EMULATED_EAGER, name=f"slabs-{slab}"), CASES[name]
    assert not same_as_the_cpu(case.function, target, *case.arguments("small"), rtol=1e-4)
