"""Native code through which a variant's host part drives a GPU, with no Python in between.

It calls through a *record* of the device, whose functions are CUDA's or take what those take.
"""

from typing import NamedTuple

from ...codegen import abi
from ...codegen.text import Module
from ..words import Code, Value, Word, define


class Functions(NamedTuple):
    """The first words of a record, by a driver's names for them."""

    launch: str  # as cuLaunchKernel
    wait: str  # cuStreamSynchronize
    allocate: str  # cuMemAllocFromPoolAsync
    free: str  # cuMemFreeAsync
    fill: str  # cuMemsetD8Async
    get_current: str  # cuCtxGetCurrent
    set_current: str  # cuCtxSetCurrent


_LAUNCH, _WAIT, _ALLOCATE, _FREE, _FILL, _GET_CURRENT, _SET_CURRENT = range(7)
CONTEXT, POOL, BOARD, LOCK, ORDINAL = range(7, 12)
MEMORY = 12  # DLPack's number for the device's kind, or -1 if no tensor can be on it
DLPACK_CUDA, DLPACK_ROCM = 2, 10
_MUTEX = 13
WORDS = _MUTEX + 8
RUN = "ng_run_on_device"


def emit(module: Module) -> None:
    define(module, RUN, _run)
    define(module, abi.LAUNCH, _launch)
    define(module, abi.DEVICE_SCRATCH, _scratch)
    define(module, abi.DEVICE_FREE, _free)


def _driver(c: Code, outcome: Word, function: int, *args: Value) -> Word:
    return c.call(outcome[abi.DEVICE][function], *args, returns="i32")


def _refused(c: Code, outcome: Word, code: Word) -> Word:
    """The status for a driver's answer."""
    with c.when(code):
        outcome[abi.VALUES], outcome[abi.VALUES + 1] = code, 0
    return c.choose(code, abi.DRIVER_ERROR, 0)


def _run(c: Code, inputs: Word, outcome: Word, run: Word) -> Word:
    ours, callers = outcome[abi.DEVICE][CONTEXT], c.stack(1)
    callers[0] = 0  # HIP's answer has only 32 bits

    def ask(function: int, argument: Word) -> None:
        status = _refused(c, outcome, _driver(c, outcome, function, argument))
        c.give(status, when=status)

    ask(_GET_CURRENT, callers)
    with c.when(is_other := callers[0].is_not(ours)):
        ask(_SET_CURRENT, ours)
    status = c.call(run, inputs, outcome)
    with c.when(is_other):
        _driver(c, outcome, _SET_CURRENT, callers[0])
    return status


def _launch(
    c: Code, outcome: Word, number: Word, blocks: Word, threads: Word, record: Word, handed: Word
) -> Word:
    device, stream, parameters = outcome[abi.DEVICE], outcome[abi.STREAM], c.stack(1)
    board, mutex = device[BOARD], device + _MUTEX * 8
    record[0], record[1], parameters[0] = board, device[LOCK], record

    def launch() -> Word:
        kernel, geometry = outcome[abi.KERNELS][number], (blocks, 1, 1, threads, 1, 1, 0)
        return _driver(c, outcome, _LAUNCH, kernel, *geometry, stream, parameters, 0)

    with c.when(handed < 0):
        c.give(_refused(c, outcome, launch()))
    c.call("pthread_mutex_lock", mutex)  # a device has one board
    board[abi.STATUS] = board[abi.RETURNED] = 0
    code = c.variable(launch())
    with c.when(code.value.is_(0)):
        code.value = _driver(c, outcome, _WAIT, stream)
    status = board[abi.STATUS]
    with c.when(status | board[abi.RETURNED]):
        outcome[abi.RETURNED] = board[abi.RETURNED]
        c.call("memcpy", outcome + abi.VALUES * 8, board + abi.VALUES * 8, abi.VALUE_BYTES)
    c.call("memcpy", record, board + abi.HANDED * 8, handed * 8)
    with c.when(status):
        _driver(c, outcome, _FILL, device[LOCK], 0xFF, abi.LOCK_WORDS * 8, stream)
        _driver(c, outcome, _WAIT, stream)
    c.call("pthread_mutex_unlock", mutex)
    return c.choose(code.value, _refused(c, outcome, code.value), status)


def _scratch(c: Code, outcome: Word, kept: Word, size: Word, zeroed: Word) -> Word:
    """Device memory, in the stream's order. `kept` has the last block and its size, for reuse."""
    pool, stream = outcome[abi.DEVICE][POOL], outcome[abi.STREAM]
    with c.when((size > kept[1]) | kept[0].is_(0)):
        c.call(abi.DEVICE_FREE, outcome, kept[0])
        kept[1] = size
        with c.when(_driver(c, outcome, _ALLOCATE, kept, size + 16, pool, stream)):
            kept[0] = 0
            c.give(0)
    with c.when(zeroed):
        c.give(0, when=_driver(c, outcome, _FILL, kept[0], 0, size, stream))
    return kept[0]


def _free(c: Code, outcome: Word, address: Word) -> None:
    with c.when(address):
        _driver(c, outcome, _FREE, address, outcome[abi.STREAM])
