"""An int8 BERT encoder layer with its embedding lookup, as one kernel from the operator library.

The ids are int64, and the extents are a mix of int32 and int64, static and symbolic. They meet in
`fuse`, `split` and `bind` with no cast. The result is compared with NumPy's, bit for bit: products
are exact integers, and the softmax and the layer norms round from float64.

    python examples/bert_layer.py [TARGET]
"""

import math
import sys

import numpy as np

import narrowgauge as ng
from narrowgauge import te
from narrowgauge.te import ops

HIDDEN, HEADS, INNER, VOCABULARY, LONGEST = 768, 12, 3072, 30522, 512
DEPTH = HIDDEN // HEADS
# What one step of an integer stands for: in activations, in weights and in attention.
UNIT, WEIGHT, SHARE = 1 / 31, 1 / 1500, 1 / 255
LINEAR = dict.fromkeys(("query", "key", "value", "mix"), (HIDDEN, HIDDEN))
LINEAR |= {"up": (INNER, HIDDEN), "down": (HIDDEN, INNER)}


def random_parameters(rng):
    def int8(*shape):
        return rng.integers(-100, 101, shape, np.int8)

    parameters = {"words": int8(VOCABULARY, HIDDEN), "positions": int8(LONGEST, HIDDEN)}
    for name, shape in LINEAR.items():
        parameters[f"{name}_weight"] = int8(*shape)
        parameters[f"{name}_bias"] = rng.integers(-9999, 9999, shape[0], np.int32)
    for name in ("embedded", "attended", "encoded"):
        parameters[f"{name}_gain"], parameters[f"{name}_offset"] = rng.normal(
            [[1], [0]], 0.1, (2, HIDDEN)
        )
    # An int8 has so few values that GELU is a table. Negative subscripts count from its end.
    steps = np.arange(256).astype(np.int8)
    gelu = [step * (1 + math.erf(step * UNIT / math.sqrt(2))) / 2 for step in steps]
    return parameters | {"gelu": np.rint(gelu).astype(np.int8)}


def encoder(parameters):
    """The tensors of the ids, the parameters and the output."""
    batch, length = te.var("batch", "int32"), te.var("length", "int64")
    extents = {VOCABULARY: te.var("vocabulary", "int64"), HIDDEN: te.const(HIDDEN, "int32")}
    extents |= {LONGEST: te.var("longest", "int32"), INNER: te.var("inner", "int32")}
    ids = te.placeholder((batch, length), "int64", "ids")
    p = {
        name: te.placeholder([extents.get(size, size) for size in array.shape], array.dtype, name)
        for name, array in parameters.items()
    }

    def linear(x, name):
        sums = ops.dense(x, p[f"{name}_weight"], p[f"{name}_bias"], "int32", f"{name}_sums")
        return ops.requantise(sums, *ops.fixed_point(WEIGHT), name=name)

    def add_and_norm(x, y, name):
        real = ops.dequantise(x.astype("int16") + y, UNIT, dtype="float64")
        normal = ops.layer_norm(real, p[f"{name}_gain"], p[f"{name}_offset"], name=f"{name}_norm")
        return ops.quantise(normal, UNIT, name=name)

    def heads(x):
        return ops.transpose(ops.reshape(x, (batch, length, HEADS, DEPTH)), (0, 2, 1, 3))

    words = ops.take(p["words"], ids, axis=0, name="looked_up")
    positions = te.compute((length, HIDDEN), lambda t, d: p["positions"][t, d], "placed")
    x = add_and_norm(words, positions, "embedded")

    query, key, value = (heads(linear(x, name)) for name in ("query", "key", "value"))
    scores = ops.batch_matmul(query, key, out_dtype="int32", name="scores")
    logits = ops.dequantise(scores, UNIT * UNIT / math.sqrt(DEPTH), dtype="float64")
    shares = ops.quantise(ops.softmax(logits), SHARE, dtype="uint8", name="shares")
    blend = ops.requantise(ops.matmul(shares, value, out_dtype="int32"), *ops.fixed_point(SHARE))
    merged = ops.reshape(ops.transpose(blend, (0, 2, 1, 3)), (batch, length, HIDDEN), "merged")
    x = add_and_norm(x, linear(merged, "mix"), "attended")

    activated = ops.take(p["gelu"], linear(x, "up"), name="activated")
    return [ids, *p.values(), add_and_norm(x, linear(activated, "down"), "encoded")]


