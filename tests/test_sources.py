"""Source as people save it, and edit it."""

import codecs
import importlib
import runpy
import sys
import time

import numpy as np
import pytest

import narrowgauge as ng

SOURCE = '''\
def helper(größe):
    """Doubles à la carte."""
    return 2 * größe  # naïve

def kernel(x, n):
    total = 0
    for i in range(n):
        total += \\
            helper(x[i])
    return total
'''
SAVED = {
    "CRLF": SOURCE.replace("\n", "\r\n").encode(),
    "CR": SOURCE.replace("\n", "\r").encode(),
    "tabs": SOURCE.replace("    ", "\t").encode(),
    "a byte order mark": codecs.BOM_UTF8 + SOURCE.encode(),
    "Latin-1": SOURCE.replace("\n\n", "\n").join(["# coding: latin-1\n", ""]).encode("latin-1"),
    "no last newline": SOURCE.rstrip().encode(),
    "a form feed": SOURCE.replace("\n\n", "\n\f\n").encode(),
    "line separators in a comment": SOURCE.replace("naïve", "a\u2028b\x85c\x1cd").encode(),
    "two spellings of a name": SOURCE.replace("* größe", "* gro\u0308ße").encode(),
}


@pytest.mark.parametrize("form", SAVED)
def test_ways_to_save_a_file(form, tmp_path):
    (path := tmp_path / "mes données.py").write_bytes(SAVED[form])
    kernel = ng.kernel(runpy.run_path(path)["kernel"])
    assert kernel(np.arange(5), 5) == 20
    with pytest.raises(IndexError, match=r"données.py:9: in kernel: .*\n    helper\(x\[i\]\)$"):
        kernel(np.arange(5), 6)


def main(var, struct, 名前, kernel, ptr, fn):
    """Its names are keywords of C, OpenCL, WGSL, PTX or LLVM, or else ones that we generate."""
    outcome = np.zeros(3, np.int32)
    for loop in range(len(var)):
        local = np.int32(0)
        for uint in range(ptr):
            local += struct[var[loop], uint] * fn
        kernel[loop] = local + 名前
    for __global in range(3):
        outcome[__global] = kernel[__global]
    return outcome[2]


@pytest.mark.parametrize("target", ["cpu", "opencl", "vulkan", "arm"])
def test_names_that_other_languages_reserve(target):
    def run(function):
        table, out = np.arange(40, dtype=np.int32).reshape(4, 10), np.zeros(50, np.int32)
        return function(np.arange(50, dtype=np.int32) % 4, table, 5, out, 10, 3), out.tolist()

    assert run(ng.kernel(main, target=target)) == run(main)


def test_lambdas_that_share_a_line(tmp_path):
    (path := tmp_path / "pair.py").write_text("a = lambda v: v + 1; b = lambda v: v * 5")
    assert [ng.kernel(runpy.run_path(path)[name])(2) for name in "ab"] == [3, 10]


def test_a_helper_that_is_edited_counts_only_once_it_is_reloaded(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "helpers", raising=False)
    (path := tmp_path / "helpers.py").write_text("def shift(v):\n    return v + 1\n")
    helpers = importlib.import_module("helpers")
    time.sleep(0.02)  # for a later time stamp
    path.write_text("def shift(v):\n    return v + 20\n")
    kernel = ng.kernel(lambda v: helpers.shift(v))
    with pytest.raises(ng.CompileError, match="has changed since it was imported; import it again"):
        kernel(1)
    importlib.reload(helpers)
    assert kernel(1) == 21
    path.write_text("def shift(v):\n    return v + 300\n")
    assert kernel(1.0) == 21
    importlib.reload(helpers)
    assert kernel(1) == 301
