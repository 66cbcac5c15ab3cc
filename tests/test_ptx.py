"""What NVIDIA's assembler makes of our PTX. No GPU is needed."""

import math
import re
import subprocess

import numpy as np
import pytest
from cases import CASES, Data
from cuda.pathfinder import find_nvidia_binary_utility
from machines import EMULATED

import narrowgauge as ng


class Shapes(Data):
    """Arrays that are never touched, and so cost nothing."""

    def floats(self, *shape):
        return np.zeros(shape, np.float32)

    def ints(self, top, *shape, dtype=np.int32, low=0):
        return np.zeros(shape, dtype)

    def many_bytes(self, count):
        return np.zeros(count, np.int8)


def large_arguments(case):
    return case.make(Shapes(), *case.sizes.get("memory", case.sizes.get("huge")))


def tool(name, *args):
    done = subprocess.run([find_nvidia_binary_utility(name), *args], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout + done.stderr


def assemble(report, folder, architecture):
    """The assembler's log, and the instructions."""
    (ptx := folder / "kernel.ptx").write_text(report.assembly)
    log = tool("ptxas", "-v", f"-arch={architecture}", ptx, "-o", cubin := folder / "kernel.cubin")
    return log, lambda: re.findall(r"/\*\w{4}\*/\s++(?!NOP)(.*?);", tool("nvdisasm", "-c", cubin))


@pytest.mark.parametrize("name", CASES)
def test_benchmark_kernels_assemble_with_no_spills(name, tmp_path):
    case = CASES[name]
    report = ng.kernel(case.function, target="cuda").explain(*large_arguments(case))
    for architecture in ("sm_80", "sm_90"):
        log, _ = assemble(report, tmp_path, architecture)
        assert set(re.findall(r"(\d+) bytes spill", log)) == {"0"}


def test_aligned_rows_move_as_vectors(tmp_path):
    row = ng.spec(1 << 24, "int8")
    report = ng.kernel(CASES["add"].function, target="cuda").explain(row, row, row)
    instructions = assemble(report, tmp_path, "sm_90")[1]()
    assert sum("LDG.E.128" in text for text in instructions) == 2
    assert sum("STG.E.128" in text for text in instructions) == 1


def flat_permute(x, out):
    _, channels, height, width = x.shape
    for t in range(len(out)):
        c = t % channels
        w = t // channels % width
        h = t // (channels * width) % height
        n = t // (channels * width * height)
        out[t] = x[n, c, h, w]


def one_element_a_thread(target, **options):
    s = ng.kernel(flat_permute, target=target, **options).schedule()
    block, thread = s.split(*s.loops("out"), 256)
    s.bind(block, "blockIdx.x")
    s.bind(thread, "threadIdx.x")
    return s.build()


def test_what_width_costs_a_flat_permute(tmp_path):
    def cost(shape, **options):
        kernel = one_element_a_thread("cuda", **options)
        report = kernel.explain(ng.spec(shape, "float32"), ng.spec(math.prod(shape), "float32"))
        log, listed = assemble(report, tmp_path, "sm_90")
        assert sum("STG" in text for text in listed()) == 1
        return len(listed()), int(re.search(r"(\d+) registers", log)[1])

    usual, past_2_to_the_32 = (37, 61, 129, 131), (1031, 257, 129, 131)
    instructions, registers = cost(usual)
    assert instructions <= 60 and registers <= 16
    assert cost(past_2_to_the_32)[0] <= 80 < cost(usual, min_bits=64)[0]

    x = np.arange(3 * 5 * 7 * 11, dtype=np.float32).reshape(3, 5, 7, 11)
    one_element_a_thread(EMULATED)(x, out := np.zeros(x.size, np.float32))
    assert np.array_equal(out, x.transpose(0, 2, 3, 1).ravel())


def test_the_math_library_is_linked(tmp_path):
    def angles(y, x, out):
        for i in range(len(out)):
            out[i] = np.arctan2(y[i], x[i])

    report = ng.kernel(angles, target="cuda").explain(*[ng.spec(1000, "float64")] * 3)
    assert "__nv_atan2" in report.code and ".extern" not in report.assembly
    assert any("DFMA" in text for text in assemble(report, tmp_path, "sm_90")[1]())
