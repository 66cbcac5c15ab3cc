"""Random graphs of tensor expressions, each with its meaning in plain Python.

Every expression is written twice, and its dtype is found by NumPy from sample values. Floats are
small multiples of a quarter, so the order of a sum hardly matters.

    python tests/te_graphs.py FIRST_SEED COUNT
"""

import random
from functools import partial
from typing import NamedTuple

import numpy as np
import random_kernels
from machines import CPU, EAGER, EMULATED_EAGER, PLAIN, TINY
from reference import Reference, compare, define, fenced

import narrowgauge as ng
from narrowgauge import te

INT_DTYPES = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64"]
EXTENTS = ["m", "m", "m", "n", "n", "n", "1", "3", "5", "n * 2", "m + 1", "(n + 2) // 2"]


class Term(NamedTuple):
    te: str
    python: str
    sample: object  # a 1 of its dtype, or Python's own if it is weak


class Array(NamedTuple):
    name: str
    shape: tuple[str, ...]
    sample: object

    @property
    def dtype(self):
        return np.asarray(self.sample).dtype

    @property
    def extents(self):
        return f"({''.join(extent + ', ' for extent in self.shape)})"


def both(form, sample, *parts, python=None):
    return Term(
        form.format(*(part.te for part in parts)),
        (python or form).format(*(part.python for part in parts)),
        sample,
    )


def one(dtype):
    return np.dtype(dtype).type(1)


def promoted(*terms):
    """A product of ones has the dtype that NumPy gives to the operands together."""
    sample = 1
    for term in terms:
        sample = sample * term.sample
    return sample


def first_best(choose, pairs):
    """The position that `np.argmin` or `np.argmax` picks from pairs of a position and a value."""
    nans = [at for at, value in pairs if value != value]
    return nans[0] if nans else choose(pairs, key=lambda pair: pair[1])[0]


def extreme(choose, values):
    return next((value for value in values if value != value), None) or choose(values)


