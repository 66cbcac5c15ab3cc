"""One process under qemu, and the memory that it shares with this one."""

import fcntl
import mmap
import os
import signal
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import IO, NamedTuple

from ...codegen.linking import installed
from ...errors import InternalError
from ...target import Target
from .launcher import ANSWER, DONE, ORDER, REQUEST, RUN, system_of

PAGE = 1 << 16  # the largest that any guest has
MOST_BYTES = 1 << 36  # qemu keeps a record of each page, used or not
_FIXED, _LOWEST_ERROR = 0x10, -4095


class Block(NamedTuple):
    """Pages of the guest's, between two that it may not touch."""

    address: int  # there
    size: int
    offset: int  # in the file that both sides map


def emulator(target: Target) -> str:
    return installed("emulator", target.emulator, "qemu-user")


class Guest:
    def __init__(
        self, target: Target, process: subprocess.Popen[bytes], memory: int, log: IO[bytes]
    ) -> None:
        assert process.stdin and process.stdout
        self.target, self.system, self.memory = target, system_of(target), memory
        self._process, self._log = process, log
        self._orders, self._requests = process.stdin, process.stdout
        self.request()

    def _order(self, what: int, *words: int) -> None:
        with suppress(BrokenPipeError):  # the next read says why
            os.write(self._orders.fileno(), ORDER.pack(*words, *[0] * (6 - len(words)), what))

    def _receive(self, size: int) -> bytes:
        if len(data := self._requests.read(size)) == size:
            return data
        code = self._process.wait()
        self._log.seek(0)
        cause = signal.strsignal(-code) if code < 0 else f"exit status {code}"
        said = self._log.read().decode(errors="replace").strip()
        raise InternalError(f"{self.target.emulator} ended early ({cause}): {said}")

    def request(self) -> tuple[int, ...]:
        return REQUEST.unpack(self._receive(REQUEST.size))

    def _result(self) -> int:
        kind, result, *_ = self.request()
        assert kind == DONE
        return result

    def start(self, inputs: int, outcome: int) -> None:
        """Calls `run`. Its status comes as a request, after any others that it makes."""
        self._order(RUN, inputs, outcome)

    def answer(self, word: int) -> None:
        self._order(ANSWER, word)

    def read(self, address: int, size: int) -> bytes:
        """A few bytes from anywhere in its memory."""
        self._order(self.system.write, 1, address, size)
        data = self._receive(size)
        self._result()
        return data

    def _mmap(self, *args: int) -> int:
        self._order(self.system.mmap, *args)
        address = self._result() % (top := 1 << self.target.address_bits)
        if address - top >= _LOWEST_ERROR:
            raise MemoryError
        return address

    def allocate(self, size: int, shared: bool = True) -> Block:
        """Zeroed memory. Raises MemoryError if there is no room."""
        size = -(-max(size, 1) // PAGE) * PAGE
        if size + 2 * PAGE >= min(1 << self.target.address_bits, MOST_BYTES):
            raise MemoryError
        anonymous, usable = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, mmap.PROT_READ | mmap.PROT_WRITE
        address = self._mmap(0, size + 2 * PAGE, 0, anonymous, -1) + PAGE
        if not shared:
            self._mmap(address, size, usable, anonymous | _FIXED, -1)
            return Block(address, size, 0)
        offset = os.fstat(self.memory).st_size
        os.ftruncate(self.memory, offset + size)
        place = self.memory, offset // self.system.offset_unit
        self._mmap(address, size, usable, mmap.MAP_SHARED | _FIXED, *place)
        return Block(address, size, offset)

    def free(self, block: Block) -> None:
        self._order(self.system.munmap, block.address - PAGE, block.size + 2 * PAGE)
        self._result()


def _file(name: str) -> IO[bytes]:
    """A file in memory. Its number is never that of a standard stream, even of a closed one."""
    with open(os.memfd_create(name), "rb") as first:
        return open(fcntl.fcntl(first, fcntl.F_DUPFD_CLOEXEC, 3), "r+b", buffering=0)


@contextmanager
def started(target: Target, executable: bytes) -> Iterator[Guest]:
    """It is killed on the way out, so Ctrl-C ends a kernel at once."""
    with ExitStack() as stack:
        program, memory, log = map(stack.enter_context, map(_file, ("program", "memory", "log")))
        program.write(executable)
        process = subprocess.Popen(
            [emulator(target), f"/proc/self/fd/{program.fileno()}"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            pass_fds=(program.fileno(), memory.fileno()),
        )
        stack.enter_context(process)
        stack.callback(process.kill)
        yield Guest(target, process, memory.fileno(), log)
