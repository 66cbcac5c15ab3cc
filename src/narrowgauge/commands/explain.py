"""Report on a kernel for some arguments: its integers' widths, its checks, loops and guard."""

import argparse

from ._arguments import declare_call, plain_errors, read_call

_FIELDS = ("index_bits", "inner_bits", "steps", "code", "assembly")
_PAGE = '<!DOCTYPE html><meta charset="utf-8"><meta name="color-scheme" content="light dark">'


def declare(parser: argparse.ArgumentParser) -> None:
    declare_call(parser)
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--html", action="store_true", help="write the report as a web page")
    form.add_argument("--stage", metavar="PASS", help="write the IR after a pass, such as widths")
    form.add_argument("--field", choices=_FIELDS, help="write this field of the report alone")


def run(arguments: argparse.Namespace) -> int:
    with plain_errors():
        kernel, args, keywords = read_call(arguments)
        report = kernel.explain(*args, **keywords)
        if arguments.html:
            print(_PAGE, report.html, sep="\n")
        elif arguments.stage is not None:
            if arguments.stage not in report.stages:
                passes = ", ".join(report.stages)
                raise ValueError(f"there is no pass {arguments.stage!r}; this kernel has {passes}")
            print(report.stages[arguments.stage])
        elif arguments.field:
            print(getattr(report, arguments.field))
        else:
            report.show()
    return 0
