"""Has LLVM optimise a module and turn it into machine code."""

from functools import cache

import llvmlite.binding as llvm

from ..target import Target


@cache
def _initialise() -> None:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()


@cache
def machine(target: Target, effort: int = 2) -> llvm.TargetMachine:
    _initialise()
    return llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=target.cpu, features=target.features, opt=effort, reloc="pic", codemodel="small"
    )


def function_attributes(target: Target) -> str:
    bits = 8 * target.vector_bytes
    # Left to itself, LLVM would turn loops into calls of the C library, and halve Intel's vectors.
    return f'"no-builtins" "prefer-vector-width"="{bits}" "min-legal-vector-width"="{bits}"'


def _optimised(text: str, target: Target, effort: int) -> llvm.ModuleRef:
    module = llvm.parse_assembly(text)
    module.triple, module.data_layout = target.triple, str(machine(target, effort).target_data)
    module.verify()
    # Vectors were decided before, with proofs that LLVM does not have.
    tuning = llvm.create_pipeline_tuning_options(speed_level=effort)
    tuning.loop_vectorization = tuning.slp_vectorization = False
    tuning.loop_interleaving = False
    passes = llvm.create_pass_builder(machine(target, effort), tuning)
    passes.getModulePassManager().run(module, passes)
    return module


def to_object(text: str, target: Target, effort: int = 2) -> bytes:
    return bytes(machine(target, effort).emit_object(_optimised(text, target, effort)))


def to_assembly(text: str, target: Target) -> str:
    return str(machine(target).emit_assembly(_optimised(text, target, 2)))
