"""What compiled kernels and the runtime agree on.

A variant exports two functions over `inputs`, an array with a word for each of the program's:

    admit(inputs) -> 0 if the variant is not for this launch, else BRIEF or LONG
    run(inputs, outcome) -> 0, START_OVER, or 1 + the number of a fault

`outcome` is an array of words. It receives the values of a fault or of a `Return`, two words each.
"""

from ..ir.results import MAX_VALUES

BRIEF, LONG = 1, 2  # whether releasing the GIL is worth its cost
START_OVER = -1  # a hopeful variant lost its bet
DRIVER_ERROR = -2  # a GPU's driver refused; its code is the first value

# The words of `outcome`
RETURNED = 0  # 1 + the number of the `Return` that was reached
ALLOCATOR = 1  # the Python function that makes returned arrays
ARRAYS = 2  # the dict that keeps them, once there is one; in an exported kernel, a table
DEVICE = 3  # on a GPU: the runtime's record of the device,
STREAM = 4  # the stream to launch on,
KERNELS = 5  # and the variant's kernels, in the order of their numbers
VALUES = 6
VALUE_BYTES = 16 * MAX_VALUES
OUTCOME_WORDS = VALUES + 2 * MAX_VALUES

# Functions of the runtime, all on words. Exported kernels are named `ng_...`, so these are not.
IN_PARALLEL = "in_parallel"  # (chunk function, its environment, chunks, outcome) -> status
SCRATCH = "keep_scratch"  # (two words that keep the block, bytes, zeroed) -> address or 0
NEW_ARRAY = "new_array"  # (outcome, fault number, extents, how many) -> address or 0

# A GPU's kernel takes one record of words. The first two point to the board and the lock.
# The board is host memory, laid out as `outcome` and then:
STATUS = OUTCOME_WORDS
HANDED = STATUS + 1  # values that the host goes on with
BOARD_WORDS = 1 << 13
# The lock's words start as all ones, and decide which failing thread reports.
LEAST_RANK, IS_FREE, RANKS, LOCK_WORDS = 0, 1, 2, 4
RECORD_HEAD = 2

# (outcome, kernel's number, blocks, threads, record, handed) -> status. With `handed` >= 0 it
# waits, and then puts so many words from the board at the start of the record.
LAUNCH = "ng_launch"
DEVICE_SCRATCH = "ng_device_scratch"  # (outcome, then as SCRATCH)
DEVICE_FREE = "ng_device_free"  # (outcome, address or 0)
# A variant exports these too: its device code, and two words that count its bytes and its kernels.
IMAGE, IMAGE_COUNTS = "image", "image_counts"
