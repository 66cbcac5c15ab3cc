"""The `Kernel`: a Python function, and the native code that stands in for it."""

import functools
import os
import weakref
from collections.abc import Callable
from dataclasses import replace
from types import FunctionType
from typing import TYPE_CHECKING, Any, overload

from .dispatch import Family
from .errors import TargetError
from .frontend import Definition, PythonLoops, Translation
from .ir.signature import Kind
from .ir.specs import Spec
from .lock import compiling
from .pipeline import Options
from .runtime.arguments import Leaves
from .runtime.chain import chained
from .runtime.devices import Where
from .runtime.untraced import untraced
from .target import Target, find_target

if TYPE_CHECKING:
    from .explain import Report
    from .export import Exported
    from .scheduling import Schedule

Kinds = tuple[Kind, ...]
_SIGNATURES = 256  # that a kernel keeps in memory; the oldest then goes

_kernels = weakref.WeakSet["Kernel"]()
_is_interpreted = os.environ.get("NARROWGAUGE_INTERPRET", "") not in ("", "0")


def set_interpreted(flag: bool) -> None:
    """Sets whether kernels run as plain Python, for a debugger. Their meaning is the same."""
    global _is_interpreted
    with compiling():
        _is_interpreted = bool(flag)
        for kernel in list(_kernels):
            kernel._link()


