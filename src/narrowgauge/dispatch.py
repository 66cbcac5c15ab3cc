"""Finds or compiles the variant that a launch needs."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from .codegen.machine import to_object
from .errors import InternalError
from .frontend import Translation
from .ir.printer import show_program
from .lock import compiling
from .pipeline import Compiled, Options, compile_variant
from .runtime import cache
from .runtime.arguments import Leaves, check_writeable, input_words
from .runtime.devices import Where
from .runtime.devices.placed import on_device
from .runtime.spans import check_spans
from .runtime.variants import MISSED, Variant, written_arguments
from .target import find_target


class Family:
    """The variants of a kernel for one signature, and on a GPU for the device of one `ordinal`.

    `changed` is called when they change.
    """

    def __init__(
        self, translation: Translation, options: Options, ordinal: int, changed: Callable[[], None]
    ) -> None:
        self.translation, self.options, self.changed = translation, options, changed
        self.where = Where(options.target, ordinal) if options.target.gpu else None
        self.globals: list[Any] = []
        if options.target.gpu:  # global arrays are copied there at each call, like arguments
            self.globals, self.translation = translation.captured, translation._replace(captured=[])
        is_foreign = options.target.gpu or options.target.emulator
        self.host = find_target("cpu") if is_foreign else options.target
        self.key = show_program(translation.program), translation.kinds, options, self.host
        self.written = written_arguments(translation)
        self.hopeful = True  # until the data lose a bet
        self.variants: dict[bool, dict[bytes, Variant]] = {True: {}, False: {}}

    @property
    def is_current(self) -> bool:
        return all(watch.is_current for watch in self.translation.watches)

    def compile(self, values: Sequence[Any], hopeful: bool, guarded: bool = True) -> Compiled:
        values = [*values, *self.translation.captured]
        check_spans(self.translation.names, values, self.options.target)
        words = input_words(values, self.options.target.word)
        return compile_variant(self.translation.program, words, self.options, hopeful, guarded)

    def run(self, leaves: Leaves) -> Any:
        leaves.count_writes(self.written)
        if not self.where:
            return leaves.restored(self._run(leaves.values, self.hopeful))
        with on_device([*leaves.values, *self.globals], self.written, self.where.device) as values:
            return leaves.restored(self._run(values, self.hopeful))

    def _run(self, values: Sequence[Any], hopeful: bool) -> Any:
        for variant in self._candidates(values, hopeful):
            if (result := variant.alone(*values)) is not MISSED:
                return result
        raise InternalError("no variant takes these arguments")

    def _candidates(self, values: Sequence[Any], hopeful: bool) -> Iterator[Variant]:
        """The variants in memory, then those on disk, and then new ones."""
        known = self.variants[hopeful]
        tried = list(known.values())
        yield from tried
        self._check_writeable(values)
        for guarded in (True, False):
            key = cache.key(self.key, hopeful, guarded)
            for data in cache.objects(key):
                if len(known) < self.options.target.variants or not guarded:
                    tried.append(self._loaded(data, hopeful))
                    yield tried[-1]
            while len(known) < self.options.target.variants or not guarded:
                with compiling():
                    # While this thread waited, another may have compiled what it needs.
                    if not (others := [v for v in known.values() if v not in tried]):
                        cache.store(
                            key, data := self._built(self.compile(values, hopeful, guarded))
                        )
                        tried.append(self._loaded(data, hopeful))
                tried += others
                yield from others or tried[-1:]
                if not others:
                    break

    def _built(self, compiled: Compiled) -> bytes:
        if self.options.target.emulator:
            from .runtime.emulated import build  # most programs never need it

            return build(compiled.code, self.translation.program, compiled.launch)
        if not self.where:
            return to_object(compiled.code, self.host)
        from .codegen.gpu import with_image

        image = self.where.device.image(compiled.code, self.options.target)
        return to_object(with_image(compiled.host, image, compiled.kernels), self.host, effort=1)

    def _check_writeable(self, values: Sequence[Any]) -> None:
        source = self.translation
        rows = zip(source.names, (*values, *source.captured), self.written, strict=True)
        for name, array, is_written in rows:
            if is_written:
                check_writeable(name, array)

    def _loaded(self, data: bytes, hopeful: bool) -> Variant:
        with compiling():
            if data not in self.variants[hopeful]:
                give_up = self._start_over if hopeful else _out_of_memory
                self.variants[hopeful][data] = self._variant(data, give_up)
                self.changed()
            return self.variants[hopeful][data]

    def _variant(self, data: bytes, give_up: Callable[..., Any]) -> Variant:
        if self.options.target.emulator:
            from .runtime.emulated import Emulated

            return Emulated(self.translation, data, give_up, self.options.target)
        return Variant(self.translation, data, give_up, self.where)

    def _start_over(self, *args: Any) -> Any:
        """Runs a call whose hopeful variant gave up. If it then succeeds, the bet was wrong."""
        leaves = Leaves()
        leaves.add("", args)
        result = leaves.restored(self._run(leaves.values, hopeful=False))
        with compiling():
            self.hopeful = False
            self.changed()
        return result


def _out_of_memory(*args: Any) -> None:
    raise MemoryError("cannot allocate a kernel's working memory")
