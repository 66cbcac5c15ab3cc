"""Threads, other processes, and memory."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import narrowgauge as ng

PRELUDE = """
        import os, time
        import numpy as np
        import narrowgauge as ng

        @ng.kernel
        def total(x):
            result = 0
            for value in x:
                result += value
            return result

        x = np.ones(1 << 22, np.int8)

        def workers():
            return len(os.listdir("/proc/self/task")) - before

        before = len(os.listdir("/proc/self/task"))
"""


def test_small_launches_stay_on_the_calling_thread(python):
    script = PRELUDE + "        print(total(x[:500]), workers(), total(x), workers(), ng.threads())"
    assert python(script, NARROWGAUGE_THREADS="3") == ["500", "0", str(1 << 22), "2", "3"]
    assert python(script, NARROWGAUGE_THREADS="1")[3:] == ["0", "1"]


def test_affinity_sets_the_number_of_threads(python):
    pin = "        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])\n"
    assert python(PRELUDE + pin + "        total(x); print(ng.threads(), workers())") == ["1", "0"]


def test_idle_workers_sleep(python):
    script = """
        total(x)
        for _ in range(100):  # on a busy machine, their last turns are slow to come
            time.sleep(0.2)
            tasks = os.listdir("/proc/self/task")
            states = [open(f"/proc/self/task/{task}/stat").read().split()[2] for task in tasks]
            if states.count("R") == 1:
                break
        print(workers(), states.count("R"), total(x))
    """
    assert python(PRELUDE + script, NARROWGAUGE_THREADS="4") == ["3", "1", str(1 << 22)]


def test_the_pool_survives_fork(python):
    script = """
        total(x)
        if os.fork() == 0:
            before = 1
            print(total(x), total(x.astype(np.int16)), workers(), flush=True)
            os._exit(0)
        os.wait()
        print(total(x))
    """
    n = str(1 << 22)
    assert python(PRELUDE + script, NARROWGAUGE_THREADS="2") == [n, n, "1", n]


def test_bad_thread_counts():
    with pytest.raises(ValueError, match="from 1 to 256"):
        ng.set_threads(0)


def test_float_sums_do_not_depend_on_the_number_of_threads():
    kernel, x = ng.kernel(lambda x: x.sum()), np.random.default_rng(0).random(3_000_001, np.float32)
    results = set()
    for count in (1, 2, 7, None):
        ng.set_threads(count)
        results.add(kernel(x))
    assert len(results) == 1


def test_many_threads_call_at_once(two_threads):
    @ng.kernel
    def ramp(first, out):
        for i in range(len(out)):
            out[i] = first + i

    def work(first):
        out = np.zeros(200_000, np.int32)
        for _ in range(30):
            ramp(first, out)
        return (out == first + np.arange(len(out))).all()

    with ThreadPoolExecutor(16) as pool:
        assert all(pool.map(work, range(16)))


def test_long_calls_release_the_gil():
    @ng.kernel
    def walk(state, n):
        state[0] = 1
        h = 1
        for _ in range(n):
            h = (h * h + state[h & 1] + 3) & 0xFFFF
            state[h & 1] |= 0
        state[0] = 2
        return h

    state, seen = np.zeros(2, np.int64), set()
    walk(state.copy(), 1)
    worker = threading.Thread(target=walk, args=(state, 100_000_000))
    worker.start()
    while worker.is_alive():
        seen.add(int(state[0]))
    assert 1 in seen


def test_sixteen_threads_make_the_process_s_first_call(python):
    script = """
        import threading
        from concurrent.futures import ThreadPoolExecutor
        from narrowgauge import pipeline

        stages, gate = [], threading.Barrier(16)
        pipeline.observers.append(lambda stage, program: stages.append(stage))

        def first_call(number):
            gate.wait()
            ng.set_threads(2)
            return total(x if number % 2 else x.view(np.uint8))

        with ThreadPoolExecutor(16) as pool:
            print(*set(pool.map(first_call, range(16))), stages.count("widths"))
    """
    assert python(PRELUDE + script) == [str(1 << 22), "2"]  # one compile for each dtype


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_child_processes_start_while_other_threads_compile_and_run(python, method):
    script = f"""
        import multiprocessing, threading

        def task(dtype):
            return total(x.astype(dtype))

        if __name__ == "__main__":
            total(x)
            busy = [(total, np.broadcast_to(np.float32(1), 1 << 56)), (task, "i8")]
            for target, argument in busy:
                threading.Thread(target=target, args=(argument,), daemon=True).start()
            with multiprocessing.get_context("{method}").Pool(2) as pool:
                print(*set(pool.map(task, ["i1", "i2"])), task("i4"))
    """
    assert python(PRELUDE + script, NARROWGAUGE_THREADS="2") == [str(1 << 22)] * 2


def scratch(x, n):
    work = np.zeros(n)
    work[x[0]] = 1
    return work[x[1]]


def scratch_on_each_thread(x, n):
    for i in ng.prange(len(x)):
        work = np.zeros(n)
        work[x[i]] = 1
        x[i] = int(work[0]) - 1
    return 1


def returned(x, n):
    return np.ones(n)


@pytest.mark.parametrize("function", [scratch, scratch_on_each_thread, returned])
def test_a_failed_allocation_raises_memory_error(function, two_threads):
    kernel, x = ng.kernel(function), np.zeros(100_000, np.int64)
    for n in (1 << 57, (1 << 60) - 1, 1 << 61):  # the bytes of the last wrap around to none
        with pytest.raises(MemoryError, match=r"cannot allocate `np\.\w+\(n\)`"):
            kernel(x, n)
    assert kernel(x, 1) == 1


def test_a_million_calls_leak_nothing(python):
    """Of each kind, enough that the smallest block would show if each call lost one."""
    script = """
        import ctypes, gc, sys

        class Heap(ctypes.Structure):
            _fields_ = [("counts", ctypes.c_size_t * 10)]

        mallinfo = ctypes.CDLL(None).mallinfo2
        mallinfo.restype = Heap

        @ng.kernel
        def busy(x, at, n):
            work = np.zeros(n)
            work[x[0]] = 1
            out = np.full(2, work[1])
            return out, x[at], x

        def fails():
            try:
                busy(small, 99, 5)
            except IndexError:
                pass

        def usage(rounds):
            for _ in range(rounds):
                for _ in range(200):
                    total(small)
                busy(small, 1, 5), busy(small, at=1, n=5), total(large), fails()
            gc.collect()
            heap = mallinfo().counts
            counts = map(sys.getrefcount, (small, None, False, np.ndarray))
            return np.array([(heap[4] + heap[7]) // 32, sys.getallocatedblocks(), *counts])

        small, large = x[:4], x[: 1 << 19]
        usage(100)
        before = usage(1)
        print(*abs(usage(5000) - before))
    """
    assert max(map(int, python(PRELUDE + script, NARROWGAUGE_THREADS="2"))) < 500
