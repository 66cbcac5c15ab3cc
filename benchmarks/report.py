"""Tables and a chart of the benchmark's results."""

import statistics

from cases import CASES

PEERS = ("numba", "quadrants", "torch", "torch_compile", "halide")
TITLES = {
    "ours": "narrowgauge",
    "ours_64": "min_bits=64",
    "numba": "Numba",
    "quadrants": "Quadrants",
    "torch": "torch",
    "torch_compile": "torch.compile",
    "halide": "Halide",
}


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
    titles = [TITLES[tool] for tool in tools]
    groups = {}
    for job, row in results.items():
        name, size = job.split(":")
        groups.setdefault((CASES[name].group, size), []).append(row)
        groups.setdefault((CASES[name].group, "all"), []).append(row)
    lines = [
        [*key, len(rows), mean(rows, fastest), *(mean(rows, lambda _, t=t: t) for t in tools)]
        for key, rows in sorted(groups.items())
    ]
    table(["kernels", "size", "cases", "fastest peer", *titles], lines)

    lines = []
    for job, row in results.items():
        share = f"{ratio(row, 'roof'):.0%}" if "roof" in row else ""
        cells = [times(ratio(row, tool)) for tool in (fastest(row), *tools)]
        lines.append([job, f"{row['ours']['seconds'] * 1e6:,.1f}", *cells, share])
    table(["case", "µs", "fastest peer", *titles, "of roof"], lines)

    # At the larger sizes a first call is mostly page faults.
    firsts = [row for job, row in results.items() if job.endswith(("small", "cache"))]
    lines = []
    for tool in ("ours", *(tool for tool in tools if tool in PEERS)) if firsts else ():
        pairs = [(row[tool]["first"], row["ours"]["first"]) for row in firsts if tool in row]
        middle, longest = (f"{f(p[0] for p in pairs) * 1e3:,.0f}" for f in (statistics.median, max))
        lines.append(
            [TITLES[tool], middle, longest, f"{sum(a < b for a, b in pairs)} of {len(pairs)}"]
        )
    table(["first call", "median, ms", "longest, ms", "sooner than narrowgauge"], lines)
    if chart:
        draw(results, chart)


def draw(results, path):
    import matplotlib.pyplot as plt

    names = list(dict.fromkeys(job.split(":")[0] for job in results))
    figure, axes = plt.subplots(figsize=(7.5, 0.22 * len(names) + 1.2), layout="constrained")
    marks = {"small": ".", "cache": "o", "memory": "s", "headline": "D", "huge": "*"}
    for size, mark in marks.items():
        rows = {n: results[f"{n}:{size}"] for n in names if f"{n}:{size}" in results}
        ratios = [ratio(row, fastest(row)) for row in rows.values()]
        axes.plot(ratios, [names.index(n) for n in rows], mark, markersize=5, label=size)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xscale("log")
    axes.set_xticks(ticks := [0.5, 1, 2, 4, 8, 16, 32], [f"{tick}x" for tick in ticks])
    axes.set_yticks(range(len(names)), names, fontsize=8)
    axes.set(xlabel="speed over the fastest peer", ylim=(len(names), -1))
    axes.minorticks_off()
    axes.grid(alpha=0.25)
    axes.legend(title="size", loc="lower right")
    figure.savefig(path, dpi=110)