class Kernel:
    """Call it as you would the function. It is compiled on first use."""

    # Python calls whatever is in this slot, so a call reaches native code with no frame of ours.
    __slots__ = ("__call__", "__dict__", "__weakref__")
    __call__: Callable[..., Any]

    def __init__(self, definition: Definition, options: Options) -> None:
        if isinstance(definition, PythonLoops):
            functools.update_wrapper(self, definition.function)
            self.python_function = definition.function
        self._definition, self._options = definition, options
        self._signature = definition.signature
        self._families: dict[tuple[Kinds, str, int], Family] = {}  # by target and device too
        self._elsewhere: dict[Target, Kernel] = {} if options.follows else {options.target: self}
        self.__call__ = self._dispatch
        with compiling():
            _kernels.add(self)

    def __repr__(self) -> str:
        return f"<kernel {self._definition.name} on {self._options.target.name}>"

    def __reduce__(self) -> str | tuple[Any, ...]:
        from .pickling import reduce  # most programs never need it

        return reduce(self, lambda kernel: (kernel._definition, kernel._options))

    def __copy__(self, memo: object = None) -> "Kernel":
        """As with a function, a copy is the kernel itself."""
        return self

    __deepcopy__ = __copy__

    def on(self, target: str | Target) -> "Kernel":
        """The same kernel on another target."""
        found = find_target(target)
        if found not in self._elsewhere:
            options = replace(self._options, target=found, follows=False)
            self._elsewhere[found] = Kernel(self._definition, options)
        return self._elsewhere[found]

    def explain(self, /, *args: Any, **keywords: Any) -> "Report":
        """A report on the variant that this call would run. Arrays may be `spec`s."""
        from .explain import Report  # most programs never need it

        kinds, leaves = self._bind(args, keywords)
        with compiling():
            family = self._family(kinds, leaves.where)
            compiled = family.compile([*leaves.values, *family.globals], family.hopeful)
            annotated = self._translate(kinds, notes=True)
            return Report(compiled, annotated, family.options, self._definition, kinds)

    def schedule(self, /, *args: Any, **keywords: Any) -> "Schedule[Kernel]":
        """A `Schedule`, on which to rearrange this kernel's loops.

        Example arguments, or `spec`s, are needed only if the source does not show their ranks.
        """
        from .scheduling import Schedule  # most programs never need it

        kinds = self._bind(args, keywords)[0] if args or keywords else None
        return Schedule(self._definition, self._options, kinds, Kernel)

    def torch_op(self, name: str, /, *args: Any, **keywords: Any) -> Any:
        """Registers it as a torch custom operator, with a name such as "library::blur".

        Example arguments, or `spec`s, show which are tensors. Their sizes do not matter.
        """
        from .torch_ops import Operator  # which imports torch

        def translate(*args: Any, **keywords: Any) -> Translation:
            with compiling():
                return self._translate(self._bind(args, keywords)[0])

        return Operator(self, translate, self._signature.bind(*args, **keywords)).register(name)

    def export(
        self,
        path: str | os.PathLike[str],
        /,
        *specs: Any,
        processor: str | None = None,
        **keywords: Any,
    ) -> "Exported":
        """Writes `path.o` and `path.h`: a C function for all calls that fit the `spec`s.

        Unless a `processor` is named, the object runs on the oldest one of the kernel's target.
        """
        from .export import export  # most programs never need it

        return export(self._definition, self._options, path, processor, specs, keywords)

    def _bind(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[Kinds, Leaves]:
        parameters, leaves = self._signature.parameters, Leaves()
        if keywords or len(args) != len(parameters) or not self._is_plain:
            bound = self._signature.bind(*args, **keywords)
            bound.apply_defaults()
            args = tuple(bound.arguments.values())
        return tuple(map(leaves.add, parameters, args)), leaves

    @functools.cached_property
    def _is_plain(self) -> bool:
        """Whether each parameter takes one positional argument."""
        return all(p.kind <= p.POSITIONAL_OR_KEYWORD for p in self._signature.parameters.values())

    def _translate(self, kinds: Kinds, notes: bool = False) -> Translation:
        named = dict(zip(self._signature.parameters, kinds, strict=True))
        return self._definition.translate(named, self._options.target.word, notes)

    def _options_for(self, where: Where | None) -> Options:
        options = self._options
        if where is None or where.target.name == options.target.name:
            return options
        if not options.follows:
            raise TargetError(
                f"an array is on {where}, but the kernel is for {options.target.name!r}; "
                f"move the array, or use `.on({where.target.name!r})`"
            )
        return replace(options, target=where.target, follows=False)

    def _family(self, kinds: Kinds, where: Where | None) -> Family:
        options, ordinal = self._options_for(where), where.ordinal if where else 0
        key = kinds, options.target.name, ordinal
        family = self._families.get(key)
        if family is None or not family.is_current:
            with compiling():
                if (latest := self._families.get(key)) and latest is not family:
                    return latest  # another thread was first
                family = Family(self._translate(kinds), options, ordinal, self._link)
                self._families[key] = family
                if len(self._families) > _SIGNATURES:  # as when each call brings a new lambda
                    del self._families[next(iter(self._families))]
        return family

    @untraced
    def _dispatch(self, /, *args: Any, **keywords: Any) -> Any:
        """Takes the calls that no variant took as they came."""
        kinds, leaves = self._bind(args, keywords)
        if any(isinstance(leaf, Spec) for leaf in leaves.values):
            raise TypeError("a spec has no memory to run on; it is for `explain`")
        if self._is_interpreted:
            from .interpreter import interpret  # most programs never need it

            call, options = self._signature.bind(*args, **keywords), self._options_for(leaves.where)
            return interpret(self.python_function, call, leaves.where, options.target.word)
        return self._family(kinds, leaves.where).run(leaves)

    @property
    def _is_interpreted(self) -> bool:
        """Tensor expressions have no lines to stop on, and our own kernels are not the user's."""
        is_loops = isinstance(self._definition, PythonLoops)
        return _is_interpreted and is_loops and not str(self.__module__).startswith("narrowgauge.")

    def _link(self) -> None:
        """Chains the variants, so that a call needs no dispatch. The oldest come first."""
        call, families = self._dispatch, {} if self._is_interpreted else self._families
        for (kinds, *_), family in reversed(list(families.items())):
            if self._is_plain:
                call = chained(kinds, [*family.variants[family.hopeful].values()], call)
                if isinstance(call, FunctionType):  # it spreads tuples in Python
                    call = untraced(call)
        self.__call__ = call


@overload
def kernel(
    function: Callable[..., Any],
    *,
    target: str | Target | None = None,
    min_bits: int | None = None,
    strict: bool = False,
) -> Kernel: ...
@overload
def kernel(
    *, target: str | Target | None = None, min_bits: int | None = None, strict: bool = False
) -> Callable[[Callable[..., Any]], Kernel]: ...
def kernel(
    function: Callable[..., Any] | None = None,
    *,
    target: str | Target | None = None,
    min_bits: int | None = None,
    strict: bool = False,
) -> Any:
    """Makes a `Kernel` of a function. Use it as `@kernel`, `@kernel(...)` or `kernel(fn, ...)`.

    `min_bits` is the narrowest index width allowed; 64 makes all of them wide. `strict` keeps the
    source's order of float operations.
    """
    if function is None:
        return functools.partial(kernel, target=target, min_bits=min_bits, strict=strict)
    function = getattr(function, "python_function", function)
    if not isinstance(function, FunctionType):
        raise TypeError(
            f"a kernel is made from a Python function, not from a {type(function).__name__}"
        )
    return Kernel(PythonLoops(function), Options.of(target, min_bits, strict))
