"""Keeps `torch.compile` out of our own Python, which it would trace as part of the user's model."""

import functools
import sys
from collections.abc import Callable
from typing import Any


def untraced(function: Callable[..., Any]) -> Callable[..., Any]:
    """For each way by which a kernel's call enters Python. torch's compiler is slow to import."""
    hidden: list[Callable[..., Any]] = []

    @functools.wraps(function)
    def call(*args: Any, **keywords: Any) -> Any:
        if "torch._dynamo" not in sys.modules:
            return function(*args, **keywords)
        if not hidden:
            hidden.append(sys.modules["torch"].compiler.disable(function))
        return hidden[0](*args, **keywords)

    return call
