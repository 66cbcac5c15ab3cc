"""A long comparison with CPython, over all the generators and every target that executes here.

    python tests/campaign.py FIRST_SEED COUNT

Each batch of seeds has a process of its own, so that a crash or a hang is reported like a mismatch.
"""

import faulthandler
import gc
import multiprocessing
import random
import sys
import traceback
from collections import Counter
from dataclasses import replace
from functools import partial

import conftest  # noqa: F401  (turns the verifier on)
import machines
import random_giants
import random_kernels
import random_lanes
import random_schedules
import reference
import te_graphs
from emulator import Emulator

from narrowgauge.runtime.devices import DRIVERS

LAUNCHES, _BATCH, _PATIENCE = 10, 100, 900
random_kernels.SHAPES = 2  # most of the time goes into compiling for each


class _InPlace(Emulator):
    """Uses the host's arrays as they are, however far they span."""

    borrows = True

    def borrow(self, host, size, owner):
        return host

    def download(self, destination, source, size, stream):
        if destination != source:
            super().download(destination, source, size, stream)


def in_place(target):
    driver = f"in-place-{target.gpu.driver}"
    DRIVERS[driver] = partial(_InPlace, target.gpu.blocks)
    return replace(target, name=driver, gpu=replace(target.gpu, driver=driver))


IN_PLACE = [in_place(machines.EMULATED), in_place(machines.EMULATED_EAGER)]
OTHERS = {*machines.GPUS, *machines.CROSS}


def chosen(seed):
    """A title, and the comparison that this seed makes."""
    rng = random.Random(f"campaign {seed}")
    generators = [random_kernels, random_giants, random_lanes, random_schedules]
    generator = rng.choices(generators, [5, 3, 2, 1])[0]
    if rng.random() < 0.05:
        return "cpu", partial(te_graphs.check, seed, LAUNCHES)
    if rng.random() < 0.3:
        return "older x86", partial(generator.check, seed, LAUNCHES, machines.OLDER)
    if rng.random() < 0.87:
        return "cpu", partial(generator.check, seed, LAUNCHES)
    target, options = rng.choice(sorted(OTHERS, key=repr)), {}
    if generator is random_giants and rng.random() < 0.3:
        target = rng.choice(IN_PLACE)
    elif generator is random_giants:
        options = {"reach": random_giants.NEAR}
    title = "emulated GPU" if "emulator" in target.name else target.name
    return title, partial(generator.check, seed, LAUNCHES, [target], **options)


def _batch(seeds, pipe):
    """Sends for each seed how many launches ran on its target, and what went wrong."""
    ran, outcome = [], reference.outcome

    def counted(function, *args):  # some are passed over, as Python would take too long
        ran.append(not isinstance(function, reference.Reference))
        return outcome(function, *args)

    reference.outcome = counted
    faulthandler.enable()
    gc.set_threshold(100_000)  # passes make many small objects
    for seed in seeds:
        faulthandler.dump_traceback_later(_PATIENCE, exit=True)
        (title, check), fault = chosen(seed), ""
        try:
            check()
        except Exception:
            fault = traceback.format_exc(limit=-3)
        pipe.send((title, sum(ran), fault))
        ran.clear()


def main(first, count):
    kernels, launches, failures, seed = Counter(), Counter(), [], first
    spawn = multiprocessing.get_context("spawn")
    while seed < first + count:
        seeds, (ours, theirs) = range(seed, first + count)[:_BATCH], spawn.Pipe(duplex=False)
        (process := spawn.Process(target=_batch, args=(seeds, theirs))).start()
        theirs.close()
        for _ in seeds:
            try:
                title, ran, fault = ours.recv()
            except EOFError:
                title, ran, fault = "", 0, "the process died"
            if fault:
                failures.append(seed)
                print(f"seed {seed} failed: {fault}", flush=True)
            seed += 1
            if not title:
                break
            kernels[title] += bool(ran)
            launches[title] += ran
        process.join()
    for title in sorted(kernels):
        print(f"{title}: {kernels[title]} kernels, {launches[title]} launches")
    print(f"failed: {failures}")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
