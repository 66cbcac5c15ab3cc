"""AMD's dialect: what LLVM and the linker make of it, and what it computes in emulated waves."""

import glob
import math
import re
from dataclasses import replace

import numpy as np
import pytest
import random_kernels
from cases import CASES
from emulator import Emulator
from machines import AMDGPU, emulated, varied
from test_parity import same_as_the_cpu
from test_ptx import large_arguments

import narrowgauge as ng
from narrowgauge.codegen.gpu import amdgcn
from narrowgauge.codegen.gpu.amdgcn import to_code_object
from narrowgauge.codegen.gpu.body import KernelBody
from narrowgauge.codegen.machine import to_assembly
from narrowgauge.runtime.devices.hip import ARCHITECTURES

GFX942, GFX1100 = (replace(AMDGPU, cpu=name) for name in ("gfx942", "gfx1100"))
WAVES = {wave: emulated(varied(AMDGPU, hot=0, resident=16), wave) for wave in (32, 64)}


def code_of(function, *args):
    return ng.kernel(function, target="amdgpu").explain(*args).code


def noted(linked, key):
    """Each kernel's small number under a key of the metadata, which is MessagePack."""
    return [ord(value) for value in re.findall(rb"\.%b(.)" % key.encode(), linked, re.DOTALL)]


@pytest.mark.parametrize("name", CASES)
def test_benchmark_kernels_link_with_no_spills(name):
    code = code_of(CASES[name].function, *large_arguments(CASES[name]))
    for target, wave in ((GFX942, 64), (GFX1100, 32)):
        linked = to_code_object(code, target)
        assert set(noted(linked, "wavefront_size")) == {wave}
        for key in ("vgpr_spill_count", "sgpr_spill_count", "private_segment_fixed_size"):
            assert set(noted(linked, key)) == {0}, key


def shares(x, ids, out):
    """It updates `out`, so it cannot start over. Teams share its rows, and check as they go."""
    for i in range(ids.shape[0]):
        total = 0
        for j in range(ids.shape[1]):
            total += x[ids[i, j]]
        for j in range(ids.shape[1]):
            out[i, j] += total // x[j]


def test_every_architecture_links():
    rows = ng.spec((999, 3000), "int32")
    code = code_of(shares, ng.spec(3000, "int8"), rows, ng.spec((999, 3000), "float32"))
    assert all(part in code for part in ("s.barrier", "ds.bpermute", "atomicrmw xchg"))
    for name in ARCHITECTURES:
        linked = to_code_object(code, replace(AMDGPU, cpu=name))
        assert f"amdhsa--{name}".encode() in linked and b"kernel0.kd" in linked
        assert linked[48]  # the low byte of ELF's flags, which is 0 for an unknown processor


def test_a_kernel_takes_its_record_as_one_argument():
    code = code_of(CASES["add"].function, *[ng.spec(999, "float32")] * 3)
    size = 8 * int(re.search(r"byref\(\[(\d+) x i64", code)[1])
    pattern = r"\.offset: +(\d+)\s+\.size: +(\d+)\s+\.value_kind: +(?!hidden)(\w+)"
    assert re.findall(pattern, to_assembly(code, GFX942)) == [("0", str(size), "by_value")]


UNARY = """acos acosh asin asinh atan atanh cbrt cos cosh erf erfc exp exp2 expm1 gamma lgamma log
log10 log1p log2 sin sinh tan tanh""".split()
BINARY = "atan2 fmod hypot nextafter pow remainder".split()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_every_math_function_links(dtype):
    calls = [f"math.{f}(x[i])" for f in UNARY] + [f"math.{f}(x[i], x[0])" for f in BINARY]
    lines = "".join(f"        out[i, {at}] = {call}\n" for at, call in enumerate(calls))
    function = random_kernels.define(f"def kernel(x, out):\n    for i in range(len(x)):\n{lines}")
    code = code_of(function, ng.spec(99, dtype), ng.spec((99, len(calls)), dtype))
    assert len(set(re.findall(r"@__ocml_\w+", code))) == len(calls)
    for target in (GFX942, GFX1100):  # the linker refuses what is undefined
        assert b"kernel0.kd" in to_code_object(code, target)


def test_memory_is_reached_by_the_instructions_of_its_kind():
    def medians(x, out):
        for i in range(x.shape[0]):
            counts = np.zeros(100, np.int32)
            for j in range(5):
                counts[x[i, j] % 100] = j
            out[i] = counts[i % 100]

    code = code_of(medians, ng.spec((999, 5), "uint8"), ng.spec(999, "int32"))
    found = set(re.findall(r"^\t(scratch|global|flat)_", to_assembly(code, GFX942), re.MULTILINE))
    assert found == {"scratch", "global"}


