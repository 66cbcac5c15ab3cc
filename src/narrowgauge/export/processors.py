"""The processors that an object can be made for."""

from dataclasses import replace

from ..errors import TargetError
from ..target import Target, find_target, x86

# The levels of the x86-64 ABI, each with those of its features that the passes count on
_X86_LEVELS = {
    "x86-64": (),
    "x86-64-v2": (),
    "x86-64-v3": ("avx2", "f16c", "fma"),
    "x86-64-v4": ("avx2", "f16c", "fma", "avx512bw"),
}
_HEXAGON_VERSIONS = ("v66", "v67", "v68", "v69", "v71", "v73", "v75", "v79")


def find_processor(target: Target, name: str | None) -> Target:
    """The target's row for that processor. The default is the oldest, never this machine's."""
    if target.gpu:
        raise TargetError(
            f"a kernel on {target.name!r} cannot be exported; "
            "use `.on` with 'cpu', 'hexagon', 'aarch64' or 'arm'"
        )
    choices = _processors(target)
    if name is not None and name not in choices:
        raise TargetError(
            f"there is no processor {name!r} for {target.name!r}; use one of: {', '.join(choices)}"
        )
    # Its variants are all compiled now, and each launch takes the first that admits it.
    return replace(choices[name or next(iter(choices))], freestanding=True, variants=0)


def _processors(target: Target) -> dict[str, Target]:
    if target.name == "hexagon":
        return {
            version: replace(
                target, cpu=f"hexagon{version}", features=target.features.replace("v66", version)
            )
            for version in _HEXAGON_VERSIONS
        }
    if target.name != "cpu":
        return {target.name: target}
    ours = {} if target.triple.startswith("x86_64") else {"aarch64": find_target("aarch64")}
    return ours | {level: _x86(level) for level in _X86_LEVELS} | {"native": target}


def _x86(level: str) -> Target:
    row = x86("x86_64-unknown-linux-gnu", level, dict.fromkeys(_X86_LEVELS[level], True))
    # Where the processor cannot convert float16, the object has functions that do.
    return replace(row, halves=True)
