"""Compile a kernel into an object file and a C header that need neither Python nor narrowgauge."""

import argparse

from ._arguments import declare_call, plain_errors, read_call


def declare(parser: argparse.ArgumentParser) -> None:
    declare_call(parser)
    parser.add_argument(
        "-o",
        "--output",
        metavar="PATH",
        help="writes PATH.o and PATH.h, and names the function; the default is the kernel's name",
    )
    parser.add_argument(
        "--processor",
        help="x86-64 (the default), x86-64-v2, x86-64-v3, x86-64-v4 or native; "
        "for Hexagon, v66 (the default) to v79",
    )


def run(arguments: argparse.Namespace) -> int:
    with plain_errors():
        kernel, args, keywords = read_call(arguments)
        path = arguments.output or arguments.kernel.rpartition(":")[2]
        made = kernel.export(path, *args, processor=arguments.processor, **keywords)
    print(f"{made.function} is in {made.object} and {made.header}")
    return 0