def test_subnormals_are_kept():
    code = code_of(CASES["scatter_add"].function, *large_arguments(CASES["scatter_add"]))
    exact, flushing = (to_assembly(code, target) for target in (GFX942, GFX1100))
    assert "global_atomic_add_f32" in exact and "cmpswap" not in exact
    assert "global_atomic_add_f32" not in flushing and "cmpswap" in flushing
    assert set(re.findall(r"float_denorm_mode_\w+ (\d)", exact + flushing)) == {"3"}


def failures_in_teams(target, size):
    rng, columns = np.random.default_rng(size), 12 * size
    x, out = np.arange(1, columns + 1, dtype=np.int16), np.zeros((19, columns))
    ids = rng.integers(0, columns, out.shape)
    report = ng.kernel(shares, target=target).explain(x, ids, out)
    assert str(report).count(f"shared by a team of {size} threads") == 2
    assert not same_as_the_cpu(shares, target, x, ids, out)
    wrong = np.where(rng.random(ids.shape) < 0.2, ids + columns, ids)
    wrong[:5], wrong[5, :-1], wrong[5, -1] = ids[:5], 0, -9999
    assert "-9999" in str(same_as_the_cpu(shares, target, x, wrong, out))
    x[columns // 2 :] = 0  # most of the first team fails, at its second check
    assert isinstance(same_as_the_cpu(shares, target, x, wrong, out), ZeroDivisionError)
    wrong[0, -1] = -9999  # unless its last member has stopped it at the first
    assert "-9999" in str(same_as_the_cpu(shares, target, x, wrong, out))


@pytest.mark.parametrize("wave", WAVES)
@pytest.mark.parametrize("size", [8, 32, 128])
def test_lanes_that_fail_neither_hang_nor_mislead_their_team(size, wave):
    failures_in_teams(WAVES[wave], size)


@pytest.mark.parametrize(
    "method, naive, size, complaint",
    [
        ("locked", KernelBody.locked, 8, "deadlock"),
        ("call_the_roll", lambda self, threads: self.wait(), 128, "ZeroDivisionError"),
    ],
)
def test_the_emulator_would_notice(method, naive, size, complaint, monkeypatch, tmp_path):
    monkeypatch.setenv("NARROWGAUGE_CACHE", str(tmp_path))
    monkeypatch.setattr(amdgcn._Body, method, naive)
    with pytest.raises(AssertionError, match=complaint):
        failures_in_teams(WAVES[64], size)


@pytest.mark.parametrize("wave", WAVES)
def test_a_bet_that_is_lost_among_others(wave):
    case = CASES["avg_pool"]
    x, out = case.arguments("small")
    assert "store i1" in ng.kernel(case.function, target=WAVES[wave]).explain(x, out).code
    for corner in (np.s_[0, :2, :2], np.s_[1, 9:11, 9:11]):
        large = x.copy()
        large[corner] = 2**31 - 1
        assert not same_as_the_cpu(case.function, WAVES[wave], large, out)


def test_random_kernels_run_and_link(monkeypatch):
    image, linked = Emulator.image, []

    def linking(self, code, target):
        linked.append(to_code_object(code, GFX942 if self.wave == 64 else GFX1100))
        return image(self, code, target)

    monkeypatch.setattr(Emulator, "image", linking)
    targets = [*WAVES.values(), emulated(varied(AMDGPU, blocks=2, local_bytes=8), 64)]
    errors = [e for seed in range(100, 108) for e in random_kernels.check(seed, targets=targets)]
    assert 0.3 < errors.count(None) / len(errors) < 0.9 and len(linked) > 8


def test_missing_tools_are_named(monkeypatch, tmp_path):
    def waves(x):
        for i in range(len(x)):
            x[i] = math.sin(x[i])

    code = code_of(waves, ng.spec(9, "float32"))
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(ng.TargetError, match="apt install lld"):
        to_code_object(code, GFX942)
    (library := tmp_path / "amdgcn/bitcode/ocml.bc").parent.mkdir(parents=True)
    library.write_text("not bitcode")
    monkeypatch.setenv("ROCM_PATH", str(tmp_path))
    with pytest.raises(ng.TargetError, match=r"ocml\.bc is damaged"):
        to_assembly(code, GFX942)
    monkeypatch.setattr(glob, "glob", lambda pattern: [])
    with pytest.raises(ng.TargetError, match="apt install rocm-device-libs"):
        to_assembly(code, GFX942)
