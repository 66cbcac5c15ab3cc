"""The C header of an exported kernel."""

import inspect
import zlib
from collections.abc import Iterator

from ..codegen import abi
from ..frontend import Definition, PythonLoops
from ..ir.printer import show
from .entry import Function
from .parameters import Call, Parameter, bounds
from .reports import CODES, MESSAGE_BYTES, NO_RESULT, STRINGS
from .results import Output
from .spelling import comment, element_type, parameter_names, passed_as

_CODES = "".join(f"  {name} = {code},\n" for code, name in enumerate(CODES, 1))
_STRINGS = "".join(f"  const char *{name}; /* {about} */\n" for name, about in STRINGS.items())
_SHARED = f"""\
#ifndef NARROWGAUGE_REPORT_1
#define NARROWGAUGE_REPORT_1
enum {{
  NG_OK = 0,
{_CODES}  NG_NO_RESULT = {NO_RESULT} /* no error, but the kernel returned None */
}};

/* The details of a call. No string is null, and all are UTF-8. */
typedef struct narrowgauge_report {{
  int64_t value; /* the first number in the message, modulo 2^64 */
  int32_t line; /* of the kernel's source */
  int32_t axis; /* of the array, or -1 */
{_STRINGS}  char message[{MESSAGE_BYTES}];
}} narrowgauge_report;
#endif"""


def header(function: Function, definition: Definition) -> str:
    call, outputs = function.call, function.outputs
    names = parameter_names(
        [*(p.name for p in call.parameters), *(o.name for o in outputs), "report"]
    )
    tags = [f"struct {function.name}_{name[:-1]}" for name in names[len(call.parameters) : -1]]
    prototype = "\n".join([f"int {function.name}(", *_parameters(function, names, tags)])
    # Should two kernels have one name, the compiler then sees both, and says so.
    guard = f"NARROWGAUGE_{function.name}_{zlib.crc32(prototype.encode()):08X}"
    target = function.target
    parts = [
        comment(f"Written by narrowgauge, with an object for {target.triple} ({target.cpu})."),
        f"#ifndef {guard}\n#define {guard}",
        "#include <stdbool.h>\n#include <stdint.h>",
        _SHARED,
        *(_structure(o, tag) for o, tag in zip(outputs, tags, strict=True) if o.rank is not None),
        '#ifdef __cplusplus\nextern "C" {\n#endif',
        f"{comment(*_description(function, definition))}\n{prototype}",
        "#ifdef __cplusplus\n}\n#endif",
        comment(*_variants(function)),
        "#endif\n",
    ]
    return "\n\n".join(parts)


def _parameters(function: Function, names: list[str], tags: list[str]) -> Iterator[str]:
    call = function.call
    rows = [(_input_type(parameter), _about(call, parameter)) for parameter in call.parameters]
    places = [*map(_output_type, function.outputs, tags), "narrowgauge_report *"]
    rows += ((type, "written, unless null") for type in places)
    for name, (type, remark) in zip(names, rows, strict=True):
        line = f"    {type}{name}" + (");" if name == names[-1] else ",")
        yield f"{line} {comment(remark)}" if remark else line


def _input_type(parameter: Parameter) -> str:
    if not parameter.is_array:
        return element_type(passed_as(parameter.type)) + " "
    return "const " * (not parameter.is_written) + element_type(parameter.type) + " *"


def _output_type(output: Output, tag: str) -> str:
    return (element_type(output.type) if output.rank is None else tag) + " *"


def _about(call: Call, parameter: Parameter) -> str:
    if not parameter.is_array:
        return bounds(parameter.var) if parameter.var in call.dims else ""
    array = next(array for array in call.program.arrays if array.address is parameter.var)
    shape, strides = map(show, array.buffer.shape or ()), map(show, array.buffer.strides)
    text = f"{parameter.type}[{', '.join(shape)}]"
    return text if array.contiguous else f"{text}, strides [{', '.join(strides)}]"


def _structure(output: Output, tag: str) -> str:
    fields = [f"{'const ' * output.is_const}{element_type(output.type)} *data;"]
    fields += ["void *memory; /* yours to free(); null if the data are not the result's own */"]
    if output.rank:
        fields += [f"int64_t shape[{output.rank}];"]
        fields += [f"int64_t strides[{output.rank}]; /* in elements */"]
    return "\n  ".join([f"{tag} {{", *fields]) + "\n};"


def _description(function: Function, definition: Definition) -> Iterator[str]:
    yield f"The kernel `{definition.name}`. It gives NG_OK, or the code of an error."
    if isinstance(definition, PythonLoops) and (text := inspect.getdoc(definition.function)):
        yield from ("", *text.splitlines())
    codes = (variant.compiled.code for variant in function.variants)
    if any(f"@{name}(" in code for code in codes for name in (abi.SCRATCH, abi.NEW_ARRAY)):
        yield from ("", "It calls calloc and free.")


def _variants(function: Function) -> Iterator[str]:
    yield "A call runs the first variant whose conditions hold."
    for variant in function.variants:
        wording, program = variant.compiled.launch.wording, variant.program
        yield from ("", f"{variant.name}:")
        conditions = [wording.get(e) or show(e) for e in variant.guard]
        conditions += ["its bets on the data are won"] * program.hopeful
        yield from (f"  {condition}" for condition in conditions or ["always"])
        if program.declined:
            yield f"  (on the automatic schedule: {program.declined})"
