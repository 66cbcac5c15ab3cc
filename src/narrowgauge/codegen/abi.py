"""What compiled kernels and the runtime agree on.

A variant exports two functions over `inputs`, an array with a word for each of the program's:

    admit(inputs) -> 0 if the variant is not for this launch, else BRIEF or LONG
    run(inputs, outcome) -> 0, START_OVER, or 1 + the number of a fault

`outcome` is an array of words. It receives the values of a fault or of a `Return`, two words each.
"""

from ..ir.results import MAX_VALUES

BRIEF, LONG = 1, 2  # whether releasing the GIL is worth its cost
START_OVER = -1  # a hopeful variant lost its bet

# The words of `outcome`
RETURNED = 0  # 1 + the number of the `Return` that was reached
ALLOCATOR = 1  # the Python function that makes returned arrays
ARRAYS = 2  # the dict that keeps them, once there is one
VALUES = 3
VALUE_BYTES = 16 * MAX_VALUES
OUTCOME_WORDS = VALUES + 2 * MAX_VALUES

# Functions of the runtime, all on words
IN_PARALLEL = "ng_in_parallel"  # (chunk function, its environment, chunks, outcome) -> status
SCRATCH = "ng_scratch"  # (two words that keep the block, bytes, zeroed) -> address or 0
NEW_ARRAY = "ng_new_array"  # (outcome, fault number, extents, how many) -> address or 0
