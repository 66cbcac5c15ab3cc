"""C and C++ programs, compiled against exported headers and linked with the objects."""

import math
import re
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
from reference import define

import narrowgauge as ng
from narrowgauge import te

CALLER = Path(__file__).with_name("caller.c")
STRICTLY = "-Wall", "-Wextra", "-Werror", "-pedantic"


def embed(table, ids, out):
    for t in range(out.shape[0]):
        for d in range(out.shape[1]):
            out[t, d] = table[ids[t], d]


def total(x, start):
    return sum(x[i] for i in range(start, len(x)))


def mix(flag, n, single, d, double):
    return n // d, single * 2, math.sqrt(double), not flag


def positives(x, room):
    found, count = np.empty(room, np.int8), 0
    for item in x:
        if item > 0:
            found[count] = item
            count += 1
    return found[:count][::-1]


SPECS = {
    embed: [ng.spec(("rows", "d"), "int16"), ng.spec("n", "int64"), ng.spec(("n", "d"), "int16")],
    total: [ng.spec(None, "uint8", [None]), 0],
    mix: [False, 0, np.float32(0), 1, 0.0],
    positives: [ng.spec(None, "int32"), 8],
}


def sh(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, f"{command[0]} gave {done.returncode}:\n{done.stderr}"
    return done.stdout


def objects(folder, target="cpu", processor=None):
    return [
        ng.kernel(f, target=target).export(folder / f.__name__, *specs, processor=processor).object
        for f, specs in SPECS.items()
    ]


def build(folder, *compiler, linking):
    line = f"-DEMBED_LINE={embed.__code__.co_firstlineno + 3}"
    sh(*compiler, *STRICTLY, "-std=c99", line, "-I.", CALLER, *linking, "-o", "caller", cwd=folder)


def test_a_program_on_the_oldest_x86_64(tmp_path):
    files = objects(tmp_path)
    build(tmp_path, "gcc", linking=[*files, "-Wl,--fatal-warnings"])
    sh("./caller", cwd=tmp_path)
    sh("qemu-x86_64", "-cpu", "qemu64,-pni", "./caller", cwd=tmp_path)

    symbols = re.findall(r" ([A-Z]) (\w+)", sh("nm", *files, cwd=tmp_path))
    assert {name for kind, name in symbols if kind == "U"} == {"calloc", "free"}
    assert [name for kind, name in symbols if kind != "U"] == [f"ng_{f.__name__}" for f in SPECS]

    sh("gcc", "-shared", "-Wl,-z,text,-z,defs", *files, "-o", "libkernels.so", cwd=tmp_path)
    build(tmp_path, "gcc", linking=["./libkernels.so"])
    sh("./caller", cwd=tmp_path)


def test_a_newer_processor_is_used_only_when_asked_for(tmp_path):
    build(tmp_path, "gcc", linking=objects(tmp_path, processor="x86-64-v3"))
    sh("qemu-x86_64", "-cpu", "max", "./caller", cwd=tmp_path)
    with pytest.raises(AssertionError, match=f"gave -{signal.SIGILL:d}"):
        sh("bash", "-c", "ulimit -c 0; exec qemu-x86_64 -cpu qemu64 ./caller", cwd=tmp_path)


@pytest.mark.parametrize("name", ["hexagon", "aarch64", "arm"])
def test_a_program_with_no_c_library(tmp_path, name):
    target = ng.target.find_target(name)
    compiler = "clang", f"--target={target.triple}", "-ffreestanding", "-fPIC", "-c"
    files = objects(tmp_path, name)
    build(tmp_path, *compiler, linking=[])
    sh("ld.lld", "-static", "caller", *files, "-o", "program", cwd=tmp_path)
    sh(target.emulator, "./program", cwd=tmp_path)


AWKWARD = '''
def main(int, errno, linux, NULL, new, größe, gru00f6u00dfe, _x, x, x_, __x__, _, report, result,
         int64_t, NG_OK, x_shape_0, unix):
    """Ends */ a comment /* and has a trigraph ??/
    a splice *\\\\
    / and \\0 \\u202e \\ud800 others."""
    return x, errno + unix
'''


def test_any_name_gives_a_valid_header(tmp_path):
    kernel, folder = ng.kernel(define(AWKWARD)), tmp_path / "a*" / 'b"'
    array = ng.spec((None, "2 */ #if", "class"), "float32")
    specs = [0] * 8 + [array] + [0] * 9
    made = [kernel.export(folder / "main", *specs)]
    simple = ng.kernel(lambda: None)
    made += [simple.export(folder / stem) for stem in ("main_result", "free", "核", "-", "scratch")]
    x = te.placeholder((te.var("*/"),), "float32", name="auto")
    made += [te.kernel([x, te.compute(x.shape, lambda i: x[i], name="*/")]).export(folder / "te")]
    assert made[3].function == "ng_u6838"
    includes = "".join(f'#include "{item.header.name}"\n' for item in made) * 2
    calls = " + ".join(f"{item.function}(NULL)" for item in made[1:-1])
    (folder / "program.c").write_text(
        f"#include <errno.h>\n#include <stdio.h>\n{includes}int main(void) {{ return {calls}; }}\n"
    )
    files = [f"./{item.object.name}" for item in made]
    for compiler in (["gcc", "-std=c99"], ["gcc", "-std=gnu17"], ["g++", "-std=c++11"]):
        sh(*compiler, *STRICTLY, "program.c", *files, cwd=folder)
        sh("./a.out", cwd=folder)
