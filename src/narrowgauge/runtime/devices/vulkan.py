"""A GPU that wgpu reaches through Vulkan."""

from .webgpu import WebGpu


class Gpu(WebGpu):
    backend = "Vulkan"
    remedy = (
        "Install your GPU's driver, or one for the processor; on Debian, "
        "run: apt install mesa-vulkan-drivers"
    )


found = Gpu.found
