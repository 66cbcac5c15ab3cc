"""Operators on whole tensors, written as tensor expressions. `name` names the result's stage."""

from ..functions import add, divide, floordiv, floormod, maximum, minimum, multiply, power, subtract
from ..functions import if_then_else as where
from .layers import batch_matmul, dense, gelu, layer_norm, log_softmax, matmul, relu, softmax
from .quantised import dequantise, fixed_point, quantise, requantise
from .shapes import broadcast_to, cast, concatenate, expand_dims, pad, reshape, take, transpose
from .totals import all, any, argmax, argmin, max, mean, min, prod, sum
from .windows import avg_pool, conv2d, max_pool

__all__ = [
    "add", "all", "any", "argmax", "argmin", "avg_pool", "batch_matmul", "broadcast_to", "cast",
    "concatenate", "conv2d", "dense", "dequantise", "divide", "expand_dims", "fixed_point",
    "floordiv", "floormod", "gelu", "layer_norm", "log_softmax", "matmul", "max", "max_pool",
    "maximum", "mean", "min", "minimum", "multiply", "pad", "power", "prod", "quantise", "relu",
    "requantise", "reshape", "softmax", "subtract", "sum", "take", "transpose", "where",
]  # fmt: skip
