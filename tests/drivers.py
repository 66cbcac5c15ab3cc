"""Mocks of NVIDIA's and AMD's drivers: real shared libraries, which the makers' own bindings load.

Each has two devices, and runs kernels in the emulator. They are strict: a call on the wrong
device, or with a handle or memory that is not that device's, is an error. Make one only in a
process of its own, before the bindings have looked for their library.
"""

import ctypes
import inspect
import os
import re
import subprocess
import traceback
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from emulator import Emulator

from narrowgauge.codegen import abi
from narrowgauge.codegen.machine import to_object
from narrowgauge.codegen.text import Module
from narrowgauge.runtime.devices import cuda, hip
from narrowgauge.runtime.words import define
from narrowgauge.target import find_target

MEMORY = 1 << 30
_OUT_OF_MEMORY, _INVALID_DEVICE, _NOT_FOUND, _MISUSED = 2, 101, 500, 999
_POOL, _CONTEXT = 0x9000, 0xC000  # handles, plus the device's number
_int, _word = ctypes.c_int32, ctypes.c_int64


def _put(place, value, type=_word):
    type.from_address(place).value = value


def _put_text(place, text):
    ctypes.memmove(place, text.encode() + b"\0", len(text) + 1)


def _forwarding(callback, number):
    def write(c, a0, a1, a2, a3, a4, a5, a6, a7, a8, a9, a10):
        args = a0, a1, a2, a3, a4, a5, a6, a7, a8, a9, a10
        return c.call(c.variable(callback).value, number, *args)

    return write


class _Refusal(Exception):
    pass


