"""Draws the rows that `python -m benchmarks --json` wrote, and prints a table of their groups."""

import argparse
import json
import statistics
from collections import defaultdict
from pathlib import Path

import matplotlib.pyplot as plt

from benchmarks.timing import Result


def print_table(groups):
    print("| group | rows | lowest | geometric mean | highest |")
    print("|---|--:|--:|--:|--:|")
    for name, rows in groups.items():
        ratios = [row.ratio for row in rows]
        spread = [f"{ratio:.2f}×" for ratio in (min(ratios), statistics.geometric_mean(ratios), max(ratios))]
        print("|", " | ".join(map(str, [name, len(rows), *spread])), "|")


def draw(groups, path):
    figure, axes = plt.subplots(figsize=(8, 1.2 + 0.35 * len(groups)), layout="constrained")
    points = [(row.ratio, y) for y, rows in enumerate(groups.values()) for row in rows]
    means = [statistics.geometric_mean(row.ratio for row in rows) for rows in groups.values()]
    axes.scatter(*zip(*points, strict=True), s=24, alpha=0.35, linewidths=0, label="one size, dtype and layout")
    axes.scatter(means, range(len(groups)), s=200, marker="|", color="black", label="geometric mean")
    axes.axvline(1, color="gray", linewidth=1)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.set_yticks(range(len(groups)), groups)
    axes.invert_yaxis()
    axes.set_xlabel("the fastest peer's time over allocdom's (right of the line is faster)")
    figure.legend(loc="outside upper right", ncols=2, frameon=False)
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.chart", description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("image", type=Path)
    options = parser.parse_args()
    groups = defaultdict(list)
    for fields in json.loads(options.results.read_text()):
        groups[fields["group"]].append(Result(**fields))
    print_table(groups)
    draw(groups, options.image)


if __name__ == "__main__":
    main()
