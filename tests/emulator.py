"""Stands in for a GPU: runs the LLVM IR that is written for one on this processor.

Each thread is a coroutine. Blocks and threads run last to first, and a group that may pass a
barrier runs as far as it can before any other, so that a missing barrier shows. A deadlock, a
misaligned access and a grid past the target's limit are errors of the launch.

The lanes of an AMD wave go in lockstep. When none can run, those go on that wait at the earliest
place in the text. Two of them that ask for the lock at once are a deadlock too.
"""

import ctypes
import functools
import itertools
import re

import llvmlite.binding as llvm
import numpy as np

from narrowgauge.codegen import abi
from narrowgauge.codegen.machine import machine, to_object
from narrowgauge.codegen.text import Module
from narrowgauge.runtime.devices import launches
from narrowgauge.runtime.words import define
from narrowgauge.target import find_target

_HOST = find_target("cpu")
_MOST_THREADS, _STACK, _CONTEXT = 1024, 1 << 16, 8192  # a context is glibc's ucontext_t
_LINK, _STACK_START, _STACK_SIZE = 1, 2, 4  # its words
_RUNNABLE, _WAITING, _IN_STEP, _DONE = range(4)
_MISALIGNED, _DEADLOCK, _BAD_GRID = 716, 719, 1  # as CUDA numbers such errors

# The words of the harness's state, and of each thread's
BLOCK, THREAD, KERNEL, RECORD, ERROR, THREADS, SIZE, WAVE = range(8)
STATE, FIRST, COUNT, GIVEN, SHOWN, PRESENT, PLACE = range(7)
_EACH = 64 + _CONTEXT + _STACK


def _thread(c, number):
    return c.address("state")[THREADS] + number * _EACH


def _switch(c, old, new):
    c.call("swapcontext", old + 64, new + 64)


def _meet(c, first, count, value):
    """Waits for the group's threads that have not ended. Gives their number."""
    own = _thread(c, c.address("state")[THREAD])
    own[STATE], own[FIRST], own[COUNT], own[GIVEN] = _WAITING, first, count, value
    _switch(c, own, _thread(c, _MOST_THREADS))
    return own[PRESENT]


def _in_warp(c, mask, value):
    lane, count = c.variable(0), c.variable(0)
    with c.count(32) as at, c.when((mask >> at) & 1):
        lane.value, count.value = at + 1, count.value + 1
    first = (c.address("state")[THREAD] & -32) + lane.value - count.value
    return c.choose(c.call("meet", first, count.value, value).is_(count.value), mask, 0)


def _shuffle(c, mask, value, source, clamp):
    c.call("in_warp", mask, value)
    return _thread(c, (c.address("state")[THREAD] & -32) + (source & 31))[SHOWN]


def _in_step(c, place, value):
    """Waits for the wave. Gives the mask of its lanes that have come to this place."""
    own = _thread(c, c.address("state")[THREAD])
    own[STATE], own[PLACE], own[GIVEN] = _IN_STEP, place, value
    _switch(c, own, _thread(c, _MOST_THREADS))
    return own[PRESENT]


def _permute(c, place, address, value):
    state, running = c.address("state"), c.call("in_step", place, value)
    lane = (address >> 2) & (state[WAVE] - 1)
    theirs = _thread(c, (state[THREAD] & state[WAVE] * -1) + lane)[SHOWN]
    return c.choose((running >> lane) & 1, theirs, 0)


def _ask_for_the_lock(c, place):
    running = c.call("in_step", place, 0)
    with c.when(running & (running - 1)):
        c.address("state")[ERROR] = _DEADLOCK


def _step(c, first, count):
    """Lets the lanes of a wave go on that are furthest behind. Gives whether there were any."""
    earliest, running = c.variable(1 << 62), c.variable(0)
    with c.count(count) as at:
        lane = _thread(c, first + at)
        with c.when(lane[STATE].is_(_IN_STEP) & (lane[PLACE] < earliest.value)):
            earliest.value = lane[PLACE]
    with c.count(count) as back:
        lane = _thread(c, first + count - back - 1)
        is_there = lane[STATE].is_(_IN_STEP) & lane[PLACE].is_(earliest.value)
        running.value = running.value * 2 + is_there
    with c.count(count) as at, c.when((running.value >> at) & 1):
        lane = _thread(c, first + at)
        lane[STATE], lane[SHOWN], lane[PRESENT] = _RUNNABLE, lane[GIVEN], running.value
    return running.value


def _check_alignment(c, address, size):
    with c.when(address & (size - 1)):
        c.address("state")[ERROR] = _MISALIGNED


def _start(c):
    state = c.address("state")
    c.call(state[KERNEL], state[RECORD])
    own = _thread(c, state[THREAD])
    own[STATE], own[GIVEN] = _DONE, 0x7F7F7F7F  # what a shuffle will find


