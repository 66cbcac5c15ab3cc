"""A GPU's kernels in OpenCL C 1.2."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import TypeGuard

from ...ir.dtypes import rounded
from ...ir.expr import Const, Expr, Op, nodes, wrapped
from ...ir.stmt import Alloc, Buffer, Load, Program, Stmt, Store
from ...ir.types import BOOL, FLOAT32, INT64, Type, integer
from ...ir.walk import written_regions
from ...target import Target
from ..conversions import constant
from . import manifest
from .host import DeviceKernel
from .level import Level
from .manifest import Manifest, with_manifests
from .opencl_library import OFFSET, STRICT, Library
from .runs import Run, runs_in
from .source import SIGNS

_PARAMETER_BYTES = 1024  # what every device takes
_FUNCTIONS = {"roundeven": "rint", "bit_count": "popcount", "mulhi": "mul_hi"}


def emit_kernels(
    kernels: Sequence[DeviceKernel], program: Program, target: Target, strict: bool
) -> str:
    library = Library()
    if strict:
        library.include(STRICT)
    bodies = [_Kernel(kernel, program.hopeful, strict, library) for kernel in kernels]
    functions = "\n".join(body.function(f"kernel{n}") for n, body in enumerate(bodies))
    return with_manifests(f"{library}{functions}", [body.manifest for body in bodies])


def is_by_value(about: Manifest) -> bool:
    """Whether a kernel's record fits among its parameters. If not, it comes in a buffer."""
    return 8 * (about.words + len(about.buffers) + 1) <= _PARAMETER_BYTES


def _is_a_term(e: Expr) -> TypeGuard[Op]:
    return isinstance(e, Op) and e.tag == "offset"


def _stored(dtype: Type) -> Type:
    return integer(8, signed=False) if dtype == BOOL else dtype


