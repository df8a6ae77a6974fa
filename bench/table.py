"""What the benchmarks share: choosing rows, running them in rounds, and judging their medians."""

import argparse
import statistics
import sys

from harness import TrialError


def parse_arguments(description, names, rounds, add_more=None):
    """`rows` has each chosen row once, or all of them."""
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"{', '.join(names)} (default: all)")
    parser.add_argument("--rounds", type=int, default=rounds)
    if add_more:
        add_more(parser)
    args = parser.parse_args()
    if unknown := [row for row in args.rows if row not in names]:
        parser.error(f"there is no row {unknown[0]}; choose from {', '.join(names)}")
    if args.rounds < 1:
        parser.error("--rounds must be at least 1")
    args.rows = list(dict.fromkeys(args.rows or names))
    return args


def collect(one_round, rounds):
    """`one_round()` yields figures. Exits if a trial fails."""
    figures = {}
    try:
        for number in range(1, rounds + 1):
            for figure in one_round():
                figures.setdefault(figure.name, []).append(figure)
                line = f"round {number}: {figure.name}: {figure.value:.3g} ({figure.detail})"
                print(line, file=sys.stderr)
    except TrialError as error:
        sys.exit(str(error))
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