class Writer:
    """Writes expressions. `scope` maps each index to its extent, the innermost last."""

    def __init__(self, rng, dtypes):
        self.rng, self.dtypes, self.arrays, self.axes = rng, dtypes, [], 0

    def pick(self, **weights):
        return self.rng.choices(list(weights), weights.values())[0]

    def index(self, scope):
        name = self.rng.choice([*scope, *scope, "m", "n", str(self.rng.randrange(-2, 6))])
        return both(f"({name})", 1)

    def subscript(self, extent, scope, depth):
        fitting = [name for name, own in scope.items() if own == extent]
        match self.pick(same=12 * bool(fitting), reversed=bool(fitting), clamp=2, mod=1, raw=0.15):
            case "same":
                return both(self.rng.choice(fitting), 1)
            case "reversed":
                return both(f"{extent} - 1 - {self.rng.choice(fitting)}", 1)
            case "clamp":
                form, at = f"te.clip({{}}, 0, {extent} - 1)", self.integer(scope, depth)
                return both(form, 1, at, python=f"min(max({{}}, 0), {extent} - 1)")
            case "mod":
                return both(f"{{}} % ({extent})", 1, self.integer(scope, depth))
        return self.index(scope)

    def element(self, kinds, scope, depth):
        arrays = [array for array in self.arrays if array.dtype.kind in kinds]
        array = self.rng.choice(arrays + arrays[-1:] * 2)
        parts = [self.subscript(extent, scope, min(depth - 1, 1)) for extent in array.shape]
        return both(f"{array.name}[{'{}, ' * len(parts) or '()'}]", array.sample, *parts)

    def padded(self, scope):
        """An element whose subscripts would be out of bounds but for a condition."""
        array = self.rng.choice([a for a in self.arrays if a.shape and a.dtype.kind in "iu"])
        parts = [f"{self.index(scope).te} + {self.rng.randrange(-2, 2)}" for _ in array.shape]
        tests = [f"0 <= {at}, {at} < {n}" for at, n in zip(parts, array.shape, strict=True)]
        element, inside = f"{array.name}[{', '.join(parts)}]", ", ".join(tests)
        python = f"({element} if all([{inside}]) else 0)"
        return Term(f"te.if_then_else(te.all({inside}), {element}, 0)", python, array.sample)

    def condition(self, scope, depth):
        if depth > 0 and self.rng.random() < 0.3:
            name, word = self.rng.choice([("all", "and"), ("any", "or")])
            parts = self.condition(scope, depth - 1), self.condition(scope, depth - 1)
            return both(f"te.{name}({{}}, {{}})", True, *parts, python=f"({{}} {word} {{}})")
        symbol = self.rng.choice(["<", "<=", ">", ">=", "==", "!="])
        return both(f"({{}} {symbol} {{}})", True, self.integer(scope, depth), self.index(scope))

    def choice(self, value, scope, depth):
        test, a, b = self.condition(scope, depth), value(scope, depth), value(scope, depth)
        python = "({1} if {0} else {2})"
        return both("te.if_then_else({}, {}, {})", promoted(a, b), test, a, b, python=python)

    def converted(self, term):
        dtype = self.rng.choice(self.dtypes)
        if self.rng.random() < 0.3:
            dtype = self.dtypes[-1] if self.dtypes[-1][0] == "i" else "int16"
            return both(
                f"te.add({{}}, 0).astype('{dtype}')", one(dtype), term, python=f"np.{dtype}({{}})"
            )
        form = f"ng.{self.rng.choice(['wrap', 'saturate'])}({{}}, '{dtype}')"
        return both(form.format("te.add({}, 0)"), one(dtype), term, python=form)

    def integer(self, scope, depth):
        if depth <= 0:
            return self.element("iu", scope, 0) if depth == 0 else self.index(scope)
        depth -= 1
        match self.pick(
            leaf=4, index=1, ring=6, divide=2, extreme=1, choice=1, pad=1, cast=1, fold=2
        ):
            case "leaf":
                return self.element("iu", scope, depth)
            case "index":
                return self.index(scope)
            case "ring":
                a, b = self.integer(scope, depth), self.integer(scope, depth)
                return both(f"({{}} {self.rng.choice('+++--**&|^')} {{}})", promoted(a, b), a, b)
            case "divide":
                a, b = self.integer(scope, depth), self.integer(scope, depth - 1)
                divisor = self.rng.choice(["3", "4", "(abs({}) + 1)", "(n + 1)", "({} | 1)"])
                sample = promoted(a, b) if "{}" in divisor else a.sample
                return both(f"({{}} {self.rng.choice(['//', '%'])} {divisor})", sample, a, b)
            case "extreme":
                a, b = self.integer(scope, depth), self.integer(scope, depth)
                name = self.rng.choice(["min", "max"])
                return both(
                    f"te.{name}imum({{}}, {{}})", promoted(a, b), a, b, python=name + "({}, {})"
                )
            case "choice":
                return self.choice(self.integer, scope, depth)
            case "pad":
                return self.padded(scope)
            case "cast":
                return self.converted(self.integer(scope, depth))
        return self.reduction(self.integer, scope, depth)

    def real(self, scope, depth):
        depth -= 1
        match self.pick(leaf=3, add=3, scale=2, mix=1, choice=1, fold=2) if depth >= 0 else "leaf":
            case "leaf":
                return self.element("f", scope, depth)
            case "add":
                a, b = self.real(scope, depth), self.real(scope, depth)
                return both(f"({{}} {self.rng.choice('+-')} {{}})", promoted(a, b), a, b)
            case "scale":
                a = self.real(scope, depth)
                return both(f"({{}} * {self.rng.choice([0.5, -2, 3.0])})", a.sample, a)
            case "mix":
                a, b = self.real(scope, depth), self.integer(scope, depth)
                return both("({} * ({} % 4))", promoted(a, b), a, b)
            case "choice":
                return self.choice(self.real, scope, depth)
        return self.reduction(self.real, scope, depth)

    def reduction(self, value, scope, depth):
        names = ["sum", "sum", "sum", "min", "max"] + ["argmin", "argmax"] * (value == self.integer)
        name, inner, axes, loops = self.rng.choice(names), dict(scope), [], ""
        for _ in range(1 if "arg" in name else self.rng.choice([1, 1, 2])):
            self.axes += 1
            k, extent = f"k{self.axes}", self.rng.choice(EXTENTS)
            ends = f"0, {extent}"
            if inner and self.rng.random() < 0.15:
                outer = self.rng.choice(list(inner))
                ends, extent = self.rng.choice([f"0, {outer} + 1", f"1, {outer}"]), inner[outer]
            axes.append(f"{k} := te.reduce_axis(({ends}), '{k}')")
            inner[k], loops = extent, f"{loops} for {k} in range({ends})"
        if "arg" in name and self.rng.random() < 0.5:
            term = both("f[{}]", 1.0, self.subscript(self.arrays[0].shape[0], inner, 0))
        else:
            term = value(inner, depth)
        # A reduction that ignores the innermost index is evaluated early, so its error comes first.
        term = both(f"({{}} + 0 * {[*scope, k][-2 if scope else -1]})", term.sample, term)
        options, init = "", ""
        if self.rng.random() < 0.3:
            test = self.condition(inner, 0)
            options, loops = f", where={test.te}", f"{loops} if {test.python}"
        if "arg" not in name and self.rng.random() < (0.7 if options else 0.1):
            options, init = options + ", init=2", "2, "
        text = f"te.{name}(axis=[{', '.join(axes)}], expr={term.te}{options})"
        if "arg" in name:
            return Term(text, f"first_best({name[3:]}, [({k}, {term.python}){loops}])", 1)
        if name == "sum":
            return Term(text, f"sum(({term.python}{loops}), {init or 0})", term.sample)
        return Term(text, f"extreme({name}, [{init}*({term.python}{loops})])", term.sample)

    def body(self, scope):
        value = self.integer if self.rng.random() < 0.7 else self.real
        match self.pick(plain=5, fold=3, centred=1 * bool(scope)):
            case "plain":
                term = value(scope, self.rng.randrange(1, 4))
            case "fold":
                term = self.reduction(value, scope, self.rng.randrange(2))
            case "centred":  # by a count that cannot raise, and so may be evaluated early
                outer, rest = next(iter(scope)), value(scope, 1)
                count = f"te.sum(axis=(r := te.reduce_axis((0, n))), expr=r < {outer})"
                python = f"sum(r < {outer} for r in range(n))"
                term = both("({} - {})", rest.sample, rest, Term(count, python, 1))
        is_narrow = isinstance(term.sample, np.integer) and term.sample.itemsize < 8
        is_tiny = value == self.integer and "int64" not in self.dtypes
        return self.converted(term) if is_tiny or (is_narrow and self.rng.random() < 0.8) else term


