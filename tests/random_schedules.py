"""Random steps on random kernels, of both front ends, compared with CPython.

    python tests/random_schedules.py FIRST_SEED COUNT

An error must also have the message that it has with no schedule, and so be the source's first.
"""

import random
from collections import Counter

import numpy as np
import random_kernels
from machines import TINY
from reference import ERRORS, outcome
from te_graphs import Graph

import narrowgauge as ng
from narrowgauge import te
from narrowgauge.scheduling import AXES

STEPS = ["split", "reorder", "compute_at"] * 3 + ["fuse", "vectorize", "rfactor"] * 2
STEPS += ["bind", "parallel", "unroll", "inline", "cache_read", "cache_write"]
taken, refused = Counter(), Counter()  # of each step


class Writer(random_kernels.Writer):
    """Also writes what only a user's steps rearrange: stages, recurrences and deeper nests."""

    def idiom(self):
        if self.chance(0.4):
            return super().idiom()
        x, y, out = self.pick(("a", "c", "out"), ("f", "g", "fo"), ("f", "g", "fo"))
        rows, columns = "for i in range(out.shape[0]):", "for j in range(out.shape[1]):"
        inner = "for i in range(1, out.shape[0] - 1):", "for j in range(1, out.shape[1] - 1):"
        depth, again = (
            f"for k in range({self.pick('a.shape[1]', 'q', 'i', '5')}):",
            "for r in range(3):",
        )
        shifts = ("", "", " + 1", " - 1")
        near = lambda name: f"{name}[i{self.pick(*shifts)}, j{self.pick(*shifts)}]"  # noqa: E731
        make = f"s = np.zeros(out.shape, {out}.dtype)"
        other = self.pick("j, i", "i, 0", "ids[i], j")
        stage = [
            make,
            rows,
            columns,
            f"s[i, j] = {x}[i, j] {self.pick('+', '*')} {y}[{other}]",
            0,
        ]
        summed = [
            make,
            rows,
            columns,
            "t = 0",
            depth,
            f"t += {x}[i, k] * {y}[k, j]",
            2,
            "s[i, j] = t",
            0,
        ]
        read = self.pick(
            "s[i, j]",
            "s[i // 2, j]",
            "s[i, -1 - j]",
            "s[max(i - 1, 0), j]",
            "s[ids[i], j]",
            "s[i, j * 2 % out.shape[1]]",
        )
        fold = self.pick("t += {}", "t += {}", "t = max(t, {})", "t = {} - t")
        nests = [
            [*self.pick(stage, summed), rows, columns, f"{out}[i, j] = {read} + 1"],
            [*self.pick(stage, summed), *inner, f"{out}[i, j] = {near('s')} - {near('s')}"],
            [*stage, rows, columns, f"{self.pick(x, out)}[i, j] = {read}"],
            [*stage, rows, "t = 0", columns, fold.format(read), 1, f"{out}[i, 0] = t"],
            [*inner, f"{out}[i, j] = max({near(out)}, {near(out)}) - {y}[i, j] % 2"],
            [again, *inner, f"{out}[i, j] = min({near(out)}, {x}[r, j]) + 1"],
            [rows, columns, f"t = {y}[i, j]", depth, again,
             fold.format(f"{x}[k, j] * r"), 2, f"{out}[i, j] = t"],
            ["t, u, v = 0, -1, -1", rows, columns, f"if {x}[i, j] {self.pick('>', '<=')} t:",
             f"t, u, v = {x}[i, j], i, j", 0, "acc[0], acc[-1] = u + 1, v + 1"],
            [rows, f"t = {y}[i, 0]", columns, f"{out}[i, j] = t", fold.format(f"{x}[i, j]")],
            [rows, f"{out}[i, 0] = 1", columns, f"{out}[i, j] += {self.pick(near(out), 2, 2)}",
             1, f"{out}[i, -1] -= 1"],
            [rows, f"if {x}[i, 0] > 0:", columns, f"{out}[i, j] = {y}[j, i]",
             1, "else:", f"{out}[i, 0] = 7"],
            [rows, "for j in range(i, min(i + 4, out.shape[1])):", f"{out}[i, j] = {x}[j, i]"],
            [rows, columns, f"if {x}[i, j] > 2:", f"{out}[i, j] = {y}[i, j]"],
            [rows, columns, f"b[i * {self.pick('out.shape[1]', 'q', '4')} + j] = j % 2"],
            [rows, f"s = np.zeros(out.shape[1], {out}.dtype)", columns, f"s[j] = {x}[i, j]",
             1, columns, f"{out}[i, j] = s[-1 - j]"],
        ]  # fmt: skip
        self.nest(self.rng.choice(nests))


