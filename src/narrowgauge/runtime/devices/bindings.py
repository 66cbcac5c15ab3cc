"""What CUDA and HIP have in common: functions that differ only in name, and bindings that give
each one's code and then its answers."""

import ctypes
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from ...codegen import abi
from ...errors import TargetError, needs
from . import launches

POOL_BYTES = 1 << 28  # of scratch memory that is kept between calls
_OUT_OF_MEMORY, _NO_DEVICE, _INVALID_DEVICE = 2, 100, 101


class Driver(NamedTuple):
    title: str
    module: str
    extra: str
    remedy: str  # if the bindings do not find their library
    codes: str  # the enumeration
    native: launches.Functions
    load: str
    find_kernel: str
    unload: str
    allocate: str
    free: str
    copy: str
    wait_for_all: str

    @property
    def bindings(self) -> Any:
        return needs(self.module, self.extra)

    def __call__(self, name: str, *args: Any) -> Any:
        """Calls a function, and gives its answer if it has one."""
        try:
            code, *answers = getattr(self.bindings, name)(*args)
        except RuntimeError as error:
            raise TargetError(f"{self.title} cannot be loaded ({error}); {self.remedy}") from None
        if code:
            raise self.error(int(code))
        return answers[0] if answers else None

    def error(self, code: int) -> Exception:
        if code == _OUT_OF_MEMORY:
            return TargetError("the GPU has too little free memory")
        if code in (_NO_DEVICE, _INVALID_DEVICE):
            return TargetError(f"{self.title} finds no such GPU")
        return TargetError(f"{self.title} answered {getattr(self.bindings, self.codes)(code).name}")


class BoundGpu:
    """A device. `context` is what the driver takes to make it the current one."""

    def __init__(self, driver: Driver, context: Any) -> None:
        self.driver, self.context, self.error = driver, context, driver.error

    def make_record(
        self, functions: Iterable[Any], pool: Any, board: Any, ordinal: int, memory: int
    ) -> None:
        lock = self.ask(self.driver.allocate, abi.LOCK_WORDS * 8)
        self.ask(self.driver.native.fill, lock, 0xFF, abi.LOCK_WORDS * 8, 0)
        self.wait(0)
        words = (*functions, self.context, pool, board, lock, ordinal, memory)
        self.record = (ctypes.c_int64 * launches.WORDS)(*map(int, words))

    @contextmanager
    def current(self) -> Iterator[None]:
        """Makes this the thread's device, for a while."""
        callers = self.driver(self.driver.native.get_current)
        self.driver(self.driver.native.set_current, self.context)
        try:
            yield
        finally:
            self.driver(self.driver.native.set_current, callers)

    def ask(self, name: str, *args: Any) -> Any:
        with self.current():
            return self.driver(name, *args)

    def load(self, image: bytes, count: int, owner: object) -> list[int]:
        module = self.ask(self.driver.load, image)
        weakref.finalize(owner, self._unload, module, image).atexit = False
        names = (b"kernel%d" % number for number in range(count))
        return [int(self.ask(self.driver.find_kernel, module, name)) for name in names]

    def _unload(self, module: Any, image: bytes) -> None:
        """The image has been kept until now, as HIP may not have copied it."""
        self.wait()
        self.ask(self.driver.unload, module)

    def allocate(self, size: int, owner: object) -> int:
        address = self.ask(self.driver.allocate, max(size, 1))
        weakref.finalize(owner, self.ask, self.driver.free, address).atexit = False
        return int(address)

    def clear(self, address: int, size: int, stream: int) -> None:
        self.ask(self.driver.native.fill, address, 0, size, stream)

    def upload(self, destination: int, source: int, size: int, stream: int) -> None:
        if size:
            self.ask(self.driver.copy, destination, source, size, *self.direction, stream)
            self.wait(stream)

    download = upload  # the driver knows each address's memory
    direction: tuple[Any, ...] = ()  # what a copy takes to say so

    def wait(self, stream: int | None = None) -> None:
        if stream is None:
            self.ask(self.driver.wait_for_all)
        else:
            self.ask(self.driver.native.wait, stream)
