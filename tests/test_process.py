"""Threads, `fork` and the disk cache."""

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
        time.sleep(0.2)
        tasks = os.listdir("/proc/self/task")
        states = [open(f"/proc/self/task/{task}/stat").read().split()[2] for task in tasks]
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


CACHED = """
        import numpy as np
        import narrowgauge as ng
        from narrowgauge import pipeline

        compiled = []
        pipeline.observers.append(lambda stage, program: compiled.append(stage))
        SCALE = {scale}

        def helper(v):
            return v + {shift}

        @ng.kernel(strict={strict})
        def f(x):
            return helper(x[1]) * SCALE

        print(f(np.arange(3)), bool(compiled))
"""


def test_the_cache_is_keyed_on_helpers_constants_and_options(python):
    def run(scale=2, shift=1, strict=False):
        return python(CACHED.format(scale=scale, shift=shift, strict=strict))

    assert run() == ["4", "True"]
    assert run() == ["4", "False"]
    assert run(scale=3) == ["6", "True"]
    assert run(shift=2) == ["6", "True"]
    assert run(strict=True) == ["4", "True"]
    assert run() == ["4", "False"]


def test_a_damaged_or_unusable_cache_is_harmless(python, tmp_path):
    script = CACHED.format(scale=2, shift=1, strict=False)
    python(script)
    for path in (tmp_path / "cache").glob("*/*"):
        path.write_bytes(path.read_bytes()[:-40])
    assert python(script) == ["4", "True"]
    assert python(script) == ["4", "False"]
    assert python(script, NARROWGAUGE_CACHE=str(tmp_path / "script.py" / "x")) == ["4", "True"]


def test_a_helper_edited_after_import_is_not_compiled(python, tmp_path):
    (tmp_path / "helpers.py").write_text("def shift(v):\n    return v + 1\n")
    script = """
        import narrowgauge as ng, helpers, pathlib, time
        time.sleep(0.05)
        pathlib.Path(helpers.__file__).write_text("def shift(v):\\n    return v + 2\\n")
        try:
            ng.kernel(lambda v: helpers.shift(v))(1)
        except ng.CompileError as error:
            print("has changed" in str(error))
    """
    assert python(script) == ["True"]
