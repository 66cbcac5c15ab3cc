"""Numbers from the environment."""

import os


def count(name: str, unit: str, default: int) -> int:
    if not (setting := os.environ.get(name)):
        return default
    if not setting.strip().isdecimal():
        raise ValueError(f"{name} must be a number of {unit}, not {setting!r}")
    return int(setting)
