"""Audits the newest liger-kernel at a small and a huge shape, and times each kernel.

A time is the CPU time for one call of a kernel, less what Triton's own front end took. For an
autotuned kernel it is that of the slowest configuration; all of them together are given too.
"""

import sys
import time
from collections import defaultdict
from unittest.mock import patch

from releases import NEWEST_LIGER, release
from report import table

from narrowgauge import audit
from narrowgauge.audit import calls, intercept


def timed(function, clock):
    def call(*args, **kwargs):
        start = time.process_time()
        result = function(*args, **kwargs)
        clock.append(time.process_time() - start)
        return result

    return call


def main():
    sys.path.insert(0, str(release("liger-kernel", NEWEST_LIGER)))
    import liger_cases

    compiles, launches, seconds = [], [], defaultdict(list)
    launch = timed(intercept._Auditor.launch, launches)

    def recorded(auditor, kernel, /, *args, **kwargs):
        compiles.clear()
        launch(auditor, kernel, *args, **kwargs)
        seconds[kernel.__name__, auditor.call].append(launches[-1] - sum(compiles))

    with (
        patch.object(calls, "write_ttir", timed(calls.write_ttir, compiles)),
        patch.object(intercept._Auditor, "launch", recorded),
        audit.launches() as report,
    ):
        for tokens in (liger_cases.SMALL, liger_cases.HUGE):
            liger_cases.call_all(tokens)

    rows = []
    for name in dict.fromkeys(name for name, _ in seconds):
        runs = [times for (kernel, _), times in seconds.items() if kernel == name]
        verdicts = sorted({one.verdict for one in report.launches if one.kernel == name})
        rows.append((max(map(max, runs)), max(map(sum, runs)), name, ", ".join(verdicts)))
    rows.sort(reverse=True)
    lines = [
        [name, said, f"{one * 1e3:.0f}", f"{whole * 1e3:.0f}"] for one, whole, name, said in rows
    ]
    table(["Kernel", "Verdicts", "ms", "ms, all configurations"], lines)
    decided = sum("undecided" not in row[3] for row in rows)
    print(f"{len(rows)} kernels, {decided} decided; median {rows[len(rows) // 2][0] * 1e3:.0f} ms")


if __name__ == "__main__":
    main()
