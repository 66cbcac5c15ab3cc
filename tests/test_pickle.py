"""Kernels travel to other processes, with their source."""

import copy
import linecache
import os
import pickle
import runpy
from dataclasses import replace

import cloudpickle
import numpy as np
import pytest
from machines import TINY
from reference import define

import narrowgauge as ng
from narrowgauge import target, te

CALLS = np.zeros(1, np.int64)


@ng.kernel
def counted(n):
    CALLS[0] += n
    return CALLS[0]


def scaled(factor, **options):
    def twice(value, by=2):
        return by * value

    @ng.kernel(**options)
    def scale(x, out):
        for i in range(len(x)):
            out[i] = twice(x[i]) * factor

    return scale


def again(kernel):
    return pickle.loads(pickle.dumps(kernel))


@pytest.mark.parametrize("module", [pickle, cloudpickle])
def test_a_module_s_kernel_goes_by_name(module):
    assert module.loads(module.dumps(counted)) is counted
    moved = module.loads(module.dumps(counted.on("cpu")))
    assert moved.python_function is counted.python_function
    assert moved(2) == CALLS[0] != 0  # the module's own array, and no copy of it


def test_a_module_that_cloudpickle_takes_by_value():
    import test_pickle

    cloudpickle.register_pickle_by_value(test_pickle)
    try:
        other = cloudpickle.loads(cloudpickle.dumps(counted))
    finally:
        cloudpickle.unregister_pickle_by_value(test_pickle)
    assert other(5) == CALLS[0] + 5


def test_copies_are_the_kernel():
    kernel = scaled(3)
    assert copy.copy(kernel) is kernel and copy.deepcopy([kernel])[0] is kernel


def test_options_are_kept():
    x = ng.spec(100, "int8")
    assert again(scaled(3, min_bits=64)).explain(x, x).index_bits == 64
    assert again(scaled(3, target=TINY)).explain(x, x).index_bits <= 16
    assert "kernel0" in again(scaled(3).on("opencl")).explain(x, x).code


def test_the_receiver_compiles_for_its_own_processor(monkeypatch):
    data, x = pickle.dumps(scaled(5)), ng.spec(1000, "int8")
    other = replace(target.find_target("cpu"), cpu="another")
    monkeypatch.setitem(target._TABLE, "cpu", lambda: other)
    assert "on cpu (another," in str(pickle.loads(data).explain(x, x))


def test_a_worker_keeps_one_copy_unless_it_holds_arrays():
    data = pickle.dumps(scaled(7))
    assert pickle.loads(data) is pickle.loads(data)
    calls = np.zeros(1, np.int64)

    @ng.kernel
    def count():
        calls[0] += 1
        return calls[0]

    data = pickle.dumps(count)
    assert [pickle.loads(data)() for _ in range(2)] == [1, 1] and calls[0] == 0


def test_kernels_that_name_each_other():
    @ng.kernel
    def depth(x, step=10):
        return 0 if x.ndim == 1 else step + other(x[0])

    other = depth.on("cpu")
    assert again(other)(np.zeros((1, 1, 1))) == 20


def test_a_type_that_only_an_annotation_names():
    declared = ng.kernel(define("def f(n):\n    small: np.int8 = n\n    return small\n"))
    with pytest.raises(OverflowError, match="does not fit int8"):
        again(declared)(128)


def test_a_long_graph():
    last = first = te.placeholder((2,), "int64", name="x")
    for _ in range(100):
        last = last + 1
    graph = te.kernel([first, last])._definition
    assert len(pickle.loads(pickle.dumps(graph)).stages) == 100  # at the usual depth of recursion


def test_another_file_of_the_same_name_is_not_read(tmp_path):
    source = "import narrowgauge as ng\nf = ng.kernel(lambda x: x + {})\n"
    (file := tmp_path / "script.py").write_text(source.format(1))
    data = pickle.dumps(runpy.run_path(str(file))["f"])
    file.write_text(source.format(200))
    os.utime(file, (0, 0))  # as on another machine, where it is older than the process
    assert pickle.loads(data)(1) == 2
    assert "200" in linecache.getline(str(file), 2)


def test_a_source_that_the_sender_has_lost_is_not_guessed(tmp_path):
    (file := tmp_path / "script.py").write_text("f = lambda x: x + 1\n")
    helper = runpy.run_path(str(file))["f"]
    file.write_text("f = lambda x: x + 200\n")
    data = pickle.dumps(ng.kernel(lambda x: helper(x)))
    os.utime(file, (0, 0))
    with pytest.raises(ng.CompileError, match="cannot be read"):
        pickle.loads(data)(1)


NOTEBOOK = """
TABLE = np.arange(10) * 2**33

def lookup(i):
    return TABLE[i]

@ng.kernel
def inner(i):
    return lookup(i) + 1

def made():
    shift = 5

    @ng.kernel
    def gather(ids, out):
        for i in range(len(ids)):
            out[i] = inner(ids[i]) + shift

    s = gather.schedule(ng.spec(9, "int64"), ng.spec(9, "int64"))
    s.split(*s.loops("out"), 3)
    a = ng.te.placeholder((ng.te.var("n"),), "int64", name="a")
    b = ng.te.compute(a.shape, lambda i: ng.te.ops.sum(a)() - a[i], name="b")
    staged = ng.te.kernel([a, b]).schedule()
    staged.split(*staged.loops(b), 2)
    return gather, s.build(), staged.build(), ng.kernel(lambda x: x * shift)
"""


@pytest.mark.parametrize("module", [pickle, cloudpickle])
def test_a_notebook_s_kernels_in_a_new_process(module, python, tmp_path):
    (file := tmp_path / "kernels").write_bytes(module.dumps(define(NOTEBOOK)()))
    said = python(f"""
        import pickle, numpy as np
        for _ in range(2):  # the receiver can send them on
            data = open({str(file)!r}, "rb").read()
            kernels = pickle.loads(pickle.dumps(pickle.loads(data)))
        *gathers, staged, anonymous = kernels
        ids, out = np.array([1, 9]), np.empty(2, np.int64)
        for gather in gathers:
            gather(ids, out)
            print(out[1] - 9 * 2**33, "Schedule: yours" in str(gather.explain(ids, out)))
        staged(ids, out)
        print(*out, anonymous(3), "placeholder" in str(staged.explain(ids, out)))
        try:
            gather(ids + 1, out)
        except IndexError as error:
            print(str(error).startswith("<kernel"), str(error).splitlines()[1])
    """)
    assert said == "6 False 6 True 9 1 15 True True return TABLE[i]".split()


def test_a_script_s_kernels_in_a_pool(python):
    said = python("""
        import multiprocessing
        import narrowgauge as ng

        square = ng.kernel(lambda n: n * n)

        if __name__ == "__main__":
            @ng.kernel
            def cube(n):  # which a spawned worker never defines
                return square(n) * n

            for method in "fork", "spawn":
                with multiprocessing.get_context(method).Pool(1) as pool:
                    print(*pool.map(square, [2**31]), *pool.map(cube, [2, 2**20]))
    """)
    assert said == [str(2**62), "8", str(2**60)] * 2
