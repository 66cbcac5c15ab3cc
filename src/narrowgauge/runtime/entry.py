"""The native entry: from Python's arguments to a variant and back, with no Python in between.

Each variant is a built-in function around `ng_call` and a *plan*, an array of words that says
what it takes. A call that it does not take goes on to the next variant, and after the last to
Python, which converts arguments, compiles, and raises errors.
"""

from ..codegen import abi
from ..codegen.text import Module
from . import interrupts, pool
from .devices import launches
from .scratch import ARRAY_DATA
from .words import Code, Word, define

CALL = "ng_call"
TENSORS = "ng_tensors"  # what the entry knows of torch's tensors

# The words of a plan. After them come the watches, and then the arguments.
ARGUMENTS, CAPTURED, WATCHES, INPUTS, ADMIT, RUN, NEXT, FINISH, ALLOCATE, NDARRAY = range(10)
DEVICE, KERNELS, FIRST_ARRAY, PLAN_WORDS = range(10, 14)  # for a GPU's variant; else 0
TENSOR_TYPE, DESCRIBE, CURRENT_STREAM, NEEDS_GRADIENT, IS_NEGATED = range(5)
STORAGE_OFFSET, COUNT_WRITE, STREAM_NAME, TENSOR_FACTS = range(5, 9)
HOLDER, KEY, VALUE, IS_DICT, WATCH_WORDS = range(5)
(KIND, TYPE, OBJECT, NDIM, LAYOUT, SIZE, SHIFT, WRITTEN, DLPACK_TYPE, ARGUMENT_WORDS) = range(10)
ARRAY, INT, UNSIGNED, FLOAT, BOOL = range(5)  # kinds
LAYOUTS = ("contiguous", "strided", "misaligned")

# Offsets in structures whose layout CPython, NumPy and DLPack keep stable
_TYPE = 1
_ARRAY_SHAPE, _ARRAY_STRIDES, _ARRAY_DTYPE, _DTYPE_TYPE = 4, 5, 7, 2  # words
_ARRAY_NDIM, _ARRAY_FLAGS, _DTYPE_ORDER = 24, 64, 26  # bytes
_WRITEABLE = 0x400
_TENSOR_DATA, _TENSOR_SHAPE, _TENSOR_STRIDES, _TENSOR_OFFSET, _TENSOR_WORDS = 0, 3, 4, 5, 6
_TENSOR_DEVICE, _TENSOR_ORDINAL, _TENSOR_NDIM, _TENSOR_DTYPE = 8, 12, 16, 20
_ON_THE_CPU = 1
_LOW_ADDRESS = 1 << 40  # below this, a tensor may be a view of memory that has been freed


def emit(module: Module) -> None:
    module.declarations[TENSORS] = f"@{TENSORS} = global [{TENSOR_FACTS} x i64] zeroinitializer"
    define(module, "ng_array", _array)
    define(module, "ng_scalar", _scalar)
    define(module, "ng_unpack", _unpack)
    define(module, "ng_stream", _stream)
    define(module, CALL, _call)


def _is_false(c: Code, result: Word) -> Word:
    """Whether a new reference, which may be null after an error, is to False."""
    with c.when(result.is_(0)):
        c.call("PyErr_Clear")
    c.call("Py_DecRef", result)
    return result.is_(c.address("_Py_FalseStruct"))


