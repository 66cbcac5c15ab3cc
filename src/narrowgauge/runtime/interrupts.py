"""Lets Python's signal handlers run during a long kernel, and ends the kernel if one raises.

Kernels do not poll, so their loops pay nothing. While the main thread is in one, a timer on that
thread's own CPU time sends it a signal now and then, whose handler calls Python's. That is safe
because a kernel only computes: it holds no lock, and owns nothing but its scratch memory. For the
same reason it can be abandoned at any instruction, by a jump back to its *frame*.

A thread has a frame only while it is in a kernel's own code. Whatever else a kernel calls, such
as the allocator or the pool, puts the frame aside, and a tick that finds none does nothing.
"""

import ctypes
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from ..codegen.text import Module
from .words import Code, Word, define

STATE, TICK = "ng_interrupts", "ng_tick"
RUN = "ng_run"  # (inputs, outcome, a variant's `run`) -> status
IN_FRAME = "ng_in_frame"  # (function, three arguments) -> status
LISTEN = "ng_listen"  # () -> whether a handler has raised
INTERRUPTED = -9  # a status

SIGNAL = 23  # SIGURG: few programs use it, and with no handler it is ignored
# The words of the state. MAIN is the main thread, or 0 if the program has its own use for SIGNAL.
_KEY, _MAIN, _TIMER, _DEPTH, _ARMED, _DUE, CANCELLED, _WORDS = range(8)
BLOCKS, _FLOAT_MODE, _JUMP = range(3)  # of a frame. BLOCKS starts a list of its scratch memory
_FRAME_WORDS = _JUMP + 64

_TICK_NANOSECONDS = 10_000_000
_LISTEN_NANOSECONDS = 200_000_000  # seldom, as a busy Python thread keeps the GIL for 5 ms
_CLOCK_MONOTONIC, _SIGEV_THREAD_ID, _SIG_IGN, _SIG_UNBLOCK = 1, 4, 1, 1
_SA_RESTART, _SA_NODEFER = 0x10000000, 0x40000000
_SIGACTION_WORDS, _SIGACTION_FLAGS, _SIGSET_WORDS = 19, 17, 16


def install(libc: ctypes.CDLL, address: Callable[[str], int]) -> None:
    """Sets up the handler and the timer. `address` finds the runtime's symbols."""
    state = (ctypes.c_int64 * _WORDS).from_address(address(STATE))

    def make_timer(thread: Any, task: Any) -> None:
        """It stands still while its thread sleeps, so it breaks off no wait of the program's."""
        event, clock = (ctypes.c_int32 * 16)(0, 0, SIGNAL, _SIGEV_THREAD_ID, task), ctypes.c_int()
        state[_MAIN:] = [0] * (_WORDS - _MAIN)
        libc.pthread_getcpuclockid(ctypes.c_int64(thread), ctypes.byref(clock))
        if libc.timer_create(clock, event, ctypes.byref(state, 8 * _TIMER)) == 0:
            state[_MAIN] = thread

    action = (ctypes.c_int64 * _SIGACTION_WORDS)()
    libc.pthread_key_create(ctypes.byref(state, 8 * _KEY), None)
    libc.sigaction(SIGNAL, None, action)
    if action[0] <= _SIG_IGN:
        # A jump out of the handler restores no mask, so the signal must not be masked inside it.
        action[0], action[_SIGACTION_FLAGS] = address(TICK), _SA_RESTART | _SA_NODEFER
        libc.sigaction(SIGNAL, action, None)
        make_timer(threading.main_thread().ident, threading.main_thread().native_id)
        os.register_at_fork(after_in_child=lambda: make_timer(threading.get_ident(), os.getpid()))


def emit(module: Module) -> None:
    module.declarations[STATE] = f"@{STATE} = global [{_WORDS} x i64] zeroinitializer"
    define(module, IN_FRAME, _in_frame)
    module.declarations["_setjmp"] += " returns_twice"
    define(module, LISTEN, _listen)
    define(module, TICK, _tick)
    define(module, RUN, _run)


def _set_frame(c: Code, frame: Word | int) -> None:
    c.call("pthread_setspecific", c.address(STATE)[_KEY], frame)


@contextmanager
def undisturbed(c: Code) -> Iterator[Word]:
    """For code that must run to its end. Gives the thread's frame, or 0."""
    frame = c.call("pthread_getspecific", c.address(STATE)[_KEY])
    _set_frame(c, 0)
    yield frame
    _set_frame(c, frame)


def unmask(c: Code) -> None:
    """For a worker, which starts with the mask of whichever thread first needed it."""
    signals = c.stack(_SIGSET_WORDS)
    signals[0] = 1 << SIGNAL - 1
    c.call("pthread_sigmask", _SIG_UNBLOCK, signals, 0)


def _is_main(c: Code) -> Word:
    return c.call("pthread_self").is_(c.address(STATE)[_MAIN])


def _arm(c: Code) -> None:
    state, setting = c.address(STATE), c.stack(4)
    setting[0] = setting[1] = setting[2] = 0
    setting[3], state[_ARMED] = _TICK_NANOSECONDS, 1
    c.call("timer_settime", state[_TIMER], 0, setting, 0)


def _run(c: Code, inputs: Word, outcome: Word, function: Word) -> Word:
    """The timer is left running afterwards, so that most launches make no system call."""
    state = c.address(STATE)
    with c.when(_is_main(c).is_(0)):
        c.give(c.call(function, inputs, outcome))
    state[_DEPTH] += 1  # a Python handler may itself call a kernel
    with c.when(state.watch(_ARMED).is_(0)):
        _arm(c)
    status = c.call(IN_FRAME, function, inputs, outcome, 0)
    state[_DEPTH] -= 1
    return status


def _in_frame(c: Code, function: Word, first: Word, second: Word, third: Word) -> Word:
    frame = c.stack(_FRAME_WORDS)
    frame[BLOCKS] = 0
    c.call("fegetmode", frame + _FLOAT_MODE * 8)
    with c.when(c.call("_setjmp", frame + _JUMP * 8, returns="i32")):
        c.call("fesetmode", frame + _FLOAT_MODE * 8)  # a handler starts with the default one
        with c.repeat(lambda: frame[BLOCKS]):
            block = frame[BLOCKS]
            frame[BLOCKS] = block[0]
            c.call("free", block)
        c.give(INTERRUPTED)
    _set_frame(c, frame)
    status = c.call(function, first, second, third)
    _set_frame(c, 0)
    return status


def _tick(c: Code) -> None:
    """The signal's handler. A worker gets the signal only when its job has been cancelled."""
    state = c.address(STATE)
    with c.when(is_main := _is_main(c)):
        state[_ARMED] = 0
        c.give(0, when=state[_DEPTH].is_(0))
        _arm(c)
    with undisturbed(c) as frame, c.when(frame):
        with c.when(c.choose(is_main, c.call(LISTEN), state.watch(CANCELLED))):
            c.call("_longjmp", frame + _JUMP * 8, 1)


def _listen(c: Code) -> Word:
    """On the main thread, runs the handlers of the signals that have come, if it is time to."""
    state, clock = c.address(STATE), c.stack(2)
    c.call("clock_gettime", _CLOCK_MONOTONIC, clock)
    now = clock[0] * 10**9 + clock[1]
    c.give(0, when=_is_main(c).is_(0) | (now < state[_DUE]))
    state[_DUE] = now + _LISTEN_NANOSECONDS
    lock = c.call("PyGILState_Ensure", returns="i32")
    raised = c.call("PyErr_CheckSignals", returns="i32")
    c.call("PyGILState_Release", lock)
    return raised