class _Kernel(Level):
    limb_bits = 64

    def __init__(self, kernel: DeviceKernel, hopeful: bool, strict: bool, library: Library) -> None:
        super().__init__(kernel, hopeful)
        self.strict, self.library, self.spelled = strict, library, library.spelled
        self.pointers: dict[Buffer, tuple[str, str]] = {}  # each one's name and address space
        self.runs: dict[Stmt, Run] = {}
        # C assumes that elements of different types never overlap, unless they are moved as bytes.
        dtypes = Counter(region for region, _ in {(b.region, b.dtype) for b in self.places})
        self.as_bytes = {b for b in self.places if b.unit < b.dtype.size or dtypes[b.region] > 1}

    def function(self, name: str) -> str:
        record = f"Record{self.kernel.words}"
        self.library.include(f"typedef struct {{ uint words[{2 * self.kernel.words}]; }} {record};")
        parameters = [f"{record} record" if is_by_value(self.manifest) else "global uint *record"]
        parameters += map(self.parameter, self.places)
        parameters += ["global uint *report"] * self.manifest.reports
        self.perform()
        size = f"__attribute__((reqd_work_group_size({self.kernel.threads}, 1, 1)))"
        return f"kernel {size}\nvoid {name}({', '.join(parameters)}) {{\n{self.body}\n}}\n"

    def parameter(self, buffer: Buffer) -> str:
        """A pointer to all of the memory that the buffer lies in."""
        is_written = buffer.region in written_regions(self.kernel.stmts)
        is_alone = sum(other.region is buffer.region for other in self.places) == 1
        # A compiler may keep what a restricted pointer points to in a register, across barriers.
        is_restricted = not is_written or (is_alone and not self.together)
        memory, name, const = self.name("memory"), self.name("array"), "const " * (not is_written)
        item = "uchar" if buffer in self.as_bytes else self.spelled(_stored(buffer.dtype))
        offset = self.from_words([self.record(self.places[buffer] + k) for k in (0, 1)], INT64)
        pointer = f"{const}global {item} *"
        self.line(f"{pointer}{name} = ({pointer})({memory} + {offset});")
        self.pointers[buffer] = name, "global"
        return f"{const}global uchar *{'restrict ' * is_restricted}{memory}"

    # Values

    def declaration(self, name: str, type: Type, value: str | None) -> str:
        return f"{self.spelled(type)} {name}{'' if value is None else f' = {value}'};"

    def constant(self, e: Const) -> str:
        type, name = e.type, self.spelled(e.type)
        if type == BOOL:
            return str(e.value).lower()
        if type.is_float and type.bits == 16:
            return f"(ushort){constant(e, 1).name}"
        if type.is_float:
            value = rounded(e.value, type).item()
            if math.isfinite(value):
                return f"({value!r}{'f' * (type == FLOAT32)})"
            sign = "-" * (math.copysign(1, value) < 0)
            return f"({sign}({name}){'NAN' if math.isnan(value) else 'INFINITY'})"
        value, suffix = wrapped(e.value, type), "u" * (not type.signed) + "l" * (type.bits == 64)
        if type.bits < 32:
            return f"({name}){value}"
        if value >= 0:
            return f"{value}{suffix}"
        return f"({value}{suffix})" if value > type.limits[0] else f"({value + 1}{suffix} - 1)"

    def compute(self, e: Op) -> str:
        """C fuses a product with a sum only within one expression."""
        if e.name in ("add", "sub") and e.type.is_float and not self.strict:
            for at, arg in enumerate(e.args):
                if isinstance(arg, Op) and arg.name == "mul" and arg not in self.known:
                    terms = [self.get(e.args[1 - at])]
                    terms.insert(at, super().compute(arg))
                    return self.operation(e, *terms)
        return super().compute(e)

    def operation(self, e: Op, *args: str) -> str:
        x, source, name = args[0], e.args[0].type, self.spelled(e.type)
        match e.name:
            case "select":
                return "{} ? {} : {}".format(*args)
            case "likely":
                return x
            case "not" | "neg":
                return ("!" if e.name == "not" else "-") + x
            case "cast" | "resize":
                return self.converted(x, source, e.type)
            case "bit_length":
                return f"{source.bits} - clz({x})"
            case "mulhi" if source.bits < 64:  # PoCL's `mul_hi` is far slower
                return f"({name})((ulong){x} * {args[1]} >> {source.bits})"
            case "bits":
                return f"as_{name}({x})"
            case "and" | "or" | "xor" if source == BOOL:
                return f"{x} {'!=' if e.name == 'xor' else 2 * SIGNS[e.name]} {args[1]}"
            case "add" | "sub" | "mul" | "shl" if source.is_int and e.tag != "exact":
                # Only unsigned integers wrap, and C would make the short ones signed.
                unsigned = self.spelled(integer(max(source.bits, 32), signed=False))
                if unsigned != name:
                    return f"({name})(({unsigned}){x} {SIGNS[e.name]} ({unsigned}){args[1]})"
        if e.name in SIGNS:
            return f"{x} {SIGNS[e.name]} {args[1]}"
        function = e.tag if e.name == "math" else e.name
        return f"{_FUNCTIONS.get(function, function)}({', '.join(args)})"

    def converted(self, x: str, old: Type, new: Type) -> str:
        if old.is_float and new.is_float and 16 in (old.bits, new.bits):
            return f"{self.library.converter(old, new)}({x})"
        # A plain cast is undefined for a float that does not fit.
        name = self.spelled(new)
        return f"convert_{name}({x})" if old.is_float and new.is_int else f"({name}){x}"

    def words(self, value: str, type: Type) -> list[str]:
        if type.bits == 64:
            return [f"as_uint2({value}).{half}" for half in "xy"]
        return [f"as_uint({value})" if type == FLOAT32 else f"(uint){value}"]

    def from_words(self, words: Sequence[str], type: Type) -> str:
        name = self.spelled(type)
        if type.bits == 64:
            return f"as_{name}(upsample({words[1]}, {words[0]}))"
        if type == BOOL:
            return f"({words[0]} & 1u) != 0u"
        return f"as_{name}({words[0]})" if type.bits == 32 else f"({name}){words[0]}"

    # Memory

    def sequence(self, stmts: Sequence[Stmt], finish: Callable[[], None] | None = None) -> None:
        runs = runs_in(stmts).items()
        self.runs |= {access: run for access, run in runs if run[0].buffer not in self.as_bytes}
        super().sequence(stmts, finish)

    def offset(self, e: Expr) -> str:
        """A part of an offset. If the host computed a term of it, that may have wrapped."""
        is_whole = not any(_is_a_term(each) and each in self.kernel.passed for each in nodes(e))
        if is_whole and e.type.bits < 64:
            return self.term(e)
        return self.get(e)

    def term(self, e: Expr) -> str:
        if not _is_a_term(e):
            return self.get(e)
        if (e, INT64) not in self.known:
            self.library.include(OFFSET)
            a, b = map(self.term, e.args)
            step = f"OFFSET({self.spelled(e.type)}, {a}, {SIGNS[e.name]}, {b})"
            self.known[e, INT64] = self.let(INT64, step)
        return self.known[e, INT64]

    def index(self, access: Load | Store) -> str:
        """The parts of an offset meet in 64 bits, where they may wrap around the address space."""
        parts = [self.offset(part) for part in access.index] or ["0"]
        scale = access.buffer.unit if access.buffer in self.as_bytes else 1
        if len(parts) == 1 and scale == 1:
            return parts[0]
        total = " + ".join(f"(ulong){part}" for part in parts)
        return f"(long)({total})" + f" * {scale}" * (scale > 1)

    def vector(self, run: Run) -> tuple[str, str]:
        """A run's type, and its place."""
        (array, space), dtype = self.pointers[run[0].buffer], _stored(run[0].buffer.dtype)
        type = f"{self.spelled(dtype)}{len(run)}"
        return type, f"*({space} {type} *)({array} + {self.index(run[0])})"

    def load(self, load: Load) -> list[str]:
        (array, _), dtype = self.pointers[load.buffer], load.buffer.dtype
        if run := self.runs.get(load):
            if load is run[0]:
                (type, place), self.known[run] = self.vector(run), self.name()
                self.line(f"{type} {self.known[run]} = {place};")
            value = f"{self.known[run]}.s{run.index(load):x}"
        elif load.buffer in self.as_bytes and dtype.size > 1:
            value = f"as_{self.spelled(dtype)}(vload{dtype.size}(0, {array} + {self.index(load)}))"
        else:
            value = f"{array}[{self.index(load)}]"
        return [value + " != 0" * (dtype == BOOL)]

    def store(self, store: Store) -> None:
        (array, space), dtype = self.pointers[store.buffer], store.buffer.dtype
        if run := self.runs.get(store):
            if store is run[-1]:
                (type, place), item = self.vector(run), self.spelled(_stored(dtype))
                values = [f"({item}){self.get(s.value)}" for s in run if isinstance(s, Store)]
                self.line(f"{place} = ({type})({', '.join(values)});")
            return
        value, at, size = self.get(store.value), self.index(store), dtype.size
        if store.adds:
            place = f"({space} {self.spelled(dtype)} *)({array} + {at})"
            self.line(f"{self.library.adder(dtype, space)}({place}, {value});")
        elif store.buffer in self.as_bytes and size > 1:
            self.line(f"vstore{size}(as_uchar{size}({value}), 0, {array} + {at});")
        else:
            self.line(f"{array}[{at}] = {value};")

    def allocate(self, alloc: Alloc, is_shared: bool) -> None:
        assert alloc.constant_bytes is not None
        name, dtype = self.name("array"), _stored(alloc.buffer.dtype)
        count = max(alloc.constant_bytes // dtype.size, 1)
        space = "local" if is_shared else "private"
        self.pointers[alloc.buffer] = name, space
        aligned = " __attribute__((aligned(16)))"
        self.declarations.append(f"{space} {self.spelled(dtype)} {name}[{count}]{aligned};")
        if not is_shared:  # always, as memory that was never written need not keep one value
            self.line(f"for (int at = 0; at < {count}; at++) {name}[at] = 0;")

    def array(self, name: str, count: int, is_shared: bool) -> None:
        self.declarations.append(f"{'local ' * is_shared}uint {name}[{count}];")

    # Threads and the host

    def number(self, axis: str) -> str:
        return f"(uint)get_{'group' if axis == 'blockIdx.x' else 'local'}_id(0)"

    def wait(self, orders_arrays: bool) -> None:
        is_needed = orders_arrays and any(is_written for _, is_written in self.manifest.buffers)
        self.line(f"barrier(CLK_LOCAL_MEM_FENCE{' | CLK_GLOBAL_MEM_FENCE' * is_needed});")

    def record(self, at: int) -> str:
        return f"record{'.words' * is_by_value(self.manifest)}[{at}]"

    def post(self, at: str, word: str) -> None:
        self.line(f"report[{at}] = {word};")

    def count_failure(self) -> str:
        return f"atomic_inc(report + {manifest.FAILURES})"
