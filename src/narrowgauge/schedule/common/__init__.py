"""The later steps that both the CPU's scheduler and the GPU's take."""
