"""A GPU's kernels in WGSL, which wgpu translates for Vulkan and for Metal.

Each kernel comes in up to three forms, and the runtime takes the simplest that serves a launch.
"""

from collections.abc import Iterator, Sequence

from ....ir.stmt import Program
from ....target import Target
from ..host import DeviceKernel
from ..manifest import Manifest, with_manifests
from .forms import PLAIN, RESUMABLE, WINDOWED, Form
from .resumable import Resumable, has_long_loops
from .shader import Shader
from .words import in_words


def emit_kernels(
    kernels: Sequence[DeviceKernel], program: Program, target: Target, strict: bool
) -> str:
    hopeful = program.hopeful

    def forms(number: int, kernel: DeviceKernel) -> Iterator[Form]:
        yield Shader(kernel, hopeful, strict).form(number, PLAIN)
        if has_long_loops(kernel):
            yield Resumable(kernel, hopeful, strict, False).form(number, RESUMABLE)
        yield Resumable(kernel, hopeful, strict, True).form(number, WINDOWED)

    every = [form for at, kernel in enumerate(kernels) for form in forms(at, in_words(kernel))]
    code = "".join(map(str, sorted(every, key=lambda form: form.name != PLAIN)))
    return with_manifests(code, [Manifest.of(kernel, hopeful) for kernel in kernels])
