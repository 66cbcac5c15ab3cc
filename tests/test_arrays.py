"""Arrays and tensors as people have them."""

import array
import gc
import pickle
import sys
import weakref

import numpy as np
import pytest
import torch
from core_kernels import add
from numpy.lib.stride_tricks import as_strided
from reference import Reference, compare
from tuned_kernels import add_views

import narrowgauge as ng

add_1d, add_2d = ng.kernel(add), ng.kernel(add_views)
summed, corner = ng.kernel(lambda x: x.sum()), ng.kernel(lambda x: x[0, 0])
DTYPES = "int8 uint8 int16 uint16 int32 uint32 int64 uint64 float16 float32 float64".split()


def misaligned(x):
    copy = np.zeros(x.nbytes + 1, np.uint8)[1:].view(x.dtype).reshape(x.shape)
    copy[...] = x
    return copy


def field(x):
    records = np.zeros(x.shape, [("tag", "i1"), ("value", x.dtype)])
    records["value"] = x
    return records["value"]


LAYOUTS = {
    "fortran": np.asfortranarray,
    "reversed": lambda x: x[::-1, ::-1].copy()[::-1, ::-1],
    "spaced": lambda x: np.repeat(np.repeat(x, 2, 0), 5, 1)[::2, ::5],
    "misaligned": misaligned,
    "field": field,
    "unpickled": lambda x: pickle.loads(pickle.dumps(x)),
    "subclass": lambda x: x.copy().view(np.recarray),
}


@pytest.mark.parametrize("dtype", ["int16", "float64"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(layout, dtype):
    x = np.arange(37 * 70).astype(dtype).reshape(37, 70)
    row = np.broadcast_to(x[3], x.shape)
    add_2d(LAYOUTS[layout](x), row, out := LAYOUTS[layout](np.zeros_like(x)))
    np.testing.assert_array_equal(out, x + row)


@pytest.mark.parametrize("dtype", [*DTYPES, "longlong"])
def test_dtypes(dtype):
    x = np.arange(60).astype(dtype)
    add_1d(x, x[::-1], out := np.zeros_like(x))
    assert (out == 59).all()


def test_booleans_and_0d_arrays():
    @ng.kernel
    def differ(a, b, flip, out, count):
        for i in range(len(out)):
            out[i] = (a[i] != b[i]) ^ flip
            count[()] += out[i]

    a, out, count = np.uint8([0, 2, 0, 1]).view(bool), np.zeros(4, bool), np.array(0)
    differ(a, np.array([False, True, True, False]), np.True_, out, count)
    assert out.tolist() == [True, True, False, False] and count == 2


def test_memory_maps_and_buffers(tmp_path):
    np.arange(100.0).tofile(path := tmp_path / "data")
    out = np.memmap(tmp_path / "out", float, "w+", shape=100)
    add_1d(np.memmap(path, float, "r"), array.array("d", [1.0] * 100), out)
    assert (np.fromfile(tmp_path / "out") == np.arange(100) + 1).all()


@pytest.mark.parametrize(
    "views",
    [
        lambda x: (x, x, x),
        lambda x: (x[:-1], x[1:], x[1:]),
        lambda x: (x[1:], x[:-1], x[:-1]),
        lambda x: (x[::-1], x, x),
        lambda x: (x[::2], x[::2], x[1::2]),
        lambda x: (x, x[::-1], as_strided(x, x.shape, (0,))),
        lambda x: (x.view(np.int32)[: len(x)], x, x),
    ],
)
def test_overlapping_arguments_mean_what_they_mean_in_sequence(views):
    assert not compare(add_1d, Reference(add), lambda: views(np.arange(70_000) % 7))


def test_an_array_that_overlaps_itself():
    def launch():
        x = np.arange(90_000.0).reshape(300, 300)
        return x, x, as_strided(np.zeros(600), x.shape, (8, 8))

    assert not compare(add_2d, Reference(add_views), launch)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16, torch.int64])
def test_tensors_pass_with_no_copy(dtype):
    x = torch.arange(35).reshape(5, 7).to(dtype)
    for _ in range(2):  # first through Python, then through the native entry
        out = torch.zeros(9, 10, dtype=dtype)
        add_2d(x.T, x[2:3, :5].expand(7, 5), out[2:, ::2])
        assert torch.equal(out[2:, ::2], x.T + x[2, :5]) and not out[:, 1::2].any()


def test_a_whole_argument_is_returned_as_itself(tmp_path):
    for given in (torch.zeros(3), np.memmap(tmp_path / "data", float, "w+", shape=3)):
        first, second = ng.kernel(lambda a, b: a), ng.kernel(lambda a, b: b)
        other = given * 1
        for _ in range(2):
            assert first(given, other) is given and second(given, other) is other


def test_any_dlpack_array():
    class Foreign:
        def __init__(self, array, device=1):
            self.__dlpack__, self.device = array.__dlpack__, device

        def __dlpack_device__(self):
            return self.device, 0

    x = np.ones(3)
    add_1d(Foreign(x), x, Foreign(out := np.zeros(3)))
    assert out.tolist() == [2, 2, 2]
    with pytest.raises(ng.TargetError, match="argument `a`: it is not in the memory of the CPU"):
        add_1d(Foreign(x, device=2), x, out)