class Mock:
    """A parameter that is annotated `int` has 32 bits; the rest of its register is junk."""

    def __init__(self, folder, soname, most_blocks, waves, **functions):
        self.calls, self.streams, self.last_error = [], [], 0
        self.memory, self.modules, self.kernels, self.sources = {}, {}, {}, {}
        self.emulators = [Emulator(most_blocks, n, wave) for n, wave in enumerate(waves)]
        self.functions = functions
        self._callback = ctypes.CFUNCTYPE(_int, *[_word] * 12)(self._answer)
        module, callback = Module(), ctypes.cast(self._callback, ctypes.c_void_p).value
        for number, name in enumerate(functions):
            define(module, name, _forwarding(callback, number))
        (path := Path(folder, "lib", soname)).parent.mkdir(exist_ok=True)
        (unlinked := path.with_name("mock.o")).write_bytes(
            to_object(str(module), find_target("cpu"))
        )
        subprocess.run(
            ["ld.lld", "--shared", f"--soname={soname}", unlinked, "-o", path], check=True
        )
        self.library = ctypes.CDLL(path)

    def _answer(self, number, *words):
        name, function = list(self.functions.items())[number]
        parameters = inspect.signature(function).parameters.values()
        pairs = zip(parameters, words, strict=False)
        self.calls.append(name)
        try:
            return function(*(_int(w).value if p.annotation is int else w for p, w in pairs)) or 0
        except _Refusal as refusal:
            (self.last_error,) = refusal.args
        except Exception:
            traceback.print_exc()
            self.last_error = _MISUSED
        return self.last_error

    def overhear(self, module, name):
        """Notes what `module.name` compiles, since the emulator needs an image's source."""
        compile = getattr(module, name)

        def noting(code, target):
            image = compile(code, target)
            self.sources[image if isinstance(image, bytes) else image.encode()] = code
            return image

        setattr(module, name, noting)

    def valid(self, ordinal):
        if ordinal not in (0, 1):
            raise _Refusal(_INVALID_DEVICE)
        return ordinal

    def device_of(self, address, size=0):
        """Which device has these bytes, if any."""
        blocks = self.memory.items()
        return next((b.device for at, b in blocks if at <= address <= at + b.size - size), None)

    def count(self, place):
        _put(place, 2, _int)

    def allocate(self, place, size):
        assert size and self.current is not None
        if size > MEMORY:
            raise _Refusal(_OUT_OF_MEMORY)
        block = SimpleNamespace(device=self.current, size=size)
        self.memory[address := self.emulators[0].allocate(size, block)] = block
        _put(place, address)

    def free(self, address):
        assert self.memory.pop(address).device == self.current

    def make_pool(self, place, wanted):
        kind, handles, location, ordinal = (_int * 4).from_address(wanted)
        assert (kind, handles, location, ordinal) == (1, 0, 1, self.current)
        _put(place, _POOL + ordinal)

    def tune_pool(self, pool, attribute: int, value):
        assert (pool, attribute) == (_POOL + self.current, 4)
        self.threshold = _word.from_address(value).value

    def take(self, place, size, pool, stream):
        assert pool == _POOL + self.current
        self.streams.append(stream)
        self.allocate(place, size)

    def give_back(self, address, stream):
        self.streams.append(stream)
        self.free(address)

    def pin(self, place, size, flags: int):
        assert (size, flags) == (abi.BOARD_WORDS * 8, self.pinning)
        self.allocate(place, size)

    def fill(self, address, byte, size, stream):
        assert self.device_of(address, size) == self.current
        self.streams.append(stream)
        ctypes.memset(address, byte & 255, size)

    def copy(self, destination, source, size, stream):
        assert {self.device_of(at, size) for at in (destination, source)} == {self.current, None}
        self.streams.append(stream)
        ctypes.memmove(destination, source, size)

    def wait(self, stream):
        self.streams.append(stream)

    def load(self, place, address):
        (image,) = (image for image in self.sources if self.starts_with(address, image))
        emulator, module = self.emulators[self.current], SimpleNamespace(device=self.current)
        module.image, code = image, self.sources[image]
        module.kernels = emulator.load(emulator.image(code, None), code.count("define "), module)
        self.modules[id(module)] = module
        _put(place, id(module))

    @staticmethod
    def starts_with(address, image):
        return all(ctypes.string_at(address + at, 1)[0] == byte for at, byte in enumerate(image))

    def find_kernel(self, place, handle, name):
        module, name = self.modules[handle], ctypes.string_at(name)
        assert name in module.image
        _put(place, kernel := module.kernels[int(re.fullmatch(rb"kernel(\d+)", name)[1])])
        self.kernels[kernel] = module

    def unload(self, handle):
        assert self.modules.pop(handle).device == self.current

    def launch(self, kernel, x: int, y: int, z: int, tx: int, ty: int, tz: int, shared: int,
               stream, parameters, extra):  # fmt: skip
        assert (self.kernels[kernel].device, y, z, ty, tz) == (self.current, 1, 1, 1, 1)
        assert (shared, extra) == (0, 0)
        self.streams.append(stream)
        run = ctypes.CFUNCTYPE(_int, *[_word] * 10)(self.emulators[self.current].record[0])
        return run(kernel, x, y, z, tx, ty, tz, shared, stream, parameters)

    def foreign(self, values, device):
        """The address of a copy of an array, as another library would make it on a device."""
        before, self.current, place = self.current, device, _word()
        self.allocate(ctypes.addressof(place), values.nbytes)
        self.current = before
        ctypes.memmove(place.value, values.ctypes.data, values.nbytes)
        return place.value

    def read(self, address, like):
        return np.frombuffer(ctypes.string_at(address, like.nbytes), like.dtype)


