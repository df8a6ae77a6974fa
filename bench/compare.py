"""Runs Shoal and its peer in turn, and prints the median ratios beside their targets.

The peer is PyTorch DDP (gloo on loopback, fused AdamW, gradient_as_bucket_view), or plain PyTorch
with fused AdamW. Everything runs on the CPU. The exit status is 1 if a target is missed.

    python bench/compare.py one-host tcp --rounds 5
"""

import argparse
import functools
import statistics
import sys

from harness import TrialError, measure
from rows import ROWS


def parse_arguments():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"{', '.join(ROWS)} (default: all)")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--redundancy", type=int, default=0, choices=range(4), metavar="R")
    args = parser.parse_args()
    if unknown := [row for row in args.rows if row not in ROWS]:
        parser.error(f"there is no row {unknown[0]}; choose from {', '.join(ROWS)}")
    if args.rounds < 1:
        parser.error("--rounds must be at least 1")
    return args


def collect(rows, rounds, redundancy):
    figures = {}
    for number in range(1, rounds + 1):
        # Within a round, rows that need the same trial share one run of it.
        measure_once = functools.cache(measure)
        for row in rows:
            for figure in ROWS[row](measure_once, redundancy):
                figures.setdefault(figure.name, []).append(figure)
                line = f"round {number}: {figure.name}: {figure.value:.3g} ({figure.detail})"
                print(line, file=sys.stderr)
    return figures


def judge(figure, value):
    """Returns the target in words, and whether `value` misses it."""
    if figure.at_least is not None:
        return f">= {figure.at_least:g}", not value >= figure.at_least
    if figure.at_most is not None:
        return f"<= {figure.at_most:g}", not value <= figure.at_most
    return "none", False


def print_table(figures):
    """Returns whether a target was missed."""
    table = [("Figure", "Median", "Range", "Target", "In the median round")]
    any_missed = False
    for name, rounds in figures.items():
        rounds = sorted(rounds, key=lambda figure: figure.value)
        median = statistics.median(figure.value for figure in rounds)
        middle = rounds[len(rounds) // 2]
        target, missed = judge(middle, median)
        any_missed |= missed
        spread = f"{rounds[0].value:.3g} to {rounds[-1].value:.3g}"
        verdict = f"{target} MISSED" if missed else target
        table.append((name, f"{median:.3g}", spread, verdict, middle.detail))
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for line in table:
        print("  ".join(map(str.ljust, line, widths)).rstrip())
    return any_missed


def main():
    args = parse_arguments()
    try:
        figures = collect(dict.fromkeys(args.rows or ROWS), args.rounds, args.redundancy)
    except TrialError as error:
        sys.exit(str(error))
    print(f"Rounds: {args.rounds}. Redundancy: {args.redundancy}.")
    sys.exit(1 if print_table(figures) else 0)


if __name__ == "__main__":
    main()
