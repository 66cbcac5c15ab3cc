"""Random kernels and launches, compared with CPython.

    python tests/random_kernels.py FIRST_SEED COUNT

Floats hold small whole numbers, infinities and NaN, so that every order of summing them agrees.
"""

import random
import sys
import traceback

import numpy as np
from machines import CPU, EAGER, PLAIN, TINY
from reference import Reference, Runaway, compare, define, fenced

import narrowgauge as ng

TARGETS = (CPU, EAGER, EAGER, PLAIN, TINY)
SHAPES = 5
RANKS = {"a": 2, "c": 2, "b": 1, "ids": 1, "f": 2, "g": 2, "out": 2, "acc": 1, "fo": 2}
INT_DTYPES = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]


class Writer:
    """Writes one kernel. A `wild` one uses the whole language; a tame one looks like real work."""

    def __init__(self, rng, word):
        self.rng, self.word = rng, word
        self.wild = rng.choice([0.0, 0.0, 0.05, 0.3])
        self.lines, self.depth, self.names = [], 1, 0
        self.counters, self.ints, self.floats = [], [], []
        self.in_place, self.is_idiom = rng.random() < 0.3, rng.random() < 0.5

    def chance(self, p):
        return self.rng.random() < p

    def pick(self, *options):
        option = self.rng.choice(options)
        return option() if callable(option) else option

    def line(self, text):
        self.lines.append("    " * self.depth + text)

    def name(self, prefix):
        self.names += 1
        return f"{prefix}{self.names}"

    def constant(self):
        if self.chance(self.wild):
            power = (
                self.pick(7, 8, 15, 16) if self.word == 16 else self.pick(15, 16, 31, 32, 62, 63)
            )
            return f"({self.pick(1, 1, -1) * (2**power - self.pick(0, 1, 2))})"
        return str(self.pick(0, 1, 1, 2, 3, 4, 5, 7, 16, -1, -3))

    def subscript(self, array, axis, inner_first):
        extent = f"{array}.shape[{axis}]"
        if self.chance(self.wild / 3):
            return self.integer(1)
        if not self.counters:
            return self.pick("0", "-1", f"{extent} - 1")
        at = self.counters[-1 - inner_first % len(self.counters)]
        if self.chance(0.15):
            at = self.pick(*self.counters)
        if self.chance(0.55):
            return at
        moved = f"{at} + {self.pick('1', '-1', '2', '-2', 'p', *self.counters)}"
        return self.pick(
            f"({moved}) % {extent}",
            f"min(max({moved}, 0), {extent} - 1)",
            f"max({at} - 1, 0)",
            f"min({at} * {self.pick(2, 3)}, {extent} - 1)",
            f"abs({at} - 2) % {extent}",
            f"(1 - {at} if {at} < 1 else {at} - 1)",
            f"{at} // {self.pick(2, 3, 'q')}",
            f"{at} - 1",
            f"{extent} - 1 - {at}",
            f"-1 - {at}",
            f"ids[{at}]",
            f"ids[{at}] % {extent}",
            f"{at} & 3",
        )

    def element(self, array, plain=False):
        order = [1, 0][-RANKS[array] :]
        if self.chance(0.2):
            order = order[::-1] if len(order) > 1 else [1]
        if plain and self.counters and self.chance(0.85):
            parts = [self.counters[k % min(len(self.counters), 2)] for k in range(RANKS[array])]
            return f"{array}[{', '.join(parts)}]"
        return f"{array}[{', '.join(self.subscript(array, *pair) for pair in enumerate(order))}]"

    def integer(self, depth):
        if depth <= 0 or self.chance(0.15):
            arrays = ["a", "c", "b"] + ["out", "acc"] * self.in_place
            load = lambda: self.element(self.pick(*arrays))  # noqa: E731
            return self.pick(load, load, load, self.constant, "p", *self.counters, *self.ints)
        x, y = self.integer(depth - 1), self.integer(depth - 1)
        dtype = f"np.{self.pick(*INT_DTYPES[: 4 if self.word == 16 else 8])}"
        tame = [
            f"({x} {self.pick('+', '+', '-', '*', '&', '|', '^')} {y})",
            f"({x} {self.pick('+', '-')} {y})",
            f"({x} {self.pick('//', '%')} {self.pick(2, 3, 7, 16, 'q', -5)})",
            f"({x} {self.pick('>>', '<<')} {self.pick(1, 2, 5)})",
            f"{self.pick('min', 'max')}({x}, {y})",
            f"abs({x})",
            f"({x} & {self.pick(15, 255, 2**self.word - 1)})",
            f"ng.{self.pick('wrap', 'saturate')}({x}, {dtype})",
            lambda: f"({x} if {self.condition(depth - 1)} else {y})",
            lambda: f"int({self.condition(depth - 1)})",
        ]
        wild = [
            f"({x} {self.pick('//', '%', '<<', '>>')} {y})",
            f"{self.pick('-', '~')}{x}",
            f"{dtype}({x})",
            f"({x}) ** {self.pick(2, 3, '(q & 3)')}",
            f"divmod({x}, {y})[{self.pick(0, 1)}]",
            lambda: self.rotated(x),
            f"({x}, {y}, 3)[{self.pick('p', 'q', *self.counters)} % 3]",
            f"({x} {self.pick('and', 'or')} {y})",
            lambda: f"{self.pick('int', 'round', 'math.floor')}({self.float(1)} * 0.25)",
        ]
        return self.pick(*wild if self.chance(self.wild + 0.03) else tame)

    def rotated(self, x):
        bits = self.pick(8, 16, *[32, 64] * (self.word > 16))
        by, mask = self.pick(1, 5, bits // 2, bits - 1, "(q & 7)"), 2**bits - 1
        return f"((({x} & {mask}) << {by} | ({x} & {mask}) >> {bits} - {by}) & {mask})"

    def float(self, depth):
        if depth <= 0 or self.chance(0.2):
            return self.element(self.pick("f", "g", *["fo"] * self.in_place))
        x, y = self.float(depth - 1), self.float(depth - 1)
        return self.pick(
            f"({x} {self.pick('+', '-')} {y})",
            lambda: f"({self.element('f')} * {self.element('g')})",
            f"{self.pick('min', 'max')}({x}, {y})",
            f"abs({x})",
            f"({x} + {self.pick('1', 'p % 8', *map(self.modest, self.counters))})",
            lambda: f"({x} if {self.condition(depth - 1)} else {y})",
        )

    def modest(self, counter):
        """A number that a float holds exactly."""
        return counter

    def condition(self, depth):
        order = self.pick("<", "<=", ">", ">=", "==", "!=")
        if depth > 0 and self.chance(0.3):
            both = self.condition(depth - 1), self.condition(depth - 1)
            return self.pick("({} and {})", "({} or {})", "(not {} and {})").format(*both)
        if self.counters and self.chance(0.4):
            at = self.pick(*self.counters)
            return self.pick(
                f"(0 <= {at} - 1 < a.shape[1] - 2)", f"({at} {order} p)", f"({at} % 2 == 0)"
            )
        make = self.pick(self.integer.__name__, self.float.__name__)
        return f"({getattr(self, make)(depth)} {order} {getattr(self, make)(0)})"

    def block(self, header, write):
        self.line(header)
        saved = list(self.ints), list(self.floats)
        self.depth += 1
        write()
        self.depth -= 1
        self.ints, self.floats = saved

    def loop(self, write, extent=None):
        var = self.name("i")
        extent = extent or f"out.shape[{min(len(self.counters), 1)}]"
        ranges = [f"range({extent})"] * 6 + [
            f"range(1, {extent} - 1)",
            f"range({self.pick(2, 3, 12)})",
        ]
        if self.chance(self.wild + 0.1):
            ranges = [
                f"range({extent} - 1, -1, -1)",
                f"range(p % 3, {extent}, q)",
                f"range(0, {extent}, 2)",
            ]
            ranges += [f"range({at} + 1)" for at in self.counters]
            ranges += [f"range(ids[{at}] % 5)" for at in self.counters]
        header = f"for {var} in {self.pick(*ranges)}:"
        self.counters.append(var)
        self.block(header, write)
        self.counters.pop()

    def store(self):
        if self.chance(0.4):
            value = self.pick(*self.floats, lambda: self.float(2))
            return self.line(
                f"{self.element('fo', plain=True)} {self.pick('=', '=', '+=')} {value}"
            )
        target = self.element(self.pick("out", "out", "acc"), plain=not self.chance(0.2))
        value = self.pick(*self.ints[-2:], lambda: self.integer(2))
        self.line(f"{target} {'+=' if self.in_place and self.chance(0.6) else '='} {value}")

    def exchange(self):
        """Takes an element's value, puts another in its place, and then uses the first."""
        name, is_float = self.name("v"), self.chance(0.5)
        place = self.element("fo" if is_float else "out", plain=True)
        self.line(f"{name} = {self.element('f' if is_float else 'a', plain=True)}")
        swap = f"{name}, {place} = {place}, {self.pick(name, '0')}"
        self.block(f"if {self.condition(0)}:", lambda: self.line(swap))
        self.line(f"{self.element('out' if is_float else 'fo', plain=True)} = {name} > 1")

    def reduction(self):
        total, at = self.name("t"), self.name("t")
        is_float = self.chance(0.5)
        term = self.float if is_float else self.integer
        self.line(f"{total}, {at} = {'f.dtype.type(0)' if is_float else self.constant()}, -1")

        def update():
            x = self.name("x")
            self.line(f"{x} = {term(self.pick(0, 1, 1, 2))}")
            kind = self.pick("sum", "sum", "sum", "extreme", "where", "other")
            if kind == "where":
                order = self.pick(">", "<", ">=", "<=")
                where = self.pick(self.counters[-1], self.counters[-1], lambda: self.integer(0))
                self.block(
                    f"if {x} {order} {total}:", lambda: self.line(f"{total}, {at} = {x}, {where}")
                )
            elif kind == "extreme":
                pair = ", ".join(self.rng.sample([total, x], 2))
                self.line(f"{total} = {self.pick('min', 'max', 'np.maximum', 'np.fmin')}({pair})")
            elif kind == "sum" or is_float:
                self.line(f"{total} {self.pick('+=', '+=', '-=')} {x}")
            else:
                self.line(
                    self.pick(
                        f"{total} ^= {x}",
                        f"{total} |= {x}",
                        f"{total} = ({total} * 31 + {x}) & 0xFFFF",
                    )
                )

        def body():
            if self.chance(0.25):
                self.block(f"if {self.condition(1)}:", update)
            elif self.chance(0.25) and len(self.counters) < 3:
                self.loop(update)
            else:
                update()
            if self.chance(self.wild):
                self.block(
                    f"if {self.condition(0)}:", lambda: self.line(self.pick("break", "continue"))
                )
            if self.chance(0.1):
                self.store()

        self.loop(body, self.pick("a.shape[0]", "a.shape[1]", "f.shape[1]"))
        self.ints.append(at)
        (self.floats if is_float else self.ints).append(total)

    def flat(self):
        t, i, j = self.name("t"), self.name("i"), self.name("i")
        width = self.pick("out.shape[1]", "out.shape[1]", "q", "3", "8")

        def body():
            self.line(f"{i}, {j} = {t} // {width} % out.shape[0], {t} % {width}")
            self.counters += [i, j]
            self.store()
            del self.counters[-2:]

        self.block(f"for {t} in range({self.pick('out.size', 'out.size - 3', 'b.size')}):", body)

    def countdown(self):
        left, steps = self.name("w"), self.name("w")
        self.line(f"{left}, {steps} = {self.integer(1)} % 50, 0")

        def body():
            self.line(f"{left} = {self.pick(f'{left} // 2', f'{left} - 3')}")
            self.line(f"{steps} += {self.pick('1', lambda: self.integer(0))}")

        self.block(f"while {left} > 0:", body)
        self.ints.append(steps)

    def scratch(self):
        row = self.name("s")
        self.line(f"{row} = np.zeros({self.pick('3', 'out.shape[1]')}, np.int64)")
        self.loop(
            lambda: self.line(f"{row}[{self.counters[-1]} % len({row})] += {self.integer(1)}")
        )
        self.line(
            f"{row}_ = {row}[{self.pick('0', '-1')}] + sum({row}[{self.pick('1:', '::-2', ':p')}])"
        )
        self.ints.append(row + "_")

    def odd_statement(self):
        if self.counters and self.chance(0.5):
            jump = self.pick("continue", "break", f"return {self.counters[-1]}")
            return self.block(f"if {self.condition(1)}:", lambda: self.line(jump))
        self.pick(
            self.countdown, self.scratch, lambda: self.line(f"assert {self.condition(0)} or p")
        )

    def statements(self):
        for _ in range(self.pick(1, 1, 1, 2)):
            depth = len(self.counters)
            if self.chance(self.wild + 0.04):
                self.odd_statement()
            if self.chance(0.15):
                self.line(f"{(name := self.name('v'))} = {self.integer(2)}")
                self.ints.append(name)
            if depth == 0 and self.chance(0.12):
                self.flat()
            elif depth < 2 and self.chance(0.8 - 0.1 * depth):
                self.loop(self.statements)
            else:
                if self.chance(0.45 if depth else 1):
                    self.reduction()
                if depth and self.chance(0.12):
                    self.exchange()
                elif self.chance(0.2):
                    self.block(f"if {self.condition(1)}:", self.store)
                elif depth or self.chance(0.3):
                    self.store()

    def idiom(self):
        """A nest of a kind that the scheduler has a step for, with its details left to chance."""
        x, y, out = self.pick(("a", "c", "out"), ("a", "c", "out"), ("f", "g", "fo"))
        rows, columns = "for i in range(out.shape[0]):", "for j in range(out.shape[1]):"
        depth = f"for k in range({self.pick('a.shape[1]', 'a.shape[0] - 1', 'q')}):"
        left, right = self.pick(f"{x}[i, k]", f"{x}[k, i]"), self.pick(f"{y}[k, j]", f"{y}[j, k]")
        term = self.pick(f"{left} * {right}", f"{left} * {right}", f"abs({left} - {right})")
        store, reach = f"{out}[i, j] {self.pick('=', '=', '+=')}", self.pick(1, 1, 2)
        edge = self.pick("min(max({0}, 0), {1} - 1)", "({0}) % {1}", "{0}")
        tap = (
            f"{x}[{edge.format('i + u', x + '.shape[0]')}, {edge.format('j + v', x + '.shape[1]')}]"
        )
        taps = [f"for {v} in range({-reach}, {reach + 1}):" for v in "uv"]
        taps += [f"if 0 <= i + u < {x}.shape[0] and 0 <= j + v < {x}.shape[1]:"] * (edge == "{0}")
        table = self.pick("acc[ids[i]]", "acc[a[i, j] % 7]", f"{out}[ids[j] % 2, j]")
        lanes, order = self.pick(2, 3, 4), self.pick("<", ">", ">=")
        resampled = self.pick("j * 2 // 3", "int(j * 0.7)", "j * q % 9")
        clear = ["for i in range(len(acc)):", "acc[i] = 0", 0]
        ragged = "for k in range(ids[i] // 2, ids[i]):"
        nests = [
            [rows, columns, "t = 0", depth, f"t += {term}", 2, f"{store} t"],
            [rows, columns, f"{out}[i, j] = 0", 1, depth, columns, f"{out}[i, j] += {term}"],
            [rows, columns, "t = 0", *taps, f"t += {tap}", 2, f"{store} t"],
            [rows, columns, f"{store} {x}[j, i] + {self.pick('0', 'i', f'{y}[i, j]')}"],
            [rows, columns, f"{store} {self.pick('b[a[i, j]]', 'c[i, j] - a[i, j]')}"],
            [rows, columns, f"{store} {x}[i, {resampled}]"],
            [*clear, rows, columns, f"{table} += c[i, j] % 3"],
            [rows, columns, f"{table} {self.pick('+=', '-=')} {self.pick('1', f'{y}[i, j] // 1')}"],
            [rows, "t = 0", depth, f"if {x}[i, k] {order} {x}[i, t]:", "t = k", 1, "acc[i] = t"],
            [rows, "t = 0", ragged, "t += f[i, ids[k]]", 1, "fo[i, 0] = t"],
            [rows, f"for j in range(out.shape[1] // {lanes}):", f"for k in range({lanes}):",
             f"{out}[i, j * {lanes} + k] = {x}[{self.pick('k, j', 'i, j + k')}]"],
        ]  # fmt: skip
        self.nest(self.rng.choice(nests))

    def nest(self, lines):
        """Each line goes inside the one before, and a number goes back to that depth."""
        for line in lines:
            if isinstance(line, int):
                self.depth = 1 + line
            else:
                self.line(line)
                self.depth += line.endswith(":")
        self.depth = 1

    def kernel(self):
        self.idiom() if self.is_idiom else self.statements()
        self.line(f"return ({''.join(name + ', ' for name in self.ints + self.floats)})")
        return f"def kernel({', '.join(RANKS)}, p, q):\n" + "\n".join(self.lines) + "\n"


def for_shapes(seed):
    """Launches of a kernel take turns with a few shapes, so a variant meets new data too."""
    return random.Random(seed - seed % 100 // SHAPES * SHAPES)


def launch(seed, dtypes, layouts, word):
    """A maker of one launch's arguments."""

    def make():
        rng, values = for_shapes(seed), np.random.default_rng(seed)
        sizes = [1, 2, 3, 5, 8, 11, 12, 15, 16, 17, 22, 33]
        rows, columns = rng.choice([0, *sizes]), rng.choice([0, *sizes, 64, 70, 127, 130])
        if rng.random() < 0.1 and word > 16:  # several of the longest vectors, and a tail
            rows, columns = rng.choice([1, 2, 3]), rng.choice([255, 256, 257, 390, 515])
        side, extreme = max(rows, columns), rng.choice([0, 0, 0, 0.02, 0.5])
        odd = rng.choice([0, 0, 0, 0, 0.003, 0.1])
        arrays = {}
        for name, rank in RANKS.items():
            shape = (rows, columns) if name == "out" else (side + rng.choice([0, 0, 1, 3]),) * rank
            if name == "fo" and rng.random() < 0.5:
                shape = (rows, columns)
            if name == "b" and rng.random() < 0.5:
                shape = (256,)
            if rng.random() < 0.03:
                shape = (rows,) * rank
            dtype = np.dtype(dtypes[name])
            low = 0 if dtype.kind == "u" else -4
            data = values.integers(
                low, max(min(side, 9 if name != "ids" else 99), 1), shape
            ).astype(dtype)
            if dtype.kind != "f" and name != "ids":
                info = np.iinfo(dtype)
                edges = np.array(
                    [info.min, info.min + 1, info.max, info.max // 2, info.max // 9], dtype
                )
                data = np.where(values.random(shape) < extreme, values.choice(edges, shape), data)
            if dtype.kind == "f":
                edges = np.array([np.nan, np.inf, -np.inf, -0.0], dtype)
                data = np.where(values.random(shape) < odd, values.choice(edges, shape), data)
            arrays[name] = arranged(data, layouts[name], rng.random() < 0.5, word)
        if rng.random() < 0.1 and dtypes["a"] == dtypes["out"]:
            arrays["out"] = rng.choice(
                [arrays["a"], arrays["a"][1:], arrays["a"].T, arrays["a"][:, 1:]]
            )
        if rng.random() < 0.1:
            arrays["fo"] = rng.choice([arrays["f"], arrays["f"][::-1]])
        large = rng.choice(
            [2**word // 4, -(2**word) // 2, 2 ** (word // 2), 2 ** (word // 2 - 1) - 1]
        )
        return [
            *arrays.values(),
            rng.choice([0, 1, 2, 3, 5, -1, large]),
            rng.choice([1, 2, 3, 7, 16, 0, -2]),
        ]

    return make


def arranged(data, layout, at_end, word):
    if layout == "transposed":
        return fenced(data.T, at_end).T
    if layout == "reversed":
        return fenced(data[..., ::-1], at_end)[..., ::-1]
    if layout == "spaced":
        return fenced(np.repeat(data, 2, axis=-1), at_end)[..., 1::2]
    return fenced(data, at_end)


class Whole(Reference):
    """Passes over a launch that is too long, or whose floats grow until a sum's order matters."""

    def fitted(self, value, text):
        self.patience -= 1
        if not self.patience:
            raise Runaway
        return super().fitted(value, text)

    def __call__(self, *args):
        self.patience = 300_000
        result, floats = super().__call__(*args), args[list(RANKS).index("fo")]
        if (abs(floats[np.isfinite(floats)]) >= 2**24).any():
            raise Runaway
        return result


def drawn(rng, target, is_idiom):
    """The dtypes and layouts of a kernel's arrays, and its options."""
    ints = INT_DTYPES[:4] if target is TINY else INT_DTYPES
    dtypes = {name: rng.choice(ints) for name in RANKS} | dict.fromkeys(
        ("f", "g", "fo"), rng.choice("fd")
    )
    if rng.random() < 0.7:
        dtypes["out"] = dtypes["acc"] = rng.choice(
            ["int16"] if target is TINY else ["int32", "int64"]
        )
    if rng.random() < 0.3:
        dtypes["a"] = dtypes["out"]
    if rng.random() < (0.6 if is_idiom else 0.1):
        dtypes |= {name: rng.choice(["uint8", "uint8", "int8"]) for name in "abc"}
    layouts = {
        name: rng.choice(["plain"] * 9 + ["transposed", "reversed", "spaced"]) for name in RANKS
    }
    options = {"min_bits": rng.choice([None, None, *target.widths]), "strict": rng.random() < 0.1}
    return dtypes, layouts, options


def check(seed, launches=5, targets=TARGETS, writing=Writer, making=ng.kernel):
    """Compares one kernel with Python. Gives the error of each launch, or None."""
    rng = random.Random(seed)
    target = rng.choice(targets)
    writer = writing(rng, target.word)
    source = writer.kernel()
    dtypes, layouts, options = drawn(rng, target, writer.is_idiom)
    function = define(source)
    kernel, reference = making(function, target=target, **options), Whole(function, target.word)
    errors = []
    for number in range(launches):
        make = launch(seed * 100 + number, dtypes, layouts, target.word)
        try:
            errors.append(compare(kernel, reference, make, rtol=1e-6))
        except (ng.TargetError, MemoryError):  # 16 bits address only so much
            assert target is TINY
        except Exception as error:
            shown = [getattr(arg, "shape", arg) for arg in make()]
            error.add_note(
                f"seed {seed}.{number} on {target.name} {options}\n{dtypes}\n{shown}\n{source}"
            )
            raise
    return errors


def main(check):
    import conftest  # noqa: F401  (turns the verifier on)

    first, count = map(int, sys.argv[1:])
    outcomes, failures = [], []
    for seed in range(first, first + count):
        print(seed, end="\r", file=sys.stderr)
        try:
            outcomes += check(seed)
        except Exception:
            failures.append(seed)
            traceback.print_exc(limit=-3, file=sys.stdout)
    print(f"{len(outcomes)} launches, {outcomes.count(None)} without an error; failed: {failures}")
    sys.exit(bool(failures))


if __name__ == "__main__":
    main(check)
