"""Plants faults in a copy of the compiler, one at a time, and requires the tests to catch each.

python tests/planted_faults.py [numbers of faults, or none for all]
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parent.parent
RULES, STATEMENTS = "tests/test_rules.py", "tests/test_statement_rules.py"
WIDTHS = "tests/test_width_rules.py"

# For each file: the tests to run, and the text to replace with what.
# fmt: off
_FAULTS = {
    "arith/interval.py": ([f"{RULES}::test_an_operation_stays_in_its_interval"], [
        ("a[0] - b[1], a[1] - b[0]", "a[0] - b[0], a[1] - b[0]"),
        ("min(b[0] + 1, 0), max(b[1] - 1, 0)", "min(b[0] + 2, 0), max(b[1] - 1, 0)"),
        ("min(high, a[1])) if a[0] >= 0 and b[0] >= 0", "min(high, a[1])) if b[0] >= 0"),
        ("(0 if a[0] >= 0 and b[0] >= 0 else", "(0 if a[0] >= 0 else"),
        ("max(high, ~low, 0).bit_length()", "max(high, 0).bit_length()"),
        ("a if inside(a, e.tag.limits) else e.tag.limits", "meet(a, e.tag.limits)"),
    ]),
    "arith/facts.py": ([f"{RULES}::test_whatever_follows_from_facts_is_true", RULES], [
        ("(first[0] + gap, math.inf)", "(first[0] + 1, math.inf)"),
        ("if self.interval(low)[1] <= self.interval(high)[0]:",
         "if self.interval(low)[0] <= self.interval(high)[0]:"),
        ('[1] + (order == "lt") <= self', "[1] <= self"),
        ("inner.assume(start <= var)", "inner.assume(start < var)"),
        ("if self.interval(x)[0] >= 0:\n                    yield x",
         "if True:\n                    yield x"),
        ("nearest = Poly.of(x) - (divisor - 1 if sign > 0 else 0)",
         "nearest = Poly.of(x) - (divisor - 2 if sign > 0 else 0)"),
        ("(scaled + divisor - 1, symbolic)", "(scaled + divisor, symbolic)"),
        ("yield b if low >= 0 else a if high <= 0", "yield a if low >= 0 else b if high <= 0"),
        ("(divisor - rest - 1).expr // divisor.expr", "(divisor - rest - 2).expr // divisor.expr"),
    ]),
    "arith/poly.py": ([f"{RULES}::test_polynomials_keep_the_value"], [
        ('Poly.of(b) - a - int(order == "lt")', 'Poly.of(b) - a - int(order == "le")'),
        ("None if any(var in atom.free for atom in k.atoms | r.atoms) else k",
         "None if any(var in atom.free for atom in k.atoms) else k"),
    ]),
    "arith/rewrite.py": ([f"{RULES}::test_a_rewrite_keeps_the_value"], [
        ("Poly.of(x), Poly.of(d) - x - 1)", "Poly.of(x), Poly.of(d) - x)"),
        ("nonnegative(b, factor - b - 1,", "nonnegative(factor - b - 1,"),
        ("facts.proves(i < 0)", "facts.proves(i <= 0)"),
        (" and mask & (mask + 1) == 0", ""),
    ]),
    "arith/induction.py": ([STATEMENTS], [
        ("else drift * trips", "else drift * (trips - 1)"),
        ("trips = self.larger(trips, Poly.of(0))", "pass"),
        ("_sum(self.declared(base), bound)", "self.declared(base)"),
        ("hull(facts.interval(loop.inits[at]), inner.interval(loop.body.results[at]))",
         "inner.interval(loop.body.results[at])"),
    ]),
    "arith/simplify.py": ([STATEMENTS], [
        ("hull(yes.interval(a), no.interval(b))", "hull(yes.interval(a), yes.interval(a))"),
        ("        self.forget_writes(loop)\n", ""),
        ("proves(loop.stop <= loop.start)", "proves(loop.stop <= loop.start + 1)"),
    ]),
    "arith/loops.py": ([STATEMENTS], [
        ("nest(loop, outer, ceildiv(loop.trips, factor)", "nest(loop, outer, loop.trips // factor"),
    ]),
    "arith/launch.py": ([f"{RULES}::test_a_guard_implies_every_wish_that_was_granted"], [
        ("max(-(p.offset // common),", "max(-p.offset // common,"),
        ("self.floors[left] = max(floor,", "self.floors[left] = min(floor,"),
        ("and atom.limits[0] >= 0 for atom", "for atom"),
        ("else (-math.inf, -floor)", "else (-math.inf, floor)"),
    ]),
    "codegen/guard.py": ([f"{WIDTHS}::test_a_guard_in_machine_code_is_exact_or_refuses"], [
        ('f.let(f"extractvalue {both}, 1", FALSE)', "FALSE"),
        ('f"icmp s{name}"', 'f"icmp u{name}"'),
    ]),
    "lower/widths.py": ([WIDTHS], [
        ("if all(facts.fits(e, type.limits, wish", "if any(facts.fits(e, type.limits, wish"),
        ("self.holding(loop.start, loop.stop)", "self.holding(loop.start, loop.stop - 1)"),
        ("places < shifted.type.bits", "places <= shifted.type.bits"),
        ("for x in (e, *e.args))", "for x in e.args)"),
        ("self.partial[e, demand] = self", "self.exact[e] = self.partial[e, demand] = self"),
    ]),
    "lower/division.py": ([WIDTHS], [
        ("not is_launch(x) and held.signed and", "not is_launch(x) and"),
        ("Poly.of(d) * 2 - x - 1)", "Poly.of(d) * 2 - x)"),
        ("1 << float_type.fraction", "256 << float_type.fraction"),
    ]),
    "lower/overflow.py": ([WIDTHS], [
        ('wrapped >= a if total.name == "add"', 'wrapped > a if total.name == "add"'),
    ]),
}
# fmt: on
FAULTS = [(file, *edit) for file, (_, edits) in _FAULTS.items() for edit in edits]


def planted(file, old, new):
    """The source of a file with one fault."""
    source = (ROOT / "src/narrowgauge" / file).read_text()
    if source.count(old) != 1:
        raise LookupError(
            f"{file} has {old!r} {source.count(old)} times; bring the list up to date"
        )
    compile(source := source.replace(old, new), file, "exec")
    return source


def first_failure(source, tests):
    """The name of the first test that fails on the package in the folder `source`, if any does."""
    environment = os.environ | {"PYTHONPATH": str(source), "PYTHONDONTWRITEBYTECODE": "1"}
    environment["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"  # they take longer than most of these runs
    check = f"import narrowgauge; assert narrowgauge.__file__.startswith({str(source)!r})"
    script = f"{check}; import pytest, sys; sys.exit(pytest.main())"
    options = ["-xq", "--tb=no", "-rf", "-p", "no:cacheprovider"]
    command = [sys.executable, "-c", script, *options, *tests]
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    failed = re.search(r"^FAILED (\S+?(\[.*?\])?)( - |$)", done.stdout, re.MULTILINE)
    if done.returncode != bool(failed) or not done.stdout:
        raise RuntimeError(f"the tests could not be run:\n{done.stdout}{done.stderr}")
    return failed and failed[1]


def main(numbers):
    sources = {number: planted(*FAULTS[number]) for number in numbers or range(len(FAULTS))}
    catchers = {}
    with tempfile.TemporaryDirectory() as folder:
        package = shutil.copytree(ROOT / "src/narrowgauge", Path(folder, "narrowgauge"))
        for number, source in sources.items():
            file = FAULTS[number][0]
            (package / file).write_text(source)
            catchers[number] = first_failure(folder, _FAULTS[file][0])
            shutil.copy2(ROOT / "src/narrowgauge" / file, package / file)
            print(f"{number:2} {file}: {catchers[number] or 'SURVIVED'}", flush=True)
        caught = [test for test in catchers.values() if test]
        if caught and (broken := first_failure(folder, sorted(set(caught)))):
            sys.exit(f"{broken} fails with no fault planted")
    print(f"{len(caught)} of {len(catchers)} caught")
    sys.exit(len(caught) < len(catchers))


if __name__ == "__main__":
    main([int(arg) for arg in sys.argv[1:]])