class Graph:
    """`tensors` is the list for `te.kernel`, and `stages` has the names of the stages in order."""

    def __init__(self, seed, word=64):
        rng = random.Random(seed)
        writer = Writer(rng, INT_DTYPES if word == 64 else INT_DTYPES[:4])

        def shape(ranks):
            return tuple(rng.choices(EXTENTS, k=rng.choice(ranks)))

        writer.arrays += [
            Array("f", shape([1]), one(rng.choice(["float32", "float64"]))),
            Array("g", shape([2]), one("float32")),
            Array("a", ("m", "n"), one(rng.choice(writer.dtypes))),
            Array("b", shape([0, 1, 1, 2, 3]), one(rng.choice(writer.dtypes))),
        ]
        self.inputs, self.word = list(writer.arrays), word
        built = [f"{v} = te.var('{v}', '{rng.choice(['int32', 'int64'])}')" for v in "mn"]
        built += [
            f"{x.name} = te.placeholder({x.extents}, '{x.dtype}', '{x.name}')" for x in self.inputs
        ]
        meanings = {}
        for name in "STUV"[: rng.randrange(1, 5)]:
            extents = rng.choice([writer.arrays[-1].shape, ("m", "n"), shape([0, 1, 1, 2, 2, 3])])
            scope = dict(zip("ijl", extents, strict=False))
            term = writer.body(scope)
            writer.arrays.append(array := Array(name, extents, term.sample))
            indices = ", ".join(scope)
            built.append(
                f"{name} = te.compute({array.extents}, lambda {indices}: {term.te}, '{name}')"
            )
            target = f"({indices},)" if scope else "()"
            meanings[array] = (
                f"for {target} in np.ndindex({array.extents}): {name}[{target}] = {term.python}"
            )
        *earlier, last = meanings
        # A stage that nothing reads would not run at all.
        self.outputs = [
            x
            for x in earlier
            if rng.random() < 0.2 or not any(f"{x.name}[" in line for line in built)
        ] + [last]
        self.stages = [array.name for array in meanings]
        names = ", ".join(array.name for array in self.inputs + self.outputs)
        plain = ["m, n = a.shape"]
        for x, meaning in meanings.items():
            plain += [f"{x.name} = np.empty({x.extents}, '{x.dtype}')"] * (x not in self.outputs)
            plain.append(meaning)
        sources = (
            _function("build()", [*built, f"return [{names}]"]),
            _function(f"run({names})", plain),
        )
        self.source = "\n".join(sources)
        build, run = map(define, sources)
        build.__globals__["te"] = te
        run.__globals__.update(extreme=extreme, first_best=first_best)
        self.tensors, self.reference = build(), Reference(run, word)

    def arguments(self, seed):
        rng = np.random.default_rng(seed)
        sizes = {v: int(rng.choice([0, 1, 2, 3, 3, 4, 5, 5, 7, 7, 9, 9, 17])) for v in "mn"}
        arrays = []
        for array in self.inputs + self.outputs:
            shape = eval(array.extents, dict(sizes))
            if array.dtype.kind == "f":
                data = np.array(rng.integers(-8, 9, shape) / 4)
                data[rng.random(shape) < 0.1 * (array.name == "f")] = np.nan
            else:
                limits, most = np.iinfo(array.dtype), int(rng.choice([4, 4, 10, 100, 2**40]))
                data = rng.integers(max(-most, limits.min), min(most, limits.max), shape)
            data, at_end = np.array(data, array.dtype), rng.random() < 0.5
            is_transposed = seed // 100 % 7 == len(arrays)
            arrays.append(fenced(data.T, at_end).T if is_transposed else fenced(data, at_end))
        return arrays

    def compare(self, kernel, seed):
        """Runs a kernel of this graph and Python on one launch. Gives the error of both, if any."""
        try:
            return compare(kernel, self.reference, lambda: self.arguments(seed), rtol=1e-5)
        except Exception as error:
            shapes = [array.shape for array in self.arguments(seed)]
            error.add_note(f"launch {seed} of {kernel} with {shapes}\n{self.source}")
            raise


