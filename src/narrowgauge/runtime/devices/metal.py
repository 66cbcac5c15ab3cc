"""A GPU that wgpu reaches through Metal."""

from .webgpu import WebGpu


class Gpu(WebGpu):
    backend = "Metal"
    remedy = "It needs macOS; elsewhere, use the target 'vulkan'"


found = Gpu.found
