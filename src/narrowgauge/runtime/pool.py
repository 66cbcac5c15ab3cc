"""The thread pool's native code.

The caller works too, and never waits for a worker to arrive: it opens a job, runs chunks until
none is left, closes the job, and waits only for the workers that are inside. Each thread has its
own share of the chunks, so that it meets the same data from call to call, and then steals.
Between jobs a worker yields its core for a moment, and then sleeps.
"""

from collections.abc import Callable

from ..codegen import abi
from ..codegen.text import Module
from ..target import MAX_THREADS
from . import interrupts
from .interrupts import CANCELLED, IN_FRAME, INTERRUPTED, LISTEN
from .words import Code, Value, Word, define

STATE = "ng_pool"
_LINE = 8  # words in a cache line; what different threads write is kept apart
THREADS, STARTED, BUSY = range(3)
JOB, FUNCTION, SHARED, OUTCOME, CREW = range(_LINE, _LINE + 5)  # JOB is odd while one is open
INSIDE, SLEEPERS = 2 * _LINE, 3 * _LINE
FAILED, STATUS, LOCK = range(4 * _LINE, 4 * _LINE + 3)  # the lowest chunk that has failed
MUTEX, CONDITION = 5 * _LINE, 6 * _LINE  # glibc's initial value for both is all zeros
SHARES = 7 * _LINE  # a line for each thread, with its next chunk, its last, and its id
_ID = 2
WORDS = SHARES + MAX_THREADS * _LINE
_SPINS = 1000
_PATIENCE = 400  # waits before a worker sleeps


def emit(module: Module) -> None:
    module.declarations[STATE] = f"@{STATE} = global [{WORDS} x i64] zeroinitializer, align 64"
    define(module, "ng_work", _work)
    define(module, "ng_worker", _worker)
    define(module, "ng_lead", _lead)
    define(module, abi.IN_PARALLEL, _in_parallel)


def _wait(c: Code, is_unchanged: Callable[[], Word]) -> None:
    """Watches for about a microsecond, and then lets any thread that needs this core have it."""
    turns = c.variable(0)
    with c.repeat(lambda: is_unchanged() & (turns.value < _SPINS)):
        turns.value += 1
    with c.when(turns.value.is_(_SPINS)):
        c.call("sched_yield")


def _work(c: Code, me: Word) -> Value:
    """Runs chunks until none is left. Gives whether it was interrupted."""
    pool, outcome = c.address(STATE), c.stack(abi.OUTCOME_WORDS)
    crew, chunk = pool[CREW], c.variable(0)

    def is_needed() -> Word:
        return pool.watch(STATUS).is_(0) | (chunk.value < pool.watch(FAILED))

    with c.count(crew) as turn:
        share = (
            pool + (c.choose(me + turn < crew, me + turn, me + turn - crew) * _LINE + SHARES) * 8
        )

        def claim() -> Word:
            chunk.value = share.atomic("add", 0, 1)
            return (chunk.value < share[1]) & is_needed()

        with c.repeat(claim):
            status = c.call(IN_FRAME, pool[FUNCTION], pool[SHARED], chunk.value, outcome)
            with c.when(status):
                with c.repeat(lambda: pool.atomic("xchg", LOCK, 1)):
                    c.call("sched_yield")
                with c.when(is_needed()):
                    pool.atomic("xchg", FAILED, c.choose(status < 0, -1, chunk.value))
                    pool.atomic("xchg", STATUS, status)
                    values = abi.VALUES * 8
                    c.call("memcpy", pool[OUTCOME] + values, outcome + values, abi.VALUE_BYTES)
                pool.atomic("xchg", LOCK, 0)
                c.give(1, when=status.is_(INTERRUPTED))
    return 0


