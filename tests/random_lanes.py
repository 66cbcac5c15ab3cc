"""Random loops made for vectors, dense with branches, swaps and narrowing stores.

    python tests/random_lanes.py FIRST_SEED COUNT

They have hardly any checks, so their branches stay in lanes, and meet LLVM's rules for masks.
"""

import random

import numpy as np
import random_kernels
from machines import CPU, EAGER, OLDER, PLAIN
from reference import Reference, compare, define, fenced

import narrowgauge as ng

ARRAYS, VARIABLES = "abcd", "uvw"
_DTYPES = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "float32", "float64"]


class Writer:
    def __init__(self, rng):
        self.rng, pair = rng, rng.choices(_DTYPES, k=2)
        self.dtypes = {name: np.dtype(rng.choice(pair)) for name in ARRAYS}
        self.step = rng.choice([1, 1, 1, 2, 3, 4])
        self.length = rng.choice(["n", "n", 3, 5, 9, 17, 33, 65])

    def element(self):
        name, offset = self.rng.choice(ARRAYS), self.rng.randrange(self.step)
        return f"{name}[{self.step} * i + {offset}]", self.dtypes[name]

    def value(self, is_float, depth=2):
        pick = self.rng.choice
        if not depth or self.rng.random() < 0.5:
            element, dtype = self.element()
            names = VARIABLES.upper() if is_float else VARIABLES
            return pick([*names, pick("013"), *[element] * 3 * (is_float == (dtype.kind == "f"))])
        x, y = (self.value(is_float, depth - 1) for _ in range(2))
        forms = [f"min({x}, {y})", f"max({x}, {y})", f"({x} if {self.condition()} else {y})"]
        of_integers = [f"({x} {pick('&|^')} {y})", f"({x} >> {pick('137')})", f"({x} + {y} >> 1)"]
        return pick(forms + ([f"-{x}", f"abs({x})"] if is_float else of_integers))

    def condition(self):
        pick, (element, dtype) = self.rng.choice, self.element()
        on_data = f"{element} {pick(['<', '>', '==', '>='])} {self.value(dtype.kind == 'f', 0)}"
        return pick([on_data] * 4 + [f"i % {pick('238')} == 0", f"i {pick('<>')} {pick('0148')}"])

    def statements(self, depth):
        for _ in range(self.rng.randint(1, 3)):
            (element, dtype), kind = self.element(), self.rng.random()
            is_float = dtype.kind == "f"
            name = self.rng.choice(VARIABLES.upper() if is_float else VARIABLES)
            fit = (
                "{}" if is_float else f"ng.{self.rng.choice(['wrap', 'saturate'])}({{}}, '{dtype}')"
            )
            if depth and kind < 0.45:
                for header in [f"if {self.condition()}:", "else:"][: self.rng.randint(1, 2)]:
                    yield header
                    yield from (f"    {line}" for line in self.statements(depth - 1))
            elif kind < 0.6:
                yield f"{name}, {element} = {element}, {fit.format(name)}"
            elif kind < 0.75:
                yield f"{name} = {self.value(is_float)}"
            else:
                yield f"{element} = {fit.format(self.value(is_float))}"

    def kernel(self):
        lines = ["u, v, w = 0, 1, 2", "U = V = W = 0.0"]
        for name, dtype in self.dtypes.items():
            variable = self.rng.choice(VARIABLES.upper() if dtype.kind == "f" else VARIABLES)
            lines.append(f"{variable} = {name}[{self.step} * i]")
        lines += [*self.statements(2), *self.statements(1), *self.statements(0)]
        head = f"def kernel({', '.join(ARRAYS)}, n):\n    for i in range({self.length}):\n"
        return head + "".join(f"        {line}\n" for line in lines)

    def arguments(self, seed):
        rng = np.random.default_rng(seed)
        n = int(rng.choice([7, 33, 130, 1025])) if self.length == "n" else self.length
        # Casts wrap, so the large values reach both ends of each integer dtype.
        most = [2**20 if dtype.kind == "f" else 2**40 for dtype in self.dtypes.values()]
        data = (rng.integers(-top, top, n * self.step) >> rng.choice([0, 38]) for top in most)
        pairs = zip(data, self.dtypes.values(), strict=True)
        return [*(fenced(x.astype(dtype), rng.random() < 0.7) for x, dtype in pairs), n]


def check(seed, launches=3, targets=(CPU, EAGER, EAGER, PLAIN, *OLDER)):
    """Compares one kernel with Python. Gives the error of each launch, or None."""
    rng = random.Random(seed)
    writer = Writer(rng)
    function = define(source := writer.kernel())
    kernel, reference = ng.kernel(function, target=rng.choice(targets)), Reference(function)
    try:
        seeds = range(seed * 100, seed * 100 + launches)
        return [compare(kernel, reference, lambda at=at: writer.arguments(at)) for at in seeds]
    except Exception as error:
        error.add_note(f"seed {seed}: {writer.dtypes}\n{source}")
        raise


if __name__ == "__main__":
    random_kernels.main(check)
