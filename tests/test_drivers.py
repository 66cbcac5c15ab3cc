"""The code that drives CUDA and HIP, through the makers' bindings, against mocks of the drivers."""

import gc
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from types import SimpleNamespace

import drivers
import numpy as np
import pytest
from core_kernels import add, embedding

import narrowgauge as ng
from narrowgauge.runtime.devices import cuda, hip

MOCKS = {"cuda": drivers.Cuda, "amdgpu": drivers.Hip}


def _play(scenario, target, folder):
    scenario(MOCKS[target](folder), target)


def in_a_new_process(function, *args):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        pool.submit(function, *args).result()


def total_and_doubles(x):
    total, doubles = np.float32(0), np.zeros(len(x) + 1, np.float32)
    for i in range(len(x)):
        total += x[i]
    for i in range(len(x)):
        doubles[i] = 2 * x[i]
    return total, doubles


def results_errors_and_memory(mock, target):
    callers, x = mock.current, np.ones(9000, np.float32)
    for ordinal in (0, 1):  # on AMD, of two architectures
        ng.to_device(x, target, ordinal)
        kept, kernel = set(mock.memory), ng.kernel(total_and_doubles)
        total, doubles = kernel(ng.to_device(x, target, ordinal))
        assert total == 9000 and doubles.numpy().tolist() == [2] * 9000 + [0]
        assert {module.device for module in mock.modules.values()} == {ordinal}
        assert mock.current == callers and mock.threshold == 1 << 28
        del kernel, doubles
        gc.collect()
        assert set(mock.memory) == kept and not mock.modules

    kernel, table = ng.kernel(embedding, target=target), np.arange(50.0).reshape(10, 5)
    for wrong in (77, 88):  # the lock is reset in between
        with pytest.raises(IndexError, match=f"index {wrong} is"):
            kernel(table, np.array([1, 2] * wrong + [wrong, 99]), np.zeros((2 * wrong + 2, 5)))
    kernel(table, np.array([9, -1, 0]), out := np.zeros((3, 5)))
    assert np.array_equal(out, table[[9, 9, 0]])


def refusals(mock, target):
    def huge(n):
        scratch = np.zeros(n, np.int8)
        scratch[n // 2] = 1
        return scratch[n // 3]

    with pytest.raises(ng.TargetError, match="finds no such GPU"):
        ng.to_device(np.ones(3), target, 2)
    with pytest.raises(MemoryError):
        ng.kernel(huge, target=target)(2 * drivers.MEMORY)
    with pytest.raises(ng.TargetError, match="too little free memory"):
        ng.to_device(np.zeros(2 * drivers.MEMORY, np.int8), target)
    assert target == "cuda" or mock.last_error == 0  # which torch would read
    launch = next(name for name in mock.functions if "Launch" in name)
    mock.functions[launch] = lambda: 701
    with pytest.raises(ng.TargetError, match=r"(?i)answered \w+launch_?out_?of_?resources"):
        ng.kernel(add, target=target)(*np.ones((3, 4)))


def other_libraries_arrays(mock, target):
    """Stand-ins for torch and CuPy, with what those show of an array on each maker's GPUs."""
    values, stream, is_amd = np.arange(600.0), 0x5700, target == "amdgpu"

    class Array:
        shape, dtype, strides, device = (600,), values.dtype, (8,), SimpleNamespace(id=1, index=1)

        def __init__(self):
            self.data = SimpleNamespace(ptr=mock.foreign(values, device=1))
            described = {**values.__array_interface__, "data": (self.data.ptr, False)}
            if isinstance(self, Tensor):
                self.__cuda_array_interface__ = described
            elif not is_amd:
                self.__cuda_array_interface__ = described | {"stream": stream}

        def __dlpack_device__(self):
            return 10 if is_amd else 2, 1

    class Tensor(Array):
        requires_grad, is_neg, layout = False, staticmethod(bool), "strided"

        def untyped_storage(self):
            return SimpleNamespace(data_ptr=lambda: self.data.ptr)

    class CupyArray(Array):
        pass

    def current_stream(device):
        return SimpleNamespace(cuda_stream=stream, ptr=stream)

    api = SimpleNamespace(current_stream=current_stream, get_current_stream=current_stream)
    api.runtime = SimpleNamespace(is_hip=is_amd)
    overwritten = []
    autograd = SimpleNamespace(graph=SimpleNamespace(increment_version=overwritten.append))
    sys.modules["torch"] = SimpleNamespace(Tensor=Tensor, cuda=api, autograd=autograd)
    sys.modules["torch"].strided = "strided"
    sys.modules["cupy"] = SimpleNamespace(ndarray=CupyArray, cuda=api)
    kernel, callers = ng.kernel(add), mock.current
    kernel(Tensor(), Tensor(), out := Tensor())
    assert overwritten == [out]
    for kind in (Tensor, CupyArray):
        mock.calls.clear(), mock.streams.clear()
        kernel(x := kind(), x, out := kind())
        assert np.array_equal(mock.read(out.data.ptr, values), values * 2)
        assert mock.streams == [stream] and mock.current == callers  # no copy, and no wait
        assert sum("Launch" in name for name in mock.calls) == 1
    if is_amd:
        out.data.ptr = values.ctypes.data
        with pytest.raises(ng.TargetError, match="brings a HIP of its own"):
            kernel(x, x, out)


def listing(mock, target):
    if target == "cuda":
        assert [list(facts.values()) for facts in cuda.found()] == [
            ["Mock H100", drivers.MEMORY, "sm_90", 132, 32, 1024, 2**31 - 1, 49152]
        ] * 2
        return
    assert [list(facts.values()) for facts in hip.found()] == [
        ["Mock Radeon 0", drivers.MEMORY, "gfx942", 304, 64, 1024, 2**32 - 1, 65536],
        ["Mock Radeon 1", drivers.MEMORY, "gfx1100", 304, 32, 1024, 2**32 - 1, 65536],
    ]
    mock.architectures[1] = "gfx9999"
    with pytest.raises(ng.TargetError, match="there is no code for gfx9999"):
        ng.to_device(np.ones(3), target, 1)


@pytest.mark.parametrize("target", MOCKS)
@pytest.mark.parametrize(
    "scenario", [results_errors_and_memory, refusals, other_libraries_arrays, listing]
)
def test_against_a_mock(scenario, target, tmp_path, monkeypatch):
    monkeypatch.setenv("NARROWGAUGE_CACHE", str(tmp_path))  # the mock must see kernels compiled
    in_a_new_process(_play, scenario, target, tmp_path)


@pytest.mark.parametrize("driver, bindings, extra", [
    (cuda, "cuda.bindings.driver", "cuda"), (hip, "rocm.bindings.hip", "amdgpu")
])  # fmt: skip
def test_what_is_missing_is_named(driver, bindings, extra, monkeypatch):
    def unloadable(*args):
        raise RuntimeError("failed to dlopen")

    functions = SimpleNamespace(cuInit=unloadable, hipGetDeviceCount=unloadable)
    monkeypatch.setitem(sys.modules, bindings, functions)
    with pytest.raises(ng.TargetError, match=r"cannot be loaded \(failed to dlopen\).*apt install"):
        driver.found()
    monkeypatch.setitem(sys.modules, bindings, None)
    with pytest.raises(ng.TargetError, match=rf"pip install '\.\[{extra}\]'"):
        driver.found()
