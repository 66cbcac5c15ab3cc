"""Code for a GPU: the host's part, and then the kernels that it launches."""

import importlib
from collections.abc import Sequence

from ...ir.stmt import Program
from ...target import Target
from .host import DeviceKernel, emit_host, with_image

__all__ = ["emit_host", "emit_kernels", "with_image"]


def emit_kernels(
    kernels: Sequence[DeviceKernel], program: Program, target: Target, strict: bool
) -> str:
    """The device's code, from the module of this package that the target names."""
    assert target.gpu
    emitter = importlib.import_module(f"{__name__}.{target.gpu.emitter}")
    return emitter.emit_kernels(kernels, program, target, strict)