def _release(c, threads):
    """Lets the last group go on that is all there. Gives whether there was one."""
    wave = c.address("state")[WAVE]
    with c.when(wave), c.count(waves := (threads + wave - 1) // wave) as back:
        left = threads - (first := (waves - back - 1) * wave)
        c.give(1, when=c.call("step", first, c.choose(left < wave, left, wave)))
    with c.count(threads) as back:
        last = _thread(c, threads - back - 1)
        with c.when(last[STATE].is_(_WAITING)):
            first, count, present, absent = last[FIRST], last[COUNT], c.variable(0), c.variable(0)
            with c.count(count) as at:
                other = _thread(c, first + at)
                is_here = other[STATE].is_(_WAITING) & other[COUNT].is_(count)
                present.value += is_here
                absent.value += is_here.is_(0) & other[STATE].is_not(_DONE)
            with c.when(absent.value.is_(0)):
                with c.count(count) as at:
                    other = _thread(c, first + at)
                    other[STATE] = c.choose(other[STATE].is_(_DONE), _DONE, _RUNNABLE)
                    other[SHOWN], other[PRESENT] = other[GIVEN], present.value
                c.give(1)
    return 0


def _run_together(c, threads):
    state, main, going = c.address("state"), _thread(c, _MOST_THREADS), c.variable(1)
    with c.count(threads) as at:
        own = _thread(c, at)
        own[STATE], context = _RUNNABLE, own + 64
        c.call("getcontext", context)
        context[_LINK], context[_STACK_START] = main + 64, context + _CONTEXT
        context[_STACK_SIZE] = _STACK
        c.call("makecontext", context, c.address("start"), 0)
    with c.repeat(lambda: going.value):
        with c.count(threads) as back:
            state[THREAD] = threads - back - 1
            with c.when((own := _thread(c, state[THREAD]))[STATE].is_(_RUNNABLE)):
                _switch(c, main, own)
        going.value = c.call("release", threads)
    with c.count(threads) as at, c.when(_thread(c, at)[STATE].is_not(_DONE)):
        state[ERROR] = _DEADLOCK


def _launch(c, kernel, blocks, y, z, threads, ty, tz, shared, stream, parameters):
    """A kernel's handle is its address, whether its threads cooperate, the most blocks, and the
    lanes of a wave."""
    state = c.address("state")
    state[WAVE] = kernel[3]
    c.give(_BAD_GRID, when=(blocks < 1) | (blocks > kernel[2]) | (threads > _MOST_THREADS))
    state[KERNEL], state[RECORD], state[ERROR], state[SIZE] = kernel[0], parameters[0], 0, threads
    with c.count(blocks) as back:
        state[BLOCK] = blocks - back - 1
        with c.when(kernel[1]):
            c.call("run_together", threads)
        with c.when(kernel[1].is_(0)), c.count(threads) as behind:
            state[THREAD] = threads - behind - 1
            c.call(state[KERNEL], state[RECORD])
    return state[ERROR]


_FUNCTIONS = {
    "meet": _meet,
    "in_warp": _in_warp,
    "in_step": _in_step,
    "step": _step,
    "start": _start,
    "release": _release,
    "run_together": _run_together,
    "launch": _launch,
    "check_alignment": _check_alignment,
    "gpu.read.ptx.sreg.tid.x": lambda c: c.address("state")[THREAD],
    "gpu.read.ptx.sreg.ctaid.y": lambda c: 0,
    "gpu.read.ptx.sreg.ctaid.x": lambda c: c.address("state")[BLOCK],
    "gpu.bar.warp.sync": lambda c, mask: c.call("in_warp", mask, 0),
    "gpu.vote.ballot.sync": lambda c, mask, vote: c.call("in_warp", mask, 0),
    "gpu.shfl.sync.idx.i32": _shuffle,
    "gpu.barrier0.popc": lambda c, vote: c.call("meet", 0, c.address("state")[SIZE], 0),
    "gpu.barrier.cta.sync.aligned.all": lambda c, n: c.call("meet", 0, c.address("state")[SIZE], 0),
    "gpu.workitem.id.x": lambda c: c.address("state")[THREAD],
    "gpu.workgroup.id.x": lambda c: c.address("state")[BLOCK],
    "gpu.wavefrontsize": lambda c: c.address("state")[WAVE],
    "gpu.s.barrier": lambda c: c.call("meet", 0, c.address("state")[SIZE], 0),
    "wave.wave.barrier": lambda c, place: c.call("in_step", place, 0),
    "wave.ballot.i64": lambda c, place, vote: c.call("in_step", place, 0),
    "wave.ds.bpermute": _permute,
    "wave.lock": _ask_for_the_lock,
}
_ACCESS = re.compile(r"^.* (?:load|store) .*, (ptr %v\d+), align (2|4|8|16)\b.*$", re.MULTILINE)
_names = (f"emulated{number}" for number in itertools.count())


@functools.cache
def _harness():
    module = Module()
    module.declarations["state"] = "@state = global [8 x i64] zeroinitializer"
    for name, write in _FUNCTIONS.items():
        define(module, name, write)
    jit = llvm.create_lljit_compiler(machine(_HOST), use_jit_link=True)
    builder = llvm.JITLibraryBuilder().add_object_img(to_object(str(module), _HOST, effort=0))
    library = builder.add_current_process().export_symbol("state").export_symbol("launch")
    library = library.link(jit, "harness")
    threads = np.zeros((_MOST_THREADS + 1) * _EACH, np.uint8)
    (ctypes.c_int64 * 8).from_address(library["state"])[THREADS] = threads.ctypes.data
    for owner in (jit, library, threads):
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(owner))
    return jit, library


