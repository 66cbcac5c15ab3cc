"""Tables and a chart of the benchmark's results."""

import statistics

from cases import CASES

PEERS = ("numba", "quadrants", "torch", "torch_compile", "halide")


def ratio(row, tool):
    return row[tool]["seconds"] / row["ours"]["seconds"] if tool in row else None


def fastest(row):
    return min((tool for tool in PEERS if tool in row), key=lambda t: ratio(row, t), default=None)


def table(header, rows):
    for cells in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(str, cells)) + " |")
    print()


def times(value):
    return "" if value is None else f"{value:.2f}" if value < 10 else f"{value:.0f}"


def mean(rows, tool):
    ratios = [found for row in rows if (found := ratio(row, tool(row)))]
    return times(statistics.geometric_mean(ratios) if ratios else None)


def report(results, chart):
    tools = [tool for tool in (*PEERS, "ours_64") if any(tool in row for row in results.values())]
    print("Each tool's time over narrowgauge's; above 1, narrowgauge is faster.\n")
    lines = []
    for job, row in results.items():
        ours = row["ours"]
        cells = [times(ratio(row, tool)) for tool in (fastest(row), *tools)]
        rate = f"{ours['bytes'] / ours['seconds'] / 1e9:.0f}"
        lines.append(
            [job, f"{ours['seconds'] * 1e6:,.1f}", *cells, rate, f"{ours['first'] * 1e3:.0f}"]
        )
    table(["case", "µs", "fastest peer", *tools, "GB/s", "first call, ms"], lines)

    groups = {}
    for job, row in results.items():
        name, size = job.split(":")
        groups.setdefault((CASES[name].group, size), []).append(row)
    lines = [
        [*key, len(rows), mean(rows, fastest), *(mean(rows, lambda _, t=t: t) for t in tools)]
        for key, rows in groups.items()
    ]
    table(["geometric mean", "size", "cases", "fastest peer", *tools], lines)
