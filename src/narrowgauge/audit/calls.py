"""Has Triton type a launch's arguments and write its TTIR, with no GPU."""

import os
from collections.abc import Iterator
from functools import cache
from types import ModuleType
from typing import Any, NamedTuple
from unittest.mock import patch
from weakref import WeakKeyDictionary

from ..errors import needs
from .tensors import Tensor, describe

# Triton's overflow tests are not part of the kernel, and it warns if fusion is left unsaid.
_OPTIONS = {"sanitize_overflow": False, "debug": False, "enable_fp_fusion": True}
_compiled: WeakKeyDictionary[Any, dict[str, str]] = WeakKeyDictionary()


def from_triton(module: str = "") -> ModuleType:
    needs("triton", "audit")
    return needs(f"triton.{module}".rstrip("."), "audit")


@cache
def backend() -> Any:
    """For an H100. Integers have the same types on every GPU."""
    target = from_triton("backends.compiler").GPUTarget("cuda", 90, 32)
    return from_triton("compiler").make_backend(target)


class Call(NamedTuple):
    """A kernel and its arguments, typed and specialised as a real launch would have them."""

    kernel: Any
    named: dict[str, Any]
    specialisation: list[tuple[Any, Any]]
    options: dict[str, Any]

    @staticmethod
    def of(kernel: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> "Call":
        binder = from_triton("runtime.jit").create_function_from_signature
        bind = binder(kernel.signature, kernel.params, backend())
        bind.__qualname__ = kernel.__name__  # for the message, if an argument is missing
        return Call(kernel, *bind(*args, **kwargs))

    def arguments(self) -> Iterator[tuple[str, str, Tensor | int | None]]:
        """The name, type and value of each parameter that the TTIR has."""

        def flat(
            name: str, type: Any, value: Any
        ) -> Iterator[tuple[str, str, Tensor | int | None]]:
            if isinstance(type, tuple):
                for at, pair in enumerate(zip(type, value, strict=True)):
                    yield from flat(f"{name}[{at}]", *pair)
            elif type.startswith("tensordesc"):
                yield name, type, describe(name, value)
                yield from ((name, "", int(n)) for n in (*value.shape, *value.strides))
            elif type.startswith("*"):
                yield name, type, describe(name, value)
            elif type != "constexpr":
                yield name, type, int(value) if type[0] in "iu" else None

        for (name, value), (type, _) in zip(self.named.items(), self.specialisation, strict=True):
            yield from flat(name, type, value)

    def ttir(self) -> str:
        options = self.options | _OPTIONS
        parsed, signature, constants, _ = self.kernel._pack_args(
            backend(), options, self.named, self.specialisation, options
        )
        source = from_triton("compiler").ASTSource(self.kernel, signature, constants)
        known = _compiled.setdefault(self.kernel, {})
        key = f"{source.hash()} {signature} {parsed.num_warps}"
        if key not in known:
            known[key] = write_ttir(source, parsed)
        return known[key]


def write_ttir(source: Any, options: Any) -> str:
    """As Triton's front end leaves it. Its passes would fold constants that have wrapped."""
    ir, cuda = from_triton("_C.libtriton").ir, backend()
    context = ir.context()
    ir.load_dialects(context)
    cuda.load_dialects(context)
    emitters = cuda.get_codegen_implementation(options)
    true = ir.builder(context).get_bool_attr(True)
    semantic = from_triton("language.semantic").TritonSemantic
    unmarked = semantic.scalar_constant

    def marked(self: Any, value: Any, dtype: Any) -> Any:
        """TTIR's integers have no sign, and would show a uint32 of 2^32 - 1 as -1."""
        constant = unmarked(self, value, dtype)
        if dtype.is_int_unsigned():
            constant.handle.set_attr("unsigned", true)
        return constant

    with (
        patch.dict(os.environ, TRITON_DISABLE_LINE_INFO="0"),
        patch.object(semantic, "scalar_constant", marked),
    ):
        module = source.make_ir(cuda.target, options, emitters, cuda.get_module_map(), context)
    # MLIR prints a module that does not verify in its generic form, and this name is not allowed.
    module.set_attr("generic", true)
    return module.str()