@pytest.mark.parametrize(
    ("bad", "error", "message"),
    [
        (np.broadcast_to(np.float32(0), 3), ValueError, "`out` is read-only.*pass a copy"),
        (np.zeros(3, ">f4"), TypeError, r"`out`: dtype >f4 is byte-swapped; use .astype"),
        (np.zeros(3, object), TypeError, "object is not supported; use one of"),
        (np.ma.zeros(3, "f4"), TypeError, r"a mask would be ignored; pass `.filled"),
        ([0.0] * 3, TypeError, "a list is not an array.*use `np.array"),
        (torch.zeros(3, requires_grad=True), TypeError, r"pass `.detach\(\)`"),
        (torch.zeros(3, dtype=torch.complex64).conj().imag, TypeError, "resolve_neg"),
        (np.zeros(3, [("u", "f4")]), TypeError, r"records; pass its fields, as `x\['u'\]`"),
        (torch.zeros(3).to_sparse(), TypeError, r"sparse_coo; pass `.to_dense\(\)`"),
        (torch.zeros(3, device="meta"), TypeError, "has no memory of its own"),
        (torch._efficientzerotensor(3), TypeError, "has no memory of its own"),
        (torch._efficientzerotensor(4)[1:], TypeError, "has no memory of its own"),
        (ng.spec(3, "f4"), TypeError, "it is for `explain`"),
    ],
)
def test_what_is_refused_says_why(bad, error, message):
    x = np.ones(3, np.float32)
    for out in (np.zeros_like(x), torch.zeros(3), torch.zeros(6)[1::2]):
        add_1d(x, x, out)
    with pytest.raises(error, match=message):
        add_1d(x, x, bad)


def test_a_tensor_inside_a_transform_is_refused():
    assert summed(torch.ones(3)) == 3
    for transform in (torch.func.functionalize, torch.vmap):
        with pytest.raises(TypeError, match="has no memory of its own"):
            transform(lambda x: summed(x + 1))(torch.ones(3))


@pytest.mark.parametrize("offset", [0, 5, 2**23])
def test_a_view_of_freed_storage_is_refused(offset):
    view = torch.zeros(offset + 3)[offset:]
    assert summed(view) == summed(view) == 0
    view.untyped_storage().resize_(0)
    with pytest.raises(TypeError, match="has no memory of its own"):
        summed(view)


def test_arrays_on_two_devices_are_refused():
    x = np.ones(3, np.float32)
    with pytest.raises(ng.TargetError, match="on opencl:0 and vulkan:0; move them to one device"):
        add_1d(ng.to_device(x, "opencl"), ng.to_device(x, "vulkan"), x.copy())
    with pytest.raises(ng.TargetError, match=r"is for 'cpu'; move the array, or use `.on\("):
        add_1d.on("cpu")(ng.to_device(x, "opencl"), x, x.copy())
    add_1d(ng.to_device(x, "opencl"), torch.ones(3), out := np.zeros_like(x))
    assert out.tolist() == [2, 2, 2]


@pytest.mark.parametrize("shape", [(0, 0), (0, 5), (5, 0)])
def test_empty_arrays(shape):
    for empty in (np.zeros(shape), np.zeros((9, 9))[: shape[0], : shape[1]], torch.zeros(shape)):
        add_2d(empty, empty, empty)
        assert summed(empty) == 0
        with pytest.raises(IndexError, match="with size 0"):
            corner(empty)


@pytest.mark.parametrize(
    "write",
    [
        lambda x, out: add_1d(x, x, out),
        lambda x, out: add_1d(x, x, out=out[:]),
        lambda x, out: ng.blas.axpy(2, x, out),
    ],
)
def test_autograd_never_uses_what_a_kernel_has_overwritten(write):
    for _ in range(2):  # first through Python, then through the native entry
        weights = torch.ones(3, requires_grad=True)
        read, written = weights * 2, weights * 3
        losses = read.square().sum(), written.square().sum()
        write(read.detach(), written.detach())
        losses[0].backward()
        assert weights.grad.tolist() == [8, 8, 8]
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            losses[1].backward()
    with torch.inference_mode():  # whose tensors have no version
        write(torch.ones(3), out := torch.zeros(3))
    assert out.tolist() == [2, 2, 2]


def test_calls_keep_no_references():
    @ng.kernel
    def halves(x, n):
        out = np.zeros(n)
        return out, x[n], x

    x = np.arange(4.0)
    halves(x, 1)
    before = sys.getrefcount(x)
    made = [weakref.ref(halves(x, 2)[0]) for _ in range(10)]
    with pytest.raises(IndexError):
        halves(x, 9)
    gc.collect()
    assert sys.getrefcount(x) == before and not any(ref() is not None for ref in made)
    assert halves(x, 1)[2] is x


def test_bytes_stored_with_gaps_between():
    def distances(a, c, out):
        for i in range(len(out)):
            out[i] = abs(a[i] - c[0]) + abs(a[i + 1] - c[1])

    a, memory = np.arange(1000).astype("u1") % 50, np.ones(1998, "i1")
    ng.kernel(distances)(a, np.uint8([0, 0]), memory[::2])
    assert np.array_equal(memory[::2], a[:-1] + a[1:]) and (memory[1::2] == 1).all()
