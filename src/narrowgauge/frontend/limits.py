"""How large a kernel may be. Past these, compiling would take minutes or overflow the stack."""

from collections.abc import Sequence

from ..errors import CompileError
from ..ir.expr import Expr
from ..ir.stmt import Block, Loop, Site
from ..ir.walk import blocks, operands

MAX_STEPS = 60_000  # of translation: about one for each name, number, operator and check
ARRAY_STEPS = 40  # for each that a kernel makes, as the scheduler tries to do without it
MAX_ARGUMENTS = 256  # arrays and numbers, with those in tuples
MAX_LOOPS = 40  # one inside another; a little more than an array has axes
MAX_NESTING = 300  # of branches and loops; each `elif`, and what follows a jump, is one deeper
MAX_CHAIN = 2_500  # operations, each on the result of the last

TOO_LARGE = (
    f"the kernel is too large: it has over {MAX_STEPS:,} operations, counting a helper's at each "
    "call; write the repeated steps as a loop, or make several kernels"
)
TOO_DEEP = (
    f"the kernel nests more than {MAX_NESTING} branches, counting each `elif` and early exit; "
    "look the cases up in an array"
)


def check_shape(block: Block, site: Site, loops: int = 0) -> None:
    """Refuses a body that is too deep. `site` is the nearest line that is known."""

    def refuse(what: str, remedy: str) -> CompileError:
        return CompileError(f"{site.file}:{site.line}: the kernel {what}; {remedy}")

    def check_chains(values: Sequence[Expr]) -> None:
        if any(e.depth > MAX_CHAIN for e in values):
            raise refuse(f"has a chain of over {MAX_CHAIN:,} operations", "write it as a loop")

    if loops > MAX_LOOPS:
        raise refuse(f"nests more than {MAX_LOOPS} loops", "merge some into one flat loop")
    for stmt in block.stmts:
        site = getattr(stmt, "site", site)
        check_chains(operands(stmt))
        for inner in blocks(stmt):
            check_shape(inner, site, loops + isinstance(stmt, Loop))
    check_chains(block.results)
