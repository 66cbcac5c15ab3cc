"""Times narrowgauge beside its peers, checks that all agree, and prints ratios.

Each tool has its own process. A shared machine's speed drifts, so the tools take turns on each
case, round after round, and each keeps its median.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from cases import CASES
from report import PEERS, report

_SETTLE = 0.03  # seconds, for the last tool's threads to stop spinning
_ALONE = ("large", "huge")  # sizes of which memory holds one copy at a time


class Tool:
    def __init__(self, name, cache):
        command = [sys.executable, Path(__file__).with_name("measure.py"), name]
        caches = dict.fromkeys(("NARROWGAUGE_CACHE", "TORCHINDUCTOR_CACHE_DIR"), cache)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self.name = name
        self.process = subprocess.Popen(command, env=os.environ | caches, **pipes)
        self.ask("")

    def ask(self, command):
        print(command, file=self.process.stdin, flush=True)
        for line in self.process.stdout:
            if line.startswith('{"answer"'):
                return json.loads(line)["answer"]
        raise SystemExit(f"{self.name} stopped on `{command}`")


def take_turns(tools, job, rounds):
    found = {tool: answer for tool in tools if (answer := tool.ask(job))}
    times = {tool: [] for tool in found}
    for _ in range(rounds):
        for tool in found:
            time.sleep(_SETTLE)
            times[tool].append(tool.ask("time")["seconds"])
    for tool in tools:
        tool.ask("")
    return {t.name: found[t] | {"seconds": statistics.median(times[t])} for t in found}


def measure(tools, job, rounds):
    groups = [[tool] for tool in tools] if job.endswith(_ALONE) else [tools]
    found = {name: row for group in groups for name, row in take_turns(group, job, rounds).items()}
    expected = found["ours"]["output"]
    for name, row in found.items():
        if name != "roof" and not np.allclose(row.pop("output"), expected, rtol=2e-3, atol=2e-3):
            raise SystemExit(f"{job}: {name} and narrowgauge give different results")
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="kernels, groups, sizes or KERNEL:SIZE to run")
    parser.add_argument("--tools", default=",".join(("ours_64", "roof", *PEERS)))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--chart", type=Path, help="where to draw the ratios")
    options = parser.parse_args()
    jobs = [
        f"{name}:{size}"
        for name, case in CASES.items()
        for size in case.sizes
        if not options.only or {name, size, case.group, f"{name}:{size}"} & {*options.only}
    ]
    with tempfile.TemporaryDirectory() as cache:
        tools = [Tool(name, cache) for name in ("ours", *filter(None, options.tools.split(",")))]
        results = {}
        for job in jobs:
            print(job, end="\033[K\r", file=sys.stderr)
            results[job] = measure(tools, job, options.rounds)
        for tool in tools:
            tool.process.communicate()
    report(results, options.chart)


if __name__ == "__main__":
    main()