def _array(c: Code, item: Word, wanted: Word, inputs: Word, plan: Word) -> Word:
    """Writes an array's address, extents and strides, by the rules of `signature.geometry`."""
    tensors, tensor = c.address(TENSORS), c.stack(_TENSOR_WORDS)
    ndim, size = wanted[NDIM], wanted[SIZE]
    shape, strides, scale = c.variable(0), c.variable(0), c.variable(1)
    is_numpy = item[_TYPE].is_(plan[NDARRAY])
    with c.when(is_numpy):
        dtype = item[_ARRAY_DTYPE]
        is_wrong = dtype[_DTYPE_TYPE].is_not(wanted[TYPE]) | dtype.field(_DTYPE_ORDER, 8).is_(
            ord(">")
        )
        is_locked = wanted[WRITTEN] & (item.field(_ARRAY_FLAGS, 32) & _WRITEABLE).is_(0)
        c.give(0, when=is_wrong | is_locked | item.field(_ARRAY_NDIM, 32).is_not(ndim))
        inputs[0], shape.value, strides.value = (
            item[ARRAY_DATA],
            item[_ARRAY_SHAPE],
            item[_ARRAY_STRIDES],
        )
    with c.when(is_numpy.is_(0)):
        c.give(0, when=item[_TYPE].is_not(tensors[TENSOR_TYPE]))
        c.give(
            0, when=_is_false(c, c.call("PyObject_GetAttr", item, tensors[NEEDS_GRADIENT])).is_(0)
        )
        c.give(
            0, when=_is_false(c, c.call("PyObject_CallOneArg", tensors[IS_NEGATED], item)).is_(0)
        )
        with c.when(c.call(tensors[DESCRIBE], item, tensor, returns="i32")):
            c.call("PyErr_Clear")
            c.give(0)
        is_wrong = tensor.field(_TENSOR_DTYPE, 32).is_not(wanted[DLPACK_TYPE])
        memory = c.variable(_ON_THE_CPU)
        with c.when(plan[DEVICE]):
            memory.value = plan[DEVICE][launches.MEMORY]
            c.give(0, when=tensor.field(_TENSOR_ORDINAL, 32).is_not(plan[DEVICE][launches.ORDINAL]))
        is_wrong |= tensor.field(_TENSOR_DEVICE, 32).is_not(memory.value)
        c.give(0, when=is_wrong | tensor.field(_TENSOR_NDIM, 32).is_not(ndim))
        inputs[0] = tensor[_TENSOR_DATA] + tensor[_TENSOR_OFFSET]
        with c.when(inputs[0] < _LOW_ADDRESS):  # such a view's address is just its offset
            offset = c.call("PyObject_CallOneArg", tensors[STORAGE_OFFSET], item)
            start = inputs[0] - c.call("PyLong_AsLongLong", offset) * size
            _is_false(c, offset)
            c.give(0, when=offset.is_(0) | start.is_(0) | inputs[0].is_(0))
        shape.value, strides.value, scale.value = (
            tensor[_TENSOR_SHAPE],
            tensor[_TENSOR_STRIDES],
            size,
        )
    expected, odd_bits, is_strided = c.variable(size), c.variable(0), c.variable(0)
    shift = c.choose(wanted[LAYOUT].is_(LAYOUTS.index("misaligned")), 0, wanted[SHIFT])
    with c.count(ndim) as back:
        axis = ndim - back - 1
        extent, stride = shape.value[axis], strides.value[axis] * scale.value
        stride = c.choose(extent > 1, stride, 0)
        is_strided.value |= (extent > 1) & stride.is_not(expected.value)
        odd_bits.value |= stride
        expected.value *= extent
        inputs[axis + 1], inputs[axis + ndim + 1] = extent, stride >> shift
    with c.when(expected.value.is_(0)):
        is_strided.value = odd_bits.value = 0
        c.call("memset", inputs + (ndim + 1) * 8, 0, ndim * 8)
    is_misaligned = (odd_bits.value | inputs[0]) & (size - 1)
    return c.choose(is_misaligned, LAYOUTS.index("misaligned"), is_strided.value).is_(
        wanted[LAYOUT]
    )


def _scalar(c: Code, item: Word, wanted: Word, inputs: Word) -> Word:
    kind, is_its_type, overflow = wanted[KIND], item[_TYPE].is_(wanted[TYPE]), c.stack(1)
    with c.when(is_its_type.is_(0)):
        c.give(0, when=kind.is_not(INT))
        c.give(
            0, when=c.call("PyType_IsSubtype", item[_TYPE], wanted[OBJECT], returns="i32").is_(0)
        )
    with c.when(kind.is_(FLOAT)):
        inputs[0] = c.call("PyFloat_AsDouble", item, returns="double")
        c.give(1)
    with c.when(kind.is_(BOOL)):
        inputs[0] = item.is_not(c.address("_Py_FalseStruct"))
        c.give(1)
    inputs[0] = c.call("PyLong_AsLongLongAndOverflow", item, overflow)
    with c.when(kind.is_(UNSIGNED) & overflow.field(0, 32).is_(1)):
        inputs[0] = c.call("PyLong_AsUnsignedLongLong", item)
        with c.when(c.call("PyErr_Occurred").is_(0)):
            c.give(1)
    with c.when(c.call("PyErr_Occurred")):
        c.call("PyErr_Clear")
        c.give(0)
    return kind.is_(INT) & overflow.field(0, 32).is_(0)


