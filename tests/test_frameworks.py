"""Kernels as torch operators, and on JAX's arrays. The manual's page has them on Dask."""

import itertools
from typing import NamedTuple

import numpy as np
import pytest
import torch

import narrowgauge as ng
from narrowgauge import te

_serial = itertools.count()
VECTOR = ng.spec(4, "float32")


def operator(function, *examples):
    kernel = function if isinstance(function, ng.Kernel) else ng.kernel(function)
    return kernel.torch_op(f"tests::op{next(_serial)}", *examples)


def compiled(function, graphs=None, **options):
    """With `fullgraph`, a break is an error. The backend traces as Inductor's does."""

    def backend(graph, inputs):
        (graphs if graphs is not None else []).append(graph)
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    return torch.compile(function, fullgraph=True, backend=backend, **options)


def shifted(x, out, by=1, bias=None):
    for i in range(len(out)):
        out[i] = x[(i + by) % len(x)] + (0 if bias is None else bias[i])


def pairs(x, width):
    out = np.empty((len(x) // width, width - 1), x.dtype)
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            out[i, j] = x[i * width + j + 1] - x[i * width + j]
    return out.T, len(x) * 2**32


def positives(x):
    out, count = np.empty_like(x), 0
    for value in x:
        if value > 0:
            out[count] = value
            count += 1
    return out[:count]


def test_an_operator_that_writes_keeps_its_place_in_the_graph():
    shift = operator(shifted, VECTOR, VECTOR)

    def model(x, by):
        out = torch.zeros_like(x)
        before = out + 1
        shift(x * 2, out, by, bias=x)
        return before + out

    run = compiled(model, graphs := [], dynamic=True)
    for n, by in (5, 2), (9, 3):
        x = torch.arange(float(n))
        assert torch.equal(run(x, by), 1 + x + 2 * x.roll(-by))
    assert len(graphs) == 1
    torch.library.opcheck(shift, (torch.arange(3), torch.zeros(3, dtype=torch.int8)))


@pytest.mark.parametrize("dtype", [torch.int16, torch.bfloat16])
def test_results_have_symbolic_shapes(dtype):
    differences = operator(pairs, VECTOR, 2)

    def model(x):
        steps, size = differences(x, 3)
        return steps.reshape(-1), size + 1

    run = compiled(model, graphs := [], dynamic=True)
    for n in 7, 12:
        x = (torch.arange(n) ** 2).to(dtype)
        steps, size = run(x)
        assert torch.equal(steps, x[: n // 3 * 3].view(-1, 3).diff().T.reshape(-1))
        assert size.item() == n * 2**32 + 1
    assert len(graphs) == 1
    torch.library.opcheck(differences, (x, 4))


@pytest.mark.slow
def test_the_default_backend():
    shift, differences = operator(shifted, VECTOR, VECTOR), operator(pairs, VECTOR, 2)

    def model(x):
        shift(x * 2, out := torch.empty_like(x))
        return differences(out + 1, 3)[0] * 2

    x = torch.arange(7.0) ** 2
    assert torch.equal(torch.compile(model, fullgraph=True, dynamic=True)(x), model(x))


def test_a_shape_that_the_data_decide():
    select = operator(positives, VECTOR)
    assert compiled(lambda x: select(x) * 2)(torch.tensor([1.0, -1, 3])).tolist() == [2, 6]


def test_a_tensor_expression_and_a_named_tuple():
    class Both(NamedTuple):
        source: object
        target: object

    a = te.placeholder((te.var("n"),), name="a")
    double = operator(te.kernel([a, a * 2]), VECTOR, VECTOR)
    copy = operator(lambda both: shifted(both.source, both.target, 0), Both(VECTOR, VECTOR))

    def model(x):
        double(x, y := torch.empty_like(x))
        copy([y, x])

    compiled(model)(x := torch.arange(3.0))
    assert x.tolist() == [0, 2, 4]


def test_gradients_can_be_registered():
    square = operator(lambda x: x * x, VECTOR)
    square.register_autograd(
        lambda context, gradient: 2 * context.saved_tensors[0] * gradient,
        setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
    )
    compiled(lambda x: square(x).sum())(x := torch.arange(3.0, requires_grad=True)).backward()
    assert x.grad.tolist() == [0, 2, 4]


def test_errors_pass_through():
    pick = operator(lambda x, i: x[i], VECTOR, 0)
    with pytest.raises(IndexError, match="index 4294967296 is out of bounds"):
        compiled(lambda x: pick(x, 2**32) + 1)(torch.zeros(3))


def test_a_plain_kernel_only_breaks_the_graph():
    new, warm = ng.kernel(shifted), ng.kernel(lambda x: (x, x[1:], x * 2))
    warm(torch.ones(3))

    def model(x):
        for _ in range(2):
            new(x * 2, out := torch.empty_like(x), 1, None)
        same, rest, twice = warm(out + 1)
        return same + float(rest[0]) + torch.from_numpy(twice)

    assert torch.compile(model, backend="eager")(torch.arange(3.0)).tolist() == [14, 20, 8]


STATE = np.zeros(1)


@pytest.mark.parametrize(
    ("function", "examples", "message"),
    [
        (lambda x: x[1:], [VECTOR], "results must be new"),
        (lambda x: STATE.fill(x[0]), [VECTOR], "cannot write to the global `STATE`"),
        (lambda x, f: f(x[0]), [VECTOR, abs], "cannot pass the argument `f`"),
        (lambda x: x[0] * 1j, [VECTOR], "complex"),
    ],
)
def test_what_torch_cannot_take(function, examples, message):
    with pytest.raises(TypeError, match=message):
        operator(function, *examples)


def test_a_write_that_torch_was_not_told_of_is_refused():
    clear = operator(lambda x, out=None: None if out is None else out.fill(0), VECTOR)
    with pytest.raises(TypeError, match="register another operator"):
        clear(x := torch.ones(2), x)
    assert x.tolist() == [1, 1]
    with pytest.raises(ValueError, match="library::name"):
        ng.kernel(positives).torch_op("positives", VECTOR)


class Exporter:
    """An array of some other library, which has only DLPack."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def test_any_dlpack_array():
    kernel, x, out = ng.kernel(shifted), np.arange(6)[::2], np.zeros(3)
    x.flags.writeable = False
    kernel(Exporter(x), Exporter(out))
    assert out.tolist() == [2, 4, 0]
    with pytest.raises(ValueError, match="`out` is read-only"):
        kernel(out, Exporter(x))


def test_jax(python):
    """In a process of its own, as JAX's threads would not survive other tests' forks."""
    said = python(
        """
        import jax, jax.numpy as jnp, numpy as np, narrowgauge as ng

        @ng.kernel
        def copy(x, out):
            for i in range(len(x)):
                out[i] = x[i]

        for dtype in "bool", "int8", "uint32", "float16", "bfloat16", "float32":
            for _ in range(2):  # the second call is native from the start
                copy(jnp.asarray(np.ones(3), dtype), out := np.zeros(3, np.float32))
                assert out.tolist() == [1, 1, 1], dtype
        x, gone = jnp.zeros(3), jnp.ones(3)
        gone.delete()
        copy(out, out.copy())
        for call in lambda: copy(out, x), lambda: jax.jit(copy)(x, x), lambda: copy(gone, out):
            try:
                call()
            except (TypeError, ValueError) as error:
                print(error)
        print(x.sum())
        """,
        JAX_PLATFORMS="cpu",
    )
    text = " ".join(said)
    assert all(part in text for part in ("`out` is read-only", "pure_callback", "deleted"))
    assert said[-1] == "0.0"
