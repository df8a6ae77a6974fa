"""Runs Shoal and its peer in turn, and prints the median ratios beside their targets.

The peer is PyTorch DDP (gloo on loopback, fused AdamW, gradient_as_bucket_view), or plain PyTorch
with fused AdamW. Everything runs on the CPU. The exit status is 1 if a target is missed.

    python bench/compare.py one-host tcp --rounds 5
"""

import functools
import sys

from harness import measure
from rows import ROWS
from table import collect, parse_arguments, print_table


def add_redundancy(parser):
    parser.add_argument("--redundancy", type=int, default=0, choices=range(4), metavar="R")


def main():
    args = parse_arguments(__doc__, ROWS, 3, add_redundancy)

    def one_round():
        # Rows that need the same trial share one run of it.
        measure_once = functools.cache(measure)
        for row in args.rows:
            yield from ROWS[row](measure_once, args.redundancy)

    figures = collect(one_round, args.rounds)
    print(f"Rounds: {args.rounds}. Redundancy: {args.redundancy}.")
    sys.exit(1 if print_table(figures) else 0)


if __name__ == "__main__":
    main()
