"""The scheduler: decides the order in which iterations run, and on what.

analysis    questions about loops, which change nothing
prepare     what every target gets first, as `arrange` strings it together
steps       the user's own schedule
common      later steps that both the CPU's scheduler and the GPU's take
cpu         threads, vectors and tiles
"""