def _callback(count, function):
    """A driver's function that never fails."""
    return ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_int64] * count)(
        lambda *a: (function(*a) and 0) or 0
    )


def _without_amd(code):
    """One address space, the C library's math, and a number for each place where a wave meets."""
    places = itertools.count()

    def numbered(call):
        return f"{call[1]}(i64 {next(places)}" + ", " * (not call[2]) + call[2]

    code = re.sub(r"amdgpu_kernel |byref\(.*?\) |, addrspace\(5\)", "", code)
    code = re.sub(r"addrspacecast ptr addrspace\(5\)", "bitcast ptr", code)
    code = re.sub(r"__ocml_(\w+)_f(32|64)", lambda m: m[1] + "f" * (m[2] == "32"), code)
    code = re.sub(r"@llvm\.amdgcn\.(?=wave\.|ballot|ds\.)", "@wave.", code)
    code = re.sub(r".*atomicrmw xchg", r"  call void @wave.lock()\n\g<0>", code)
    code = re.sub(r"(call \w+ @wave\.[\w.]+)\((\)?)", numbered, code)
    return code.replace("@llvm.amdgcn.", "@gpu.") + "declare void @wave.lock()\n"


class Emulator:
    """A device, as `narrowgauge.runtime.devices.Device` describes."""

    def __init__(self, most_blocks, ordinal, wave=0):
        self.most_blocks, self.wave, self.scratch = most_blocks, wave, {}
        self.waits = 0
        self._board, self._lock = np.zeros(abi.BOARD_WORDS, "q"), np.full(abi.LOCK_WORDS, -1, "q")
        self._callbacks = [
            _callback(1, lambda stream: self.wait()),
            ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_int64] * 4)(self._take),
            _callback(2, lambda address, stream: self.scratch.pop(address) is None),
            _callback(4, lambda address, byte, size, stream: ctypes.memset(address, byte, size)),
            *[_callback(1, int)] * 2,
        ]
        addresses = (ctypes.cast(call, ctypes.c_void_p).value for call in self._callbacks)
        words = 0, 0, self._board.ctypes.data, self._lock.ctypes.data, ordinal, -1
        self.record = (ctypes.c_int64 * launches.WORDS)(_harness()[1]["launch"], *addresses, *words)

    def _take(self, place, size, pool, stream):
        if size > 1 << 32:
            return 2
        address, self.scratch[address] = _junk(size)
        ctypes.c_int64.from_address(place).value = address
        return 0

    def image(self, code, target):
        code = _without_amd(code) if self.wave else code
        code = re.sub(r'ptx_kernel |byval\(.*?\) |__nv_|syncscope\("\w+"\) ', "", code)
        code = _ACCESS.sub(r"  call void @check_alignment(\1, i64 \2)\n\g<0>", code)
        code += "declare void @check_alignment(ptr, i64)\n"
        return code.replace("@llvm.nvvm.", "@gpu.").encode()

    def load(self, image, count, owner):
        text, names = image.decode(), [f"kernel{n}" for n in range(count)]
        builder = llvm.JITLibraryBuilder().add_object_img(to_object(text, _HOST, effort=0))
        for name in names:
            builder.export_symbol(name)
        library = (
            builder.add_jit_library("harness")
            .add_current_process()
            .link(_harness()[0], next(_names))
        )
        bodies = text.split("define ")[1:]
        meets = (re.search(r"@gpu\.(bar|shfl|s\.)|@wave\.", b.split("\n}")[0]) for b in bodies)
        rows = [
            (library[name], bool(meeting), self.most_blocks, self.wave)
            for name, meeting in zip(names, meets, strict=True)
        ]
        owner.emulated = library, (handles := np.array(rows, np.int64))
        return [row.ctypes.data for row in handles]

    def allocate(self, size, owner):
        address, owner.emulated = _junk(size)
        return address

    def clear(self, address, size, stream):
        ctypes.memset(address, 0, size)

    def upload(self, destination, source, size, stream):
        ctypes.memmove(destination, source, size)

    download = upload

    def error(self, code):
        return AssertionError({_MISALIGNED: "misaligned", _DEADLOCK: "deadlock"}.get(code, "grid"))

    def wait(self, stream=None):
        self.waits += 1


def _junk(size):
    memory = np.full(size + 256, 0xA5, np.uint8)
    return -(-memory.ctypes.data // 256) * 256, memory
