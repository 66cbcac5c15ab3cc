"""The `narrowgauge` command."""

import argparse
import importlib
import pkgutil
import sys

from . import commands


def main() -> int:
    parser = argparse.ArgumentParser(prog="narrowgauge")
    choices = parser.add_subparsers(required=True, metavar="command")
    for _, name, _ in pkgutil.iter_modules(commands.__path__):
        if not name.startswith("_"):
            command = importlib.import_module(f"{commands.__name__}.{name}")
            own = choices.add_parser(name, help=command.__doc__, description=command.__doc__)
            own.set_defaults(run=command.run, parse=own.parse_args)
            command.declare(own)
    chosen, _ = parser.parse_known_args()
    arguments = chosen.parse(sys.argv[2:])
    return arguments.run(arguments)


if __name__ == "__main__":
    sys.exit(main())
