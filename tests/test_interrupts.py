"""Ctrl-C and other signals during a long kernel.

The kernels here would run for years, so that a test ends only if it interrupts them.
"""

import ctypes
import faulthandler
import os
import signal
import sys
import threading
import time
import weakref
from contextlib import contextmanager

import numpy as np
import pytest

import narrowgauge as ng
from narrowgauge import pipeline

pytestmark = pytest.mark.usefixtures("two_threads")
FOR_EVER = 1 << 60


def flat(x, n):
    total = 0.0
    for i in range(n):
        total += x[i & 1]
    return total


def in_sequence(x, n):
    h = 1
    for _ in range(n):
        h = (h * h + 12345) & 0xFFFFFF
    return h


def waiting(x, n):
    while x[0] < n:
        x[1] = np.sin(x[1]) + 1


def with_an_obscure_count(x, n):
    h = 1
    for _ in range(int(n**0.99)):
        h = (h * h + 12345) & 0xFFFFFF
    return h


def last_chunk_is_long(x, n):
    out = np.zeros(1 << 16)
    for i in range(len(out)):
        h = 1
        for _ in range(n if i == len(out) - 1 else 200):
            h = (h * h + i) & 0xFFFFFF
        out[i] = h
    return out[-1]


def many_short_launches(x, n):
    grid = np.zeros(1 << 17)
    for _ in range(n):
        for i in range(len(grid)):
            grid[i] = grid[i] * 0.5 + x[0]
    return grid[-1]


def makes_arrays(x, n):
    step = 0
    while step < n:
        out, step = np.ones(step % 5 + 1), step + 1
        if x[0] > 5:
            return out
    return x


@contextmanager
def handling(number, handler):
    before = signal.signal(number, handler)
    yield
    signal.signal(number, before)


@pytest.fixture(autouse=True)
def as_in_a_terminal():
    with handling(signal.SIGINT, signal.default_int_handler):  # a background job ignores it
        faulthandler.dump_traceback_later(120, exit=True, file=sys.__stderr__)
        yield
        faulthandler.cancel_dump_traceback_later()


def signalled(kernel, *args, number=signal.SIGINT):
    """Calls a kernel, and signals the process once that has left Python."""

    def send():
        main = threading.main_thread().ident
        while sys._current_frames()[main].f_code.co_name not in ("signalled", "_run"):
            time.sleep(0.01)
        time.sleep(0.02)
        os.kill(os.getpid(), number)

    threading.Timer(0.01, send).start()
    return kernel(*args)


def interrupt(kernel, *args):
    with pytest.raises(KeyboardInterrupt):
        signalled(kernel, *args)


@pytest.mark.parametrize(
    "function",
    [
        flat,
        in_sequence,
        waiting,
        with_an_obscure_count,
        last_chunk_is_long,
        many_short_launches,
        makes_arrays,
    ],
)
def test_ctrl_c_ends_a_kernel_which_then_works_as_before(function):
    kernel = ng.kernel(function)
    interrupt(kernel, np.ones(2), FOR_EVER)
    assert kernel(np.ones(2), 1) == pytest.approx(function(np.ones(2), 1))
    assert ng.kernel(lambda x: x.sum())(np.ones(1 << 20, np.int8)) == 1 << 20


def test_an_interrupt_loses_no_scratch_memory():
    def mapped():
        with open("/proc/self/statm") as numbers:
            return int(numbers.read().split()[0]) * os.sysconf("SC_PAGE_SIZE")

    @ng.kernel
    def hoard(x, size, n):
        shared = np.zeros(size)
        shared[int(x[0])] = 1
        for i in ng.prange(len(x)):
            own = np.zeros(size)
            for step in range(n):
                own[step & 7] = own[step & 3] * 0.5 + shared[step & 1]
            x[i] = own[0] * 0

    args = np.zeros(4), 1 << 27, FOR_EVER
    interrupt(hoard, *args)
    before = mapped()
    for _ in range(2):
        interrupt(hoard, *args)
    assert mapped() - before < 1 << 29


def test_a_handler_that_does_not_raise_lets_the_kernel_go_on():
    """It runs while the kernel does, and may call kernels itself."""
    total, seen = ng.kernel(lambda x: x.sum()), []

    @ng.kernel
    def count_until_told(flag, same_flag):  # the overlap keeps the load in the loop
        steps = 0
        while flag[steps & 1] == 0:
            same_flag[2 + (steps & 1)] = 0
            steps += 1
        return steps

    def handler(number, frame):
        seen.append(total(np.ones(1 << 20, np.int8)))
        flag[:2] = 1

    flag = np.ones(4, np.int8)
    assert count_until_told(flag, flag) == 0
    flag[:] = 0
    with handling(signal.SIGINT, handler):
        assert signalled(count_until_told, flag, flag) > 0
    assert seen == [1 << 20]


@pytest.mark.parametrize("function", [flat, makes_arrays])
def test_any_signal_s_exception_comes_through(function):
    def handler(number, frame):
        raise TimeoutError

    kernel = ng.kernel(function)
    with handling(signal.SIGUSR1, handler), pytest.raises(TimeoutError):
        signalled(kernel, np.ones(2), FOR_EVER, number=signal.SIGUSR1)


def test_ctrl_c_is_not_lost_in_a_callback_while_compiling(monkeypatch):
    def observer(stage, program):
        weakref.finalize({stage}, signal.raise_signal, signal.SIGINT)  # whose set dies at once

    kernel = ng.kernel(lambda v: v * 12321)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(pipeline, "observers", [observer])
        kernel(1)
    assert kernel(2) == 24642


def test_an_interrupt_keeps_the_rounding_mode():
    libm, kernel, towards_zero = ctypes.CDLL("libm.so.6"), ng.kernel(in_sequence), 0xC00
    libm.fesetround(towards_zero)
    try:
        interrupt(kernel, np.ones(2), FOR_EVER)
        assert libm.fegetround() == towards_zero
    finally:
        libm.fesetround(0)


SPIN = """
        import os, signal, threading, time
        import numpy as np
        import narrowgauge as ng

        signal.signal(signal.SIGINT, signal.default_int_handler)
        spin = ng.kernel(lambda x: x.sum())
        endless = np.broadcast_to(np.float32(1), 1 << 58)

        def interrupted():
            try:
                threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
                spin(endless)
            except KeyboardInterrupt:
                return spin(endless[: 1 << 20])
"""


def test_ctrl_c_after_fork_and_after_first_use_on_a_thread_that_masks_signals(python):
    script = """
        def first():
            signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
            spin(endless[: 1 << 20])

        (thread := threading.Thread(target=first)).start()
        thread.join()
        print(interrupted(), flush=True)
        if os.fork() == 0:
            print(interrupted(), flush=True)
            os._exit(0)
        os.wait()
    """
    assert python(SPIN + script, NARROWGAUGE_THREADS="3") == ["1.048576e+06"] * 2


def test_a_program_s_own_use_of_the_signal_is_left_alone(python):
    script = """
        signal.signal(signal.SIGURG, lambda *_: print("urgent"))
        spin(endless[: 1 << 28])
        signal.raise_signal(signal.SIGURG)
    """
    assert python(SPIN + script) == ["urgent"]


def test_the_process_can_end_while_a_daemon_thread_is_in_a_kernel(python):
    script = """
        spin(endless[: 1 << 20])
        threading.Thread(target=spin, args=(endless,), daemon=True).start()
        time.sleep(0.3)
        print("done")
    """
    assert python(SPIN + script) == ["done"]