def proposal(step, rng, nest, name):
    """Arguments for a step, which it may well refuse."""
    at, factor = rng.randrange(len(nest)), rng.choice([1, 2, 2, 3, 4, 4, 5, 8, 16, 96, 256])
    loop = nest[at]
    return {
        "split": (loop, rng.choice([factor, factor, [factor, None], [None, 2, factor]])),
        "fuse": nest[at : at + rng.choice([2, 2, 3])],
        "reorder": rng.sample(nest, rng.randint(min(len(nest), 2), len(nest))),
        "bind": (loop, rng.choice(AXES)),
        "vectorize": (rng.choice([loop, nest[-1]]), rng.choice([None, None, 2, 4, 16])),
        "unroll": (loop, rng.choice([None, None, 2, 3, 4])),
        "inline": (name,),
        "compute_at": (name, loop),
        "cache_read": (name, rng.choice([None, loop, loop])),
        "cache_write": (name, rng.choice([None, loop, loop])),
    }.get(step, (loop,))


def take_a_step(s, rng, names, steps=STEPS):
    def loops(name):
        try:
            return s.loops(name)
        except ng.ScheduleError:
            return ()

    step, nests = rng.choice(steps), [found for found in map(loops, names) if found]
    choices = names if step == "cache_read" else [name for name in names if loops(name)]
    for _ in range(6 if nests else 0):
        try:
            made = getattr(s, step)(*proposal(step, rng, rng.choice(nests), rng.choice(choices)))
        except ng.ScheduleError:
            refused[step] += 1
        else:
            taken[step] += 1
            names += [made] * isinstance(made, str)
            return


class Scheduled:
    """Stands for a kernel with random steps."""

    def __init__(self, kernel, seed, names, example=(), steps=STEPS):
        rng, s = random.Random(seed), kernel.schedule(*example)
        for _ in range(rng.choice([2, 4, 6, 10])):
            take_a_step(s, rng, names, steps)
        self.plain, self.kernel, self.text = kernel, s.build(), str(s)

    def __call__(self, *args):
        arrays = [(x, x.copy()) for x in args if isinstance(x, np.ndarray)]
        try:
            return self.kernel(*args)
        except ERRORS as error:
            for array, before in arrays:
                array[...] = before
            expected = outcome(self.plain, *args)[1]
            if str(error) != str(expected) and "needs more" not in f"{error}{expected}":
                raise SystemError(f"{error!r}, but with no schedule {expected!r}") from None
            raise


def scheduling(seed, made, steps=STEPS):
    """A stand-in for `ng.kernel` that takes random steps, and adds its kernel to `made`."""

    def making(function, **options):
        kernel = ng.kernel(function, **options)
        names = [*random_kernels.RANKS, *function.__code__.co_varnames[len(random_kernels.RANKS) :]]
        ranks = random_kernels.RANKS.items()
        example = [ng.spec((1,) * n, "f4" if x[0] in "fg" else "i2") for x, n in ranks]
        scalars = [1] * (function.__code__.co_argcount - len(example))
        made.append(Scheduled(kernel, seed, names, example + scalars, steps))
        return made[-1]

    return making


def _loops(seed, launches, targets, made):
    return random_kernels.check(seed, launches, targets, Writer, scheduling(seed, made))


def _tensors(seed, launches, targets, made):
    rng = random.Random(-seed)
    target = rng.choice(targets)
    graph, errors = Graph(seed, target.word), []
    kernel = te.kernel(graph.tensors, target=target, min_bits=rng.choice([None, *target.widths]))
    made.append(Scheduled(kernel, seed, [*graph.stages, *"fgab"]))
    for number in range(launches):
        try:
            errors.append(graph.compare(made[-1], seed * 100 + number))
        except (ng.TargetError, MemoryError):  # 16 bits address only so much
            assert target is TINY
    return errors


def check(seed, launches=4, targets=random_kernels.TARGETS):
    """Compares one scheduled kernel with Python. Gives the error of each launch, or None."""
    made = []
    try:
        return (_loops if seed % 3 else _tensors)(seed, launches, targets, made)
    except Exception as error:
        error.add_note(f"seed {seed}")
        for each in made:
            error.add_note(f"{each.kernel._options.steps}\n{each.text}")
        raise


if __name__ == "__main__":
    random_kernels.main(check)