def _unpack(c: Code, plan: Word, args: Word, inputs: Word) -> Word:
    """Whether the call is one for this variant, and if so whether it is brief or long."""
    cursor, filled = c.variable(plan + PLAN_WORDS * 8), c.variable(inputs)
    with c.count(plan[WATCHES]):
        watch = cursor.value
        with c.when(watch[IS_DICT]):
            c.give(0, when=c.call("PyDict_GetItem", watch[HOLDER], watch[KEY]).is_not(watch[VALUE]))
        with c.when(watch[IS_DICT].is_(0)):
            found = c.call("PyObject_GetAttr", watch[HOLDER], watch[KEY])
            _is_false(c, found)
            c.give(0, when=found.is_not(watch[VALUE]))
        cursor.value += WATCH_WORDS * 8
    first = cursor.value
    with c.count(plan[ARGUMENTS] + plan[CAPTURED]) as at:
        wanted = cursor.value
        item = c.choose(at < plan[ARGUMENTS], args + at * 8, wanted + OBJECT * 8)[0]
        with c.when(wanted[KIND].is_(ARRAY)):
            c.give(0, when=c.call("ng_array", item, wanted, filled.value, plan).is_(0))
        with c.when(wanted[KIND].is_not(ARRAY)):
            c.give(0, when=c.call("ng_scalar", item, wanted, filled.value).is_(0))
        filled.value += wanted[NDIM] * 16 + 8
        cursor.value += ARGUMENT_WORDS * 8
    filled.value[0] = c.address(pool.STATE).watch(pool.THREADS)
    length, tensors = c.call(plan[ADMIT], inputs), c.address(TENSORS)
    with c.when(length), c.when(tensors[TENSOR_TYPE]), c.count(plan[ARGUMENTS]) as at:
        is_tensor = args[at][_TYPE].is_(tensors[TENSOR_TYPE])
        with c.when(is_tensor & first[at * ARGUMENT_WORDS + WRITTEN]):  # as `arguments.count_write`
            one = c.call("PyTuple_New", 1)
            c.call("PyTuple_SetItem", one, 0, c.call("Py_NewRef", args[at]))
            _is_false(c, c.call("PyObject_CallOneArg", tensors[COUNT_WRITE], one))
            c.call("Py_DecRef", one)
    return length


def _stream(c: Code, plan: Word, args: Word) -> Word:
    """The stream that a GPU's arrays are used on: torch's current one, or as Python has noted."""
    tensors, found = c.address(TENSORS), c.stack(1)
    c.give(0, when=plan[FIRST_ARRAY] < 0)
    array, found[0] = args[plan[FIRST_ARRAY]], 0
    with c.when(array[_TYPE].is_(tensors[TENSOR_TYPE])):
        device = plan[DEVICE]
        c.call(tensors[CURRENT_STREAM], device[launches.MEMORY], device[launches.ORDINAL], found)
        c.give(found[0])
    number = c.call("PyObject_GetAttr", array, tensors[STREAM_NAME])
    stream = c.call("PyLong_AsVoidPtr", number)
    c.call("Py_DecRef", number)
    return stream


def _call(c: Code, owner: Word, args: Word, count: Word, keywords: Word) -> Word:
    plan = c.call("PyLong_AsVoidPtr", owner)
    inputs, outcome = c.stack(plan[INPUTS]), c.stack(abi.OUTCOME_WORDS)
    length, status = c.variable(0), c.variable(0)
    with c.when(keywords.is_(0) & count.is_(plan[ARGUMENTS])):
        length.value = c.call("ng_unpack", plan, args, inputs)
    with c.when(length.value.is_(0)):
        c.give(c.call("PyObject_Vectorcall", plan[NEXT], args, count, keywords))
    outcome[abi.RETURNED], outcome[abi.ALLOCATOR], outcome[abi.ARRAYS] = 0, plan[ALLOCATE], 0
    outcome[abi.STREAM] = 0
    with c.when(plan[DEVICE]):
        outcome[abi.DEVICE], outcome[abi.KERNELS] = plan[DEVICE], plan[KERNELS]
        outcome[abi.STREAM] = c.call("ng_stream", plan, args)
    with c.when(length.value.is_(abi.BRIEF)):
        status.value = c.call(plan[RUN], inputs, outcome)
    with c.when(length.value.is_(abi.LONG)):
        runner = c.choose(plan[DEVICE], c.address(launches.RUN), c.address(interrupts.RUN))
        thread = c.call("PyEval_SaveThread")
        status.value = c.call(runner, inputs, outcome, plan[RUN])
        c.call("PyEval_RestoreThread", thread)
    none, arrays = c.address("_Py_NoneStruct"), outcome[abi.ARRAYS]
    with c.when((status.value | outcome[abi.RETURNED] | arrays).is_(0)):
        c.call("Py_IncRef", none)
        c.give(none)
    with c.when(c.call("PyErr_Occurred")):  # as a rule, by a signal's handler
        c.call("Py_DecRef", arrays)
        c.give(0)
    # finish(status and return number, values, arrays, *args)
    passed = c.stack(count + 3)
    code = c.choose(status.value, status.value * 2 + 1, outcome[abi.RETURNED] * 2)
    passed[0] = c.call("PyLong_FromLongLong", code)
    passed[1] = c.call("PyBytes_FromStringAndSize", outcome + abi.VALUES * 8, abi.VALUE_BYTES)
    passed[2] = c.choose(arrays, arrays, none)
    c.call("memcpy", passed + 24, args, count * 8)
    result = c.variable(0)
    with c.when(passed[0].is_not(0) & passed[1].is_not(0)):
        result.value = c.call("PyObject_Vectorcall", plan[FINISH], passed, count + 3, 0)
    for reference in (passed[0], passed[1], arrays):
        c.call("Py_DecRef", reference)
    return result.value
