"""Has LLVM optimise a module and turn it into machine code."""

import glob
import os
import re
import sys
from functools import cache
from pathlib import Path

import llvmlite.binding as llvm

from ..errors import TargetError, needs
from ..target import Target
from .simd.repairs import OPTIONS, repaired

LIBDEVICE, OCML = "__nv_", "__ocml_"  # the prefixes of NVIDIA's and AMD's math functions

# LLVM counts on abs(-2^31) being -2^31. ptxas 13.0 takes an `abs` to be never negative, and so
# drops the overflow check that follows it. The lesser of x and -x, unsigned, is the same bits.
_PTX_ABS = re.compile(r"\babs\.s(\d+)\s+(%\w+), (%\w+);")
_UNSIGNED_ABS = r"{ .reg .b\1 negated; neg.s\1 negated, \3; min.u\1 \2, \3, negated; }"


@cache
def machine(target: Target, effort: int = 2) -> llvm.TargetMachine:
    if target.triple != llvm.get_process_triple():
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
    if target.is_hvx:
        for option in OPTIONS:
            llvm.set_option("narrowgauge", option)
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=target.cpu, features=target.features, opt=effort, reloc="pic", codemodel="small"
    )


@cache
def _context(is_hvx: bool) -> llvm.context.ContextRef:
    """A context settles at its first use whether passes can be turned off, as Hexagon's must."""
    return llvm.create_context() if is_hvx else llvm.get_global_context()


def function_attributes(target: Target) -> str:
    bits = 8 * target.vector_bytes
    # Left to itself, LLVM would turn loops into calls of the C library, and halve Intel's vectors.
    return f'"no-builtins" "prefer-vector-width"="{bits}" "min-legal-vector-width"="{bits}"'


def _libdevice() -> str:
    return needs("cuda.pathfinder", "cuda").find_bitcode_lib("device")


def _ocml() -> str:
    """Where ROCm, conda or a Linux distribution has put it."""
    roots = os.environ.get("ROCM_PATH") or "/opt/rocm", "/opt/rocm", f"{sys.prefix}/lib"
    for root in (*map(glob.escape, roots), "/usr/lib/*", "/usr/lib*/llvm*/lib/clang/*"):
        if paths := glob.glob(f"{root}/amdgcn/bitcode/ocml.bc"):
            return max(paths)
    raise TargetError(
        "AMD's math library, ocml.bc, is not installed; run: apt install rocm-device-libs, "
        "or set ROCM_PATH to a ROCm that has it"
    )


def _link(module: llvm.ModuleRef, path: str) -> None:
    """Brings in a GPU's math functions. Those that go unused are dropped again."""
    try:
        library = llvm.parse_bitcode(Path(path).read_bytes())
    except RuntimeError as error:
        raise TargetError(f"{path} is damaged, or too new for llvmlite: {error}") from None
    _link_privately(module, library)


def _link_privately(module: llvm.ModuleRef, library: llvm.ModuleRef) -> None:
    library.triple, library.data_layout = module.triple, module.data_layout
    ours = {function.name for function in module.functions if not function.is_declaration}
    module.link_in(library)
    for function in module.functions:
        if not function.is_declaration and function.name not in ours:
            function.linkage = "internal"


def _optimised(text: str, target: Target, effort: int) -> llvm.ModuleRef:
    module = llvm.parse_assembly(text, _context(target.is_hvx))
    module.triple, module.data_layout = target.triple, str(machine(target, effort).target_data)
    for prefix, library in ((LIBDEVICE, _libdevice), (OCML, _ocml)):
        if any(function.name.startswith(prefix) for function in module.functions):
            _link(module, library())
    module.verify()
    # Vectors were decided before, with proofs that LLVM does not have.
    tuning = llvm.create_pipeline_tuning_options(speed_level=effort)
    tuning.loop_vectorization = tuning.slp_vectorization = False
    tuning.loop_interleaving = False
    passes = llvm.create_pass_builder(machine(target, effort), tuning)
    (manager := passes.getModulePassManager()).run(module, passes)
    # llvmlite never frees one by itself, as its base classes are in the wrong order.
    llvm.NewPassManager._dispose(manager)
    manager.detach()
    return llvm.parse_assembly(repaired(str(module)), _context(True)) if target.is_hvx else module


def to_object(text: str, target: Target, effort: int = 2) -> bytes:
    """An object that has its own copy of each helper that it calls.

    Which those are shows only once instructions have been chosen, and helpers call helpers.
    """
    module = _optimised(text, target, effort)
    while True:
        data = bytes(machine(target, effort).emit_object(module.clone()))
        if not (missing := _missing_helpers(data, module, target)):
            return data
        from .support import emit_support

        helpers = emit_support(missing, target, function_attributes(target))
        _link_privately(module, _optimised(helpers, target, effort))


def _missing_helpers(data: bytes, module: llvm.ModuleRef, target: Target) -> list[str]:
    """A process has the C library's functions, but perhaps not compiler-rt's, which begin `__`."""
    sections = llvm.ObjectFileRef.from_data(data).sections()
    symbols = next(section.data() for section in sections if section.name() == b".strtab")
    if not target.freestanding and b"__" not in symbols:
        return []
    from .support import NAMES  # most programs never need it

    defined = {function.name for function in module.functions if not function.is_declaration}
    names = (name for name in NAMES if target.freestanding or name.startswith("__"))
    return [name for name in names if name not in defined and f"{name}\0".encode() in symbols]


def to_assembly(text: str, target: Target) -> str:
    if not target.triple:  # a shader's source is as far as we take it
        return text
    assembly = str(machine(target).emit_assembly(_optimised(text, target, 2)))
    return _PTX_ABS.sub(_UNSIGNED_ABS, assembly) if target.gpu else assembly
