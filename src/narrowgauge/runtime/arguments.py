"""Brings arguments into the few forms that the native entry takes, or says why it cannot."""

import sys
from collections.abc import Sequence
from itertools import compress
from typing import Any

import numpy as np

from ..errors import TargetError
from ..ir.dtypes import numpy_dtype, plain_array
from ..ir.signature import COMPLEX, Kind, Several, Static, complex_parts, geometry, scalar_kind
from ..ir.specs import Spec
from ..ir.types import BFLOAT16, BOOL, WEAK, Type
from ..tuples import own_class, stored
from . import native
from .devices import Where
from .devices.placed import Placed, as_placed

_DLPACK_CPU = (1, 3)  # ordinary and page-locked host memory


class Leaves:
    """The arrays and numbers among some arguments."""

    def __init__(self) -> None:
        self.values: list[Any] = []
        self._originals: dict[int, Any] = {}

    def add(self, name: str, value: Any) -> Kind:
        if isinstance(value, tuple):
            kinds = (self.add(f"{name}[{at}]", item) for at, item in enumerate(stored(value)))
            return Several(tuple(kinds), getattr(value, "_fields", ()), own_class(type(value)))
        if parts := complex_parts(value):
            return Several(tuple(self.add(name, part) for part in parts), COMPLEX)
        if value is None or isinstance(value, str | np.dtype) or callable(value):
            return Static(value)
        try:
            if (scalar := scalar_kind(value)) is not None:
                self.values.append(python_type(scalar)(value))
                return scalar
            array = value if isinstance(value, Spec) else as_array(value)
            kind, _ = geometry(array)
        except (TypeError, OverflowError, TargetError) as error:
            raise type(error)(f"argument `{name}`: {error}") from None
        self.values.append(array)
        self._originals[id(array)] = value
        return kind

    @property
    def where(self) -> Where | None:
        """The GPU that the arrays are on, if any is on one."""
        placed = [value for value in self.values if isinstance(value, Placed)]
        found = {str(array.where): array.where for array in placed if array.size}
        if len(found) > 1:
            raise TargetError(f"the arrays are on {' and '.join(found)}; move them to one device")
        return next(iter(found.values()), placed[0].where if placed else None)

    def count_writes(self, written: Sequence[bool]) -> None:
        for value in compress(self.values, written):
            count_write(self._originals[id(value)])

    def restored(self, result: Any) -> Any:
        """A kernel's result, with each whole argument in it as the caller gave it."""
        if isinstance(result, tuple):
            return tuple(map(self.restored, result))
        return self._originals.get(id(result), result)


def python_type(kind: Type) -> Any:
    if kind.is_int:
        return int
    return bool if kind == BOOL else float if kind == WEAK else numpy_dtype(kind).type


def as_array(value: Any) -> np.ndarray:
    """An ndarray on the same memory."""
    if isinstance(value, np.ndarray):
        if fields := value.dtype.names:
            raise TypeError(f"it is an array of records; pass its fields, as `x[{fields[0]!r}]`")
        return value if isinstance(value, Placed) else plain_array(value)
    if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
        _check_tensor(value, torch)
        native.accept_tensors(torch)
    if (jax := sys.modules.get("jax")) and isinstance(value, jax.Array):
        if isinstance(value, jax.core.Tracer):
            raise TypeError("a JAX tracer has no memory; call the kernel by `jax.pure_callback`")
        if value.is_deleted():
            raise TypeError("the JAX array was deleted or donated; pass the one that replaced it")
        if all(device.platform == "cpu" for device in value.devices()):
            return plain_array(np.asarray(value))  # read-only; unlike DLPack, it knows bfloat16
    if (placed := as_placed(value)) is not None:
        return placed
    if hasattr(value, "__dlpack__"):
        return _from_dlpack(value)
    try:
        memory = memoryview(value)
    except TypeError:
        raise TypeError(
            f"a {type(value).__name__} is not an array or a number; use `np.array(...)` or a tuple"
        ) from None
    return plain_array(np.asarray(memory))


def _check_tensor(tensor: Any, torch: Any) -> None:
    """Refuses one whose values are not just those in its memory."""
    for is_so, what, remedy in (
        (tensor.requires_grad, "requires grad, which a kernel does not record", "detach"),
        (tensor.is_neg(), "is negated only in name", "resolve_neg"),
        (tensor.layout != torch.strided, f"has the layout {tensor.layout}", "to_dense"),
    ):
        if is_so:
            raise TypeError(f"the tensor {what}; pass `.{remedy}()`")
    try:
        has_memory = tensor.untyped_storage().data_ptr() or not tensor.numel()
    except (NotImplementedError, RuntimeError):
        has_memory = False
    if not has_memory:
        raise TypeError(
            "the tensor has no memory of its own, as on `meta` or inside one of torch's "
            "transforms; pass a real one, or give `explain` an `ng.spec`"
        )


def check_writeable(name: str, array: np.ndarray) -> None:
    if not array.flags.writeable:
        raise ValueError(
            f"argument `{name}` is read-only, but the kernel writes to it; "
            "pass a copy, as from `np.array(...)`"
        )


def count_write(value: Any) -> None:
    """Tells autograd that a tensor is overwritten, so that it never takes it for what it saved."""
    if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
        torch.autograd.graph.increment_version(value)


def _from_dlpack(tensor: Any) -> np.ndarray:
    torch = sys.modules.get("torch")
    try:
        if tensor.__dlpack_device__()[0] not in _DLPACK_CPU:
            raise TargetError(
                "it is not in the memory of the CPU or of a GPU that we drive; move it there"
            )
        # NumPy's DLPack does not know bfloat16.
        if torch and getattr(tensor, "dtype", None) is torch.bfloat16:
            return np.from_dlpack(tensor.view(torch.int16)).view(numpy_dtype(BFLOAT16))
        return plain_array(np.from_dlpack(tensor))
    except (BufferError, RuntimeError, ValueError) as error:
        raise TypeError(str(error)) from None


def input_words(leaves: Sequence[Any], word: int) -> list[int]:
    """The values of a program's inputs, as far as guards can ask for them."""
    words: list[int] = []
    imaginary = 1 << 60  # specs are laid side by side, so that none overlap
    for leaf in leaves:
        if not isinstance(leaf, np.ndarray | Spec):
            words.append(leaf if type(leaf) is int else 0)
            continue
        kind, strides = geometry(leaf)
        if isinstance(leaf, Spec):
            reach = sum(abs(s) * n for s, n in zip(strides, leaf.shape, strict=True)) * kind.unit
            reach = (reach | 255) + 1  # and each is aligned
            address, imaginary = imaginary + reach, imaginary + 2 * reach
        else:
            address = leaf.ctypes.data
        if any(abs(size) >> word - 1 for size in (*leaf.shape, *strides)):
            raise TargetError(f"an array of shape {leaf.shape} is past this target's address space")
        words += [address, *leaf.shape, *strides]
    return [*words, native.threads()]
