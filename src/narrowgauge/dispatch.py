"""Finds or compiles the variant that a launch needs."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from .codegen.machine import to_object
from .errors import InternalError
from .frontend import Translation
from .ir.printer import show_program
from .pipeline import Compiled, Options, compile_variant, compiling
from .runtime import cache
from .runtime.arguments import flatten, input_words
from .runtime.variants import MISSED, Variant, written_arguments

MAX_VARIANTS = 24  # for one signature; further launches share one with no guard


class Family:
    """The variants of a kernel for one signature."""

    def __init__(
        self, translation: Translation, options: Options, changed: Callable[[], None]
    ) -> None:
        self.translation, self.options, self.changed = translation, options, changed
        self.key = show_program(translation.program), translation.kinds, options
        self.written = written_arguments(translation)
        self.hopeful = True  # until the data lose a bet
        self.variants: dict[bool, list[Variant]] = {True: [], False: []}
        self.loaded: set[tuple[bool, bytes]] = set()

    @property
    def is_current(self) -> bool:
        return all(watch.is_current for watch in self.translation.watches)

    def compile(self, leaves: Sequence[Any], hopeful: bool, guarded: bool = True) -> Compiled:
        words = input_words([*leaves, *self.translation.captured], self.options.target.word)
        return compile_variant(self.translation.program, words, self.options, hopeful, guarded)

    def run(self, leaves: Sequence[Any], hopeful: bool) -> Any:
        for variant in self.candidates(leaves, hopeful):
            if (result := variant.alone(*leaves)) is not MISSED:
                return result
        raise InternalError("no variant takes these arguments")

    def candidates(self, leaves: Sequence[Any], hopeful: bool) -> Iterator[Variant]:
        """The variants in memory, then those on disk, and then new ones."""
        known = self.variants[hopeful]
        yield from known
        everything = (*leaves, *self.translation.captured)
        for name, leaf, is_written in zip(
            self.translation.names, everything, self.written, strict=True
        ):
            if is_written and not leaf.flags.writeable:
                raise ValueError(f"argument `{name}` is read-only, but the kernel writes to it")
        for guarded in (True, False) if len(known) < MAX_VARIANTS else (False,):
            key = cache.key(self.key, hopeful, guarded)
            for data in cache.objects(key):
                if (hopeful, data) not in self.loaded and (
                    len(known) < MAX_VARIANTS or not guarded
                ):
                    yield self.add(data, hopeful)
            with compiling():
                data = to_object(self.compile(leaves, hopeful, guarded).code, self.options.target)
                cache.store(key, data)
            yield self.add(data, hopeful)

    def add(self, data: bytes, hopeful: bool) -> Variant:
        with compiling():
            variant = Variant(
                self.translation, data, self.start_over if hopeful else _out_of_memory
            )
            self.loaded.add((hopeful, data))
            self.variants[hopeful].append(variant)
            self.changed()
        return variant

    def start_over(self, *args: Any) -> Any:
        """Runs a call whose hopeful variant gave up. If the data were the cause, it stops hoping."""
        leaves: list[Any] = []
        flatten("", args, leaves)
        result = self.run(leaves, hopeful=False)
        self.hopeful = False
        self.changed()
        return result


def _out_of_memory(*args: Any) -> None:
    raise MemoryError("cannot allocate a kernel's working memory")