def scheduled(kernel):
    """Lays four stages over blocks and threads. The others keep the automatic schedule."""
    s = kernel.schedule()
    for stage in ("looked_up", "merged", "encoded"):
        block, thread = s.split(s.fuse(*s.loops(stage)), 256)
        s.bind(block, "blockIdx.x")
        s.bind(thread, "threadIdx.x")
    batch, head, row, column, _ = s.loops("scores")
    s.bind(s.fuse(batch, head), "blockIdx.y")
    s.bind(row, "blockIdx.x")
    s.bind(s.split(column, 32)[1], "threadIdx.x")
    return s.build()


def in_numpy(ids, p):
    def saturated(x, dtype=np.int8):
        return np.clip(x, np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)

    def product(a, b):
        return (a.astype(float) @ b.astype(float)).astype(np.int64)  # far below 2^53, so exact

    def rescaled(sums, scale):
        multiplier, shift = map(int, ops.fixed_point(scale))
        return saturated((sums * multiplier + 2 ** (shift - 1)) // 2**shift)

    def linear(x, name):
        return rescaled(product(x, p[f"{name}_weight"].T) + p[f"{name}_bias"], WEIGHT)

    def add_and_norm(x, y, name):
        real = (x.astype(float) + y) * UNIT
        normal = (real - real.mean(-1, keepdims=True)) / np.sqrt(real.var(-1, keepdims=True) + 1e-5)
        return saturated(np.rint((normal * p[f"{name}_gain"] + p[f"{name}_offset"]) / UNIT))

    def heads(x):
        return x.reshape(*ids.shape, HEADS, DEPTH).swapaxes(1, 2)

    x = add_and_norm(p["words"][ids], p["positions"][: ids.shape[1]], "embedded")
    query, key, value = (heads(linear(x, name)) for name in ("query", "key", "value"))
    powers = np.exp(product(query, key.mT) * (UNIT * UNIT / math.sqrt(DEPTH)))
    shares = saturated(np.rint(powers / powers.sum(-1, keepdims=True) / SHARE), np.uint8)
    merged = rescaled(product(shares, value), SHARE).swapaxes(1, 2).reshape(x.shape)
    x = add_and_norm(x, linear(merged, "mix"), "attended")
    return add_and_norm(x, linear(p["gelu"][linear(x, "up")], "down"), "encoded")


def main(target=None, shapes=((2, 128), (3, 37))):
    rng = np.random.default_rng(0)
    parameters = random_parameters(rng)
    automatic = te.kernel(encoder(parameters), target=target)
    kernels = {"automatic": automatic, "scheduled": scheduled(automatic)}
    for shape in shapes:
        ids = rng.integers(VOCABULARY, size=shape)
        expected = in_numpy(ids, parameters)
        for title, kernel in kernels.items():
            kernel(ids, **parameters, encoded=(encoded := np.zeros_like(expected)))
            assert np.array_equal(encoded, expected)
            print(f"{title}: {shape[0]} x {shape[1]} tokens equal NumPy's")

    specs = ng.spec((4096, LONGEST), "int64"), ng.spec((4096, LONGEST, HIDDEN), "int8")
    report = kernels["scheduled"].explain(specs[0], **parameters, encoded=specs[1])
    print(f"At 4,096 x {LONGEST} tokens, the widest index has {report.index_bits} bits.")


if __name__ == "__main__":
    main(*sys.argv[1:2])
