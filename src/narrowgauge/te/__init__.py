"""Tensor expressions under TVM's names: a second front end, for the same compiler."""

from . import functions, ops
from .functions import *  # noqa: F403
from .graph import kernel
from .nodes import Expr
from .reductions import argmax, argmin, comm_reducer, max, min, prod, sum
from .tensors import Tensor, compute, placeholder, reduce_axis, size_var, var

__all__ = [
    "Expr", "Tensor", "argmax", "argmin", "comm_reducer", "compute", "kernel", "max", "min",
    "ops", "placeholder", "prod", "reduce_axis", "size_var", "sum", "var",
]  # fmt: skip
__all__ += functions.__all__
