"""List what each target can run on here, with its limits."""

import argparse
import importlib
from collections.abc import Iterator
from typing import Any

from ..errors import TargetError
from ..runtime.native import threads
from ..target import Target, find_target, targets


def _devices(target: Target) -> list[dict[str, Any]]:
    if target.emulator:
        from ..runtime import emulated

        return [emulated.found(target)]
    if not target.gpu:
        return [{"name": target.cpu, "threads": threads(), "vector bits": 8 * target.vector_bytes}]
    return importlib.import_module(f"..runtime.devices.{target.gpu.driver}", __package__).found()


def _lines(target: Target) -> Iterator[str]:
    try:
        devices = _devices(target)
    except TargetError as error:
        yield f"{target.name}: not usable: {error}"
        return
    if not devices:
        yield f"{target.name}: not usable: there is no such device"
    for ordinal, facts in enumerate(devices):
        yield f"{target.name}:{ordinal}: {facts['name']}"
        for limit, value in facts.items():
            if limit != "name":
                yield f"    {limit}: {value:,}" if type(value) is int else f"    {limit}: {value}"


def declare(parser: argparse.ArgumentParser) -> None:
    """It takes no arguments."""


def run(arguments: argparse.Namespace) -> int:
    for name in targets():
        print(*_lines(find_target(name)), sep="\n")
    return 0
