"""Run a script, and audit the Triton kernels that it launches for integers that wrap."""

import argparse
import contextlib
import os
import runpy
import sys
import traceback

from ..errors import TargetError

_STATUS = {"safe": 0, "unsafe": 1, "undecided": 3}
_FAILED = 2


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the report as JSON")
    parser.add_argument("script", help="a Python file; its kernels are audited, and not run")
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="for the script")
    parser.epilog = "Exit status: 0 safe, 1 unsafe, 2 the audit is incomplete, 3 undecided."


def _finishes(script: str, arguments: list[str]) -> bool:
    """Runs it as Python would, but with its output kept apart from the report."""
    sys.argv, sys.path[0] = [script, *arguments], os.path.dirname(os.path.abspath(script))
    try:
        with contextlib.redirect_stdout(sys.stderr):
            runpy.run_path(script, run_name="__main__")
    except SystemExit as exit:
        if exit.code:
            print(f"the script exited with {exit.code!r}", file=sys.stderr)
        return not exit.code
    except Exception:
        traceback.print_exc()
        return False
    return True


def run(arguments: argparse.Namespace) -> int:
    from ..audit import Finding, launches
    from ..audit.ttir import Place

    if not os.path.isfile(arguments.script):
        print(f"narrowgauge audit: there is no file {arguments.script!r}", file=sys.stderr)
        return _FAILED
    try:
        with launches() as report:
            finished = _finishes(arguments.script, arguments.arguments)
    except TargetError as error:
        print(f"narrowgauge audit: {error}", file=sys.stderr)
        return _FAILED
    if not finished:  # the rest of it may have launched anything
        place = Place(arguments.script, 0)
        report.gaps.append(Finding.at(place, "undecided", "the script", "it ended in an error"))
    print(report.json() if arguments.json else report)
    return _STATUS[report.verdict] if finished and report.launches else _FAILED