def _function(header, lines):
    return f"def {header}:\n" + "".join(f"    {line}\n" for line in lines)


def overlapping(kernel, source, *arrays):
    """Runs a kernel with its last output laid over one of its inputs."""
    *moved, out = arrays
    memory = np.zeros(max(arrays[source].nbytes, out.nbytes), np.uint8)
    moved[source], result = (np.ndarray(x.shape, x.dtype, memory) for x in (arrays[source], out))
    moved[source][...] = arrays[source]
    kernel(*moved, result)
    out[...] = result


def check(seed, launches=4):
    """Compares one graph with Python. Gives the error of each launch, or None."""
    rng = random.Random(-seed)
    target = rng.choice([CPU, EAGER, EAGER, PLAIN, TINY, EMULATED_EAGER])
    graph = Graph(seed, target.word)
    kernel = te.kernel(graph.tensors, target=target, min_bits=rng.choice([None, *target.widths]))
    run = partial(overlapping, kernel, rng.choice([1, 2, 2])) if rng.random() < 0.25 else kernel
    errors = []
    for number in range(launches):
        try:
            errors.append(graph.compare(run, seed * 100 + number))
        except (ng.TargetError, MemoryError):  # 16 bits address only so much
            assert target is TINY
    return errors


if __name__ == "__main__":
    random_kernels.main(check)