def _worker(c: Code, me: Word) -> None:
    pool, seen, waited = c.address(STATE), c.variable(0), c.variable(0)
    interrupts.unmask(c)
    with c.repeat(lambda: me):  # for ever, as the caller is thread 0
        job = pool.watch(JOB)
        with c.when((job & 1) & job.is_not(seen.value)):
            seen.value = job
            pool.atomic("add", INSIDE, 1)
            with c.when(pool.watch(JOB).is_(job)), c.when(me < pool[CREW]):
                c.call("ng_work", me)
                waited.value = 0
            pool.atomic("sub", INSIDE, 1)
        waited.value += 1
        _wait(c, lambda: pool.watch(JOB).is_(job))
        with c.when(waited.value > _PATIENCE):
            c.call("pthread_mutex_lock", pool + MUTEX * 8)
            pool.atomic("add", SLEEPERS, 1)
            with c.when(pool.watch(JOB).is_(job)):
                c.call("pthread_cond_wait", pool + CONDITION * 8, pool + MUTEX * 8)
            pool.atomic("sub", SLEEPERS, 1)
            c.call("pthread_mutex_unlock", pool + MUTEX * 8)
            waited.value = c.choose(me < pool.watch(THREADS), 0, _PATIENCE)


def _cancel(c: Code, pool: Word) -> None:
    """Signals the workers until all have left the job, as one between two chunks takes no heed."""
    c.address(interrupts.STATE).atomic("xchg", CANCELLED, 1)
    with c.repeat(lambda: pool.watch(INSIDE)):
        with c.count(pool[CREW]) as member, c.when(thread := pool[member * _LINE + (SHARES + _ID)]):
            c.call("pthread_kill", thread, interrupts.SIGNAL)
        c.call("usleep", 1000)
    c.address(interrupts.STATE).atomic("xchg", CANCELLED, 0)
    pool[STATUS] = INTERRUPTED


def _lead(c: Code, function: Word, shared: Word, chunks: Word, outcome: Word, crew: Word) -> Word:
    """Runs a job with the workers' help."""
    pool, worker = c.address(STATE), c.address("ng_worker")
    with c.repeat(lambda: pool[STARTED] + 1 < crew):
        pool[STARTED] += 1  # if a worker cannot start, the others steal its share
        thread = pool + (pool[STARTED] * _LINE + (SHARES + _ID)) * 8
        with c.when(c.call("pthread_create", thread, 0, worker, pool[STARTED], returns="i32")):
            thread[0] = 0
    job = {FUNCTION: function, SHARED: shared, OUTCOME: outcome, CREW: crew}
    with c.count(crew) as member:
        pool[member * _LINE + SHARES] = chunks * member // crew
        pool[member * _LINE + (SHARES + 1)] = chunks * (member + 1) // crew
    for word, value in job.items():
        pool[word] = value
    pool.atomic("add", JOB, 1)
    with c.when(pool.watch(SLEEPERS)):
        c.call("pthread_mutex_lock", pool + MUTEX * 8)
        c.call("pthread_cond_broadcast", pool + CONDITION * 8)
        c.call("pthread_mutex_unlock", pool + MUTEX * 8)
    is_interrupted = c.variable(c.call("ng_work", 0))
    pool.atomic("add", JOB, 1)
    with c.repeat(lambda: pool.watch(INSIDE).is_not(0) & is_interrupted.value.is_(0)):
        _wait(c, lambda: pool.watch(INSIDE).is_not(0))
        with c.when(pool.watch(INSIDE)):
            is_interrupted.value = c.call(LISTEN)
    with c.when(is_interrupted.value):
        _cancel(c, pool)
    status = pool[STATUS]
    with c.when(status):
        pool[STATUS] = 0
    pool.atomic("xchg", BUSY, 0)
    return status


def _in_parallel(c: Code, function: Word, shared: Word, chunks: Word, outcome: Word) -> Word:
    pool = c.address(STATE)
    crew = pool.watch(THREADS)
    crew = c.choose(chunks < crew, chunks, crew)
    is_alone = c.variable(crew < 2)
    with c.when(crew > 1):  # a pool that another caller has is not waited for
        is_alone.value = pool.atomic("xchg", BUSY, 1)
    with c.when(is_alone.value):
        with c.count(chunks) as chunk:
            status = c.call(function, shared, chunk, outcome)
            c.give(status, when=status)
        c.give(0)
    with interrupts.undisturbed(c):
        status = c.call("ng_lead", function, shared, chunks, outcome, crew)
    return status
