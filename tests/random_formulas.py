"""Random kernels that compute with whole arrays, beside NumPy.

Their variables share, swap and replace arrays in branches and loops, and their assignments
overlap, so any array that is wrongly shared or copied shows in the results.

    python tests/random_formulas.py 0 500 [TARGET]    # first seed, and how many kernels
"""

import random
import sys

import numpy as np
from reference import define

import narrowgauge as ng

HELPERS = """
TABLE = np.array([2, 0, 1])

def bumped(p):
    p[0] += 1
    return p

def either(p, q, n):
    for k in range(n):
        if p[k % 3] > q[0]:
            return p - q
        q = q + 1
    return q
"""
NAMES = "uvw"
REFUSALS = (
    "shares an array",
    "chosen at run time",
    "different arrays",
    "allocated inside",
    "too large",
)


class Writer:
    def __init__(self, seed):
        self.random, self.counters = random.Random(seed), []

    def pick(self, *options):
        """One of the options. `{a}` stands for an array, `{n}` for a name, and so on."""
        text = self.random.choice(options)
        makers = {"{a}": self.array, "{n}": self.name, "{i}": self.index, "{p}": self.place}
        for mark, make in makers.items():
            while mark in text:
                text = text.replace(mark, make(), 1)
        return text

    def name(self):
        return self.random.choice(NAMES)

    def index(self):
        return self.pick("0", "2", "-1", "n % 3", *(f"{k} % 3" for k in self.counters * 3))

    def place(self):
        return self.pick(
            *["{n}"] * 6, "{n}[::-1]", "m[{i}]", "m[:3, {i}]", "x[1:4]", "x[:3]", "x[4::-2]",
            "m.reshape(-1)[2:5]", "x.reshape(2, 3)[1]",
        )  # fmt: skip

    def array(self):
        if self.random.random() < 0.65:
            return self.place()
        return self.pick(
            "({a} + {a})", "({a} - {p}[{i}])", "({a} * 3 % 7)", "np.maximum({a}, {a})",
            "{p}.copy()", "np.array([{i}, 4, n])", "np.zeros(3, np.int64)", "{p}[TABLE]",
            "np.where({a} > 2, {a}, 1)", "(m[:3] @ {a} % 5)", "(m - {a}).sum(axis=0)",
            "({p}[:, None] * {p} % 5).max(axis=1)", "({a} + x[5:])", "(TABLE * {i})",
            "({a} + bumped({n}))",
        )  # fmt: skip

    def statement(self, depth):
        roll = self.random.random()
        if depth < 2 and roll < 0.17:
            test = self.pick("{n}[{i}] % 2", "n > 1", "{n}.sum() > 9", "{i} == 1")
            orelse = ["else:", *self.block(depth + 1)] * self.random.randrange(2)
            return [f"if {test}:", *self.block(depth + 1), *orelse]
        if depth < 2 and roll < 0.34:
            self.counters.append(counter := f"k{depth}")
            items = self.pick("range(n)", "range(3)", "range(len(m))", "{n}")
            body = self.block(depth + 1)
            jump = [self.pick("    if {n}[0] > 5: break")] * (self.random.random() < 0.2)
            self.counters.pop()
            return [f"for {counter} in {items}:", *body, *jump]
        return [
            self.pick(
                *["{n} = {a}"] * 3, "{n} = {n} + 1", "{n} += {a}", "{p}[:] = {a}", "m[{i}] -= {a}",
                "{n}[{i}] = {p}[{i}] + 1", "{n}, {n} = {a}, {a}", "{n} = either({p}, {a}, n)",
                "{n}[{a} > 3] = 2", "m[:] = {a}", "m[1:] += m[:-1] % 2",
                "{n} = {a} if {n}[0] % 2 else {a}",
            )
        ]  # fmt: skip

    def block(self, depth):
        count = self.random.randint(1, 2) + (depth == 0)
        return ["    " + line for _ in range(count) for line in self.statement(depth)]

    def kernel(self):
        firsts = ("x[:3]", "m[0]", "np.arange(3)", "x[3:] * 2", "np.ones(3, np.int64)")
        lines = [f"    {name} = {self.pick(*firsts)}" for name in NAMES] + self.block(0)
        lines += [f"    out[{at}] = {name}" for at, name in enumerate(NAMES)]
        return HELPERS + "\ndef f(x, m, n, out):\n" + "\n".join(lines) + "\n"


def arguments(seed, n, rows, overlaps):
    memory = np.random.default_rng(seed).integers(0, 7, 6 + 3 * rows)
    m = memory[6 - 4 * overlaps :][: 3 * rows].reshape(rows, 3)
    return memory[:6], m, n, np.zeros((3, 3), np.int64)


def check(seed, target="cpu"):
    """Whether the kernel was compiled. It may be refused, for arrays that a loop must share."""
    source = Writer(seed).kernel()
    kernel = ng.kernel(function := define(source), target=target)
    for launch in ((0, 3, False), (3, 3, False), (2, 4, True) if seed % 2 else (4, 400, False)):
        ours, theirs = (arguments(seed, *launch) for _ in range(2))
        function(*theirs)
        try:
            kernel(*ours)
        except ng.CompileError as error:
            assert any(cause in str(error) for cause in REFUSALS), f"{error}{source}"
            return False
        except OverflowError:  # NumPy wraps
            assert max(abs(np.asarray(x, float)).max() for x in theirs) > 1e9, source
            continue
        assert all(map(np.array_equal, ours, theirs)), f"seed {seed}, launch {launch}{source}"
    return True


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:3])
    compiled = sum(check(seed, *sys.argv[3:]) for seed in range(first, first + count))
    print(f"{compiled} kernels agreed with NumPy, and {count - compiled} were refused")
