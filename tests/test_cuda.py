"""What needs a real GPU: other libraries' arrays and streams, and sizes past 2^32."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from core_kernels import add, embedding, softmax, transpose
from machines import HAS_CUDA
from test_large import copy, count_true, gather, poke

import narrowgauge as ng

pytestmark = pytest.mark.skipif(not HAS_CUDA, reason="there is no NVIDIA GPU")


def zeros(*shape, dtype=torch.int8):
    return torch.zeros(shape, dtype=dtype, device="cuda")


def noise(*shape):
    return torch.randint(-60, 60, shape, dtype=torch.int8, device="cuda")


@pytest.fixture(autouse=True)
def give_memory_back():
    yield
    torch.cuda.empty_cache()


@pytest.mark.parametrize("dtype", [torch.int32, torch.float32, torch.bfloat16])
def test_a_kernel_runs_where_its_tensors_are(dtype):
    kernel = ng.kernel(add)
    for device in ("cuda", "cpu") * 2:  # the second time, by the native entry
        a, out = (
            torch.arange(100, device=device).to(dtype),
            torch.zeros(200, device=device).to(dtype),
        )
        kernel(a, a, out[::2])
        assert torch.equal(out[::2], a * 2) and not out[1::2].any()
    kernel(*[zeros(0)] * 3)
    with pytest.raises(TypeError, match=r"pass `.detach\(\)`"):
        kernel(*[zeros(3, dtype=torch.float32).requires_grad_()] * 3)


def test_work_is_ordered_on_the_current_stream():
    kernel, x, out = ng.kernel(add), zeros(1 << 20, dtype=torch.float32), zeros(1 << 20).float()
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        for step in range(1, 4):
            torch.cuda._sleep(100_000_000)
            x.fill_(step)
            kernel(x, x, out)
            assert step == 1 or not torch.cuda.current_stream().query()  # it did not wait
            assert out.min().item() == out.max().item() == 2 * step


def test_a_kernel_with_no_checks_joins_a_graph():
    kernel, x, out = ng.kernel(softmax), torch.rand(99, 999).cuda(), torch.zeros(99, 999).cuda()
    kernel(x, out)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        kernel(x, out)
    x.normal_()
    graph.replay()
    torch.testing.assert_close(out, x.softmax(1))


def test_cupy_and_our_own_arrays():
    cupy, kernel = pytest.importorskip("cupy"), ng.kernel(add)
    with cupy.cuda.Stream(non_blocking=True):
        x, out = cupy.arange(1000.0), cupy.zeros(1000)
        kernel(x[::-1], ng.to_device(np.arange(1000.0)), out)
        assert (out == 999).all()
    kernel(out, np.ones(1000), ours := ng.to_device(np.zeros(1000)))
    assert (torch.as_tensor(ours, device="cuda") == 1000).all() and (
        cupy.asarray(ours) == 1000
    ).all()


def test_threads_get_their_own_errors():
    kernel, table = ng.kernel(embedding), torch.rand(50, 40).cuda()

    def call(number):
        with torch.cuda.stream(torch.cuda.Stream()):
            ids, out = torch.full((3000,), number, device="cuda"), table.new_zeros(3000, 40)
            try:
                kernel(table, ids, out)
            except IndexError as error:
                return f"index {number} is" in str(error) and number >= 50
            return torch.equal(out[-1], table[number])

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(call, [n * 37 % 100 for n in range(400)]))


def test_too_much_memory_is_refused():
    def huge(n):
        scratch = np.zeros(n, np.int8)
        scratch[n // 2] = 1
        return scratch[n // 3]

    with pytest.raises(MemoryError):
        ng.kernel(huge, target="cuda")(1 << 45)
    assert ng.kernel(huge, target="cuda")(1 << 33) == 0


@pytest.mark.parametrize("shape", [(2, 2**30 + 1), (65536, 65536), (65537, 65537)])
def test_the_last_element_of_a_huge_matrix(shape):
    x = zeros(*shape)
    assert poke(x, shape[0] - 1, shape[1] - 1, 77) == x[-1, -1].item() == 77


@pytest.mark.parametrize("n", [2**30 + 1, 2**31 + 8, 2**32 - 128, 2**32 + 9])
def test_add_past_a_boundary_between_small_calls(n):
    kernel, a, b, out = ng.kernel(add), noise(n), noise(n), zeros(n)
    for first, stop in ((0, 100), (0, n), (1, n), (0, 100)):
        kernel(a[first:stop], b[first:stop], out[first:stop].zero_())
        assert torch.equal(out[first:stop], a[first:stop] + b[first:stop])
    a[-3:], b[-3:] = torch.tensor([0, 100, 101]), 100
    with pytest.raises(OverflowError, match="200"):
        kernel(a, b, out)


def test_a_product_of_loaded_int32s():
    flat, rows = noise(2**32 + 100), np.array([0, 40_000, 65_536] * 11, np.int32)
    gather(flat, rows, np.int32([65_536]), out := zeros(33))
    assert torch.equal(out, flat[rows.astype(np.int64) * 65_536 + np.arange(33)])


def test_a_small_view_with_large_strides():
    view = noise(2**32)[:: 2**21]
    copy(view, out := zeros(2048))
    assert torch.equal(out, view)
    cupy = pytest.importorskip("cupy")
    copy(cupy.asarray(view)[::-1], out)
    assert torch.equal(out, view.flip(0))


def test_counting_and_summing_past_2_to_the_31():
    assert count_true(zeros(3 * 2**30, dtype=torch.bool).fill_(True)) == 3_221_225_472
    ones = zeros(2**31, dtype=torch.float32).fill_(1)
    assert ng.kernel(lambda x: x.sum())(ones) == 2**31
    ones[-2000:] = 7  # and bytes pass 2^31 before elements do
    copy(ones[-(2**29) - 1000 :], ones[: 2**29 + 1000])
    assert ones[2**29 - 1001 : 2**29 + 1001].sum().item() == 2000 * 7 + 2


def test_transposing_past_2_to_the_32():
    x, out = noise(65_600, 65_601), zeros(65_601, 65_600)
    ng.kernel(transpose)(x, out)
    assert torch.equal(out, x.T)


def test_a_batch_axis_past_65535():
    @ng.kernel
    def batches(out):
        for b in range(out.shape[0]):
            for i in range(out.shape[1]):
                for j in range(out.shape[2]):
                    out[b, i, j] = b + i * j

    batches(out := zeros(65_600, 3, 5, dtype=torch.int32))
    assert torch.equal(out[:, 2, 4].cpu(), torch.arange(8, 65_608, dtype=torch.int32))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_cublas(dtype):
    def close(ours, theirs):
        torch.testing.assert_close(
            torch.as_tensor(ours, dtype=dtype, device="cuda"), theirs, **loose
        )

    loose, blas = {"rtol": 1e-4, "atol": 1e-4}, ng.blas
    a, b = torch.randn(2, 60, 90, dtype=dtype, device="cuda")
    for x, y in ((a[0], b[0]), (a[:, 3], b[:, 4]), (a[0, :1].expand(90), b[1])):
        close(blas.dot(x, y), x @ y)
        close(blas.nrm2(x), x.norm())
        close(blas.asum(x), x.abs().sum())
        assert blas.iamax(x) == x.abs().argmax()
        expected = (y + 2 * x) * 3
        close(blas.scal(3, blas.axpy(2, x, y)), expected)
    close(blas.gemv(a, b[0]), a @ b[0])
    close(blas.gemm(a[::2, ::3], b.T[:30]), a[::2, ::3] @ b.T[:30])
    expected = 2 * a[:, :60] @ b + 3 * b
    close(blas.gemm(a[:, :60], b, b, alpha=2, beta=3), expected)
    a[0, 50], a[0, 70] = torch.nan, torch.nan
    assert blas.iamax(a[0]) == 50 and blas.scal(0, a[0]).isnan().sum() == 2
    close(blas.gemm(b[:, :0], b[:0], a), 0 * b)


def test_cublas_past_2_to_the_31():
    x = zeros(2**31 + 8, dtype=torch.float32)
    x[0], x[-1] = 3, -4
    assert (ng.blas.nrm2(x), ng.blas.iamax(x), ng.blas.dot(x, x)) == (5, 2**31 + 7, 25)
    rows = x[: 2**31].view(2**16, 2**15)
    assert ng.blas.asum(rows.fill_(1).view(-1)) == 2**31
    assert (ng.blas.gemv(rows, rows[0]).numpy() == 2**15).all()