class Cuda(Mock):
    pinning, current = 2, None  # mapped; no context
    _ATTRIBUTES = ((75, 9), (76, 0), (16, 132), (10, 32), (1, 1024), (5, 2**31 - 1), (8, 49152))

    def __init__(self, folder):
        super().__init__(
            folder, "libcuda.so.1", 2**31 - 1, (0, 0),
            cuInit=lambda flags: 0,
            cuGetProcAddress=self.find, cuGetProcAddress_v2=self.find,
            cuDeviceGetCount=self.count, cuDeviceGet=self.device,
            cuDeviceGetName=lambda place, size, device: _put_text(place, "Mock H100"),
            cuDeviceTotalMem=lambda place, device: _put(place, MEMORY),
            cuDeviceGetAttribute=self.attribute, cuPointerGetAttribute=self.locate,
            cuDevicePrimaryCtxRetain=self.retain,
            cuCtxGetCurrent=self.get_current, cuCtxSetCurrent=self.set_current,
            cuMemPoolCreate=self.make_pool, cuMemPoolSetAttribute=self.tune_pool,
            cuMemAllocFromPoolAsync=self.take, cuMemFreeAsync=self.give_back,
            cuMemAlloc=self.allocate, cuMemFree=self.free, cuMemHostAlloc=self.pin,
            cuMemsetD8Async=self.fill, cuMemcpyAsync=self.copy,
            cuStreamSynchronize=self.wait, cuCtxSynchronize=lambda: 0,
            cuModuleLoadData=self.load, cuModuleGetFunction=self.find_kernel,
            cuModuleUnload=self.unload, cuLaunchKernel=self.launch,
        )  # fmt: skip
        self.overhear(cuda, "to_assembly")

    def find(self, symbol, place, version, flags, status):
        if status:
            _put(status, 0, _int)
        if (name := ctypes.string_at(symbol).decode()) not in self.functions:
            return _NOT_FOUND
        return _put(place, ctypes.cast(self.library[name], ctypes.c_void_p).value)

    def device(self, place, ordinal: int):
        _put(place, self.valid(ordinal), _int)

    def attribute(self, place, which: int):
        _put(place, dict(self._ATTRIBUTES)[which], _int)

    def locate(self, place, which: int, address):
        assert which == 9
        _put(place, self.device_of(address), _int)

    def retain(self, place, device: int):
        _put(place, _CONTEXT + device)

    def get_current(self, place):
        _put(place, 0 if self.current is None else _CONTEXT + self.current)

    def set_current(self, context):
        self.current = self.valid(context - _CONTEXT) if context else None


class Hip(Mock):
    pinning, current = 0x40000002, 0  # coherent and mapped

    def __init__(self, folder):
        self.architectures = ["gfx942:sramecc+:xnack-", "gfx1100"]
        super().__init__(
            folder, "libamdhip64.so", 2**22 - 1, (64, 32),
            hipGetDeviceCount=self.count, hipGetDevicePropertiesR0600=self.describe,
            hipGetLastError=self.forget, hipPointerGetAttributes=self.locate,
            hipGetDevice=lambda place: _put(place, self.current, _int),
            hipSetDevice=self.set_current,
            hipMemPoolCreate=self.make_pool, hipMemPoolSetAttribute=self.tune_pool,
            hipMallocFromPoolAsync=self.take, hipFreeAsync=self.give_back,
            hipMalloc=self.allocate, hipFree=self.free, hipHostMalloc=self.pin,
            hipMemsetD8Async=self.fill, hipMemcpyAsync=self.copy_by_kind,
            hipStreamSynchronize=self.wait, hipDeviceSynchronize=lambda: 0,
            hipModuleLoadData=self.load, hipModuleGetFunction=self.find_kernel,
            hipModuleUnload=self.unload, hipModuleLaunchKernel=self.launch,
        )  # fmt: skip
        os.environ["ROCM_PATH"] = str(folder)
        self.overhear(hip, "to_code_object")

    def describe(self, place, ordinal: int):
        from rocm.bindings.hip import hipDeviceProp_t

        its = hipDeviceProp_t.fromObj(place)
        its.totalGlobalMem, its.warpSize = MEMORY, self.emulators[self.valid(ordinal)].wave
        its.multiProcessorCount, its.maxThreadsPerBlock, its.sharedMemPerBlock = 304, 1024, 65536
        _put_text(place, f"Mock Radeon {ordinal}")
        _put_text(place + 1160, self.architectures[ordinal])  # gcnArchName

    def forget(self):
        code, self.last_error = self.last_error, 0
        return code

    def locate(self, place, address):
        device = self.device_of(address)
        (_int * 2).from_address(place)[:] = (0, -2) if device is None else (2, device)

    def set_current(self, ordinal: int):
        self.current = self.valid(ordinal)

    def copy_by_kind(self, destination, source, size, kind: int, stream):
        assert kind == 4  # the default
        self.copy(destination, source, size, stream)

    def load(self, place, address):
        super().load(place, address)
        architecture = self.architectures[self.current].split(":")[0]
        image = self.modules[_word.from_address(place).value].image
        assert image.startswith(b"\x7fELF") and f"amdhsa--{architecture}".encode() in image
