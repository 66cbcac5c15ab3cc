"""Limits on work. What is past them is undecided."""


class Exhausted(Exception):
    """A task has had its share of work."""


class Budget:
    """Work is counted in steps, so that no verdict depends on how fast the machine is."""

    def __init__(self, steps: int) -> None:
        self.steps = steps

    def spend(self, steps: int = 1) -> None:
        if steps > self.steps:
            raise Exhausted
        self.steps -= steps
