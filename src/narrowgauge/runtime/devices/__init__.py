"""GPUs: what the runtime asks of one, and which module drives it."""

import ctypes
import importlib
from collections.abc import Callable
from functools import cache
from typing import NamedTuple, Protocol, TypeGuard

from ...errors import TargetError
from ...target import Target


class Device(Protocol):
    record: "ctypes.Array[ctypes.c_int64]"  # for native code; see `launches`

    def image(self, code: str, target: Target) -> bytes:
        """What `load` takes, from the emitter's text. It is kept in the cache."""

    def load(self, image: bytes, count: int, owner: object) -> list[int]:
        """The handles of the kernels in an image. They last as long as `owner`."""

    def allocate(self, size: int, owner: object) -> int:
        """The address of memory that lasts as long as `owner`. It is a multiple of 256."""

    def clear(self, address: int, size: int, stream: int) -> None: ...

    def upload(self, address: int, host: int, size: int, stream: int) -> None:
        """Copies once the stream's earlier work is done, and returns when it has."""

    def download(self, host: int, address: int, size: int, stream: int) -> None: ...

    def wait(self, stream: int | None = None) -> None:
        """For one stream, or for all."""

    def error(self, code: int) -> Exception:
        """What to raise when a function of the record has answered with this code."""


class Borrower(Device, Protocol):
    """A device that may be able to work in the host's memory. Others lack these members."""

    borrows: bool

    def borrow(self, host: int, size: int, owner: object) -> int:
        """As `allocate`, for the host's bytes from a multiple of 256.

        What kernels have written there is seen after a `download` onto itself, which is free.
        """


def borrows(device: Device) -> TypeGuard[Borrower]:
    return getattr(device, "borrows", False)


class Where(NamedTuple):
    """One of a target's devices."""

    target: Target
    ordinal: int = 0

    def __str__(self) -> str:
        return f"{self.target.name}:{self.ordinal}"

    @property
    def device(self) -> Device:
        if not self.target.gpu:
            raise TargetError(f"target {self.target.name!r} has no memory of its own")
        return _opened(self.target.gpu.driver, self.ordinal)


# Drivers that are not modules of this package.
DRIVERS: dict[str, Callable[[int], Device]] = {}


@cache
def _opened(driver: str, ordinal: int) -> Device:
    return (DRIVERS.get(driver) or importlib.import_module(f"{__name__}.{driver}").Gpu)(ordinal)
