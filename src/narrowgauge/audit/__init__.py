"""Audits Triton kernels for integers that wrap, with no GPU and no large memory.

intercept, calls        catch a launch, and have Triton type it and write its TTIR
ttir, translate         read that into a `graph` of our expressions
proofs                  ask `arith` whether each integer fits where it matters
witness, findings       look for a case in which one does not, and name the operand to cast
"""

from typing import Any

from .calls import from_triton
from .intercept import intercepted, launches, stand_ins
from .report import Finding, Launch, Report, Witness
from .sizes import Limit, limit

__all__ = ["Finding", "Launch", "Limit", "Report", "Witness", "launches", "limit", "triton"]


def triton(kernel: Any, grid: Any, /, *args: Any, **kwargs: Any) -> list[Finding]:
    """The places where `kernel[grid](*args, **kwargs)` wraps, or may. It is safe if there is none.

    A tensor may be real, on torch's meta device, or an `ng.spec`.
    """
    if not isinstance(kernel, from_triton("runtime").KernelInterface):
        raise TypeError(f"{kernel!r} is not a Triton kernel; is it decorated with @triton.jit?")
    with intercepted() as report:
        kernel[grid](*stand_ins(args), **stand_ins(kwargs))
    return report.findings
