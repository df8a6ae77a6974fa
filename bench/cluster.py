"""Measures jobs on several hosts, and prints the medians beside their targets.

The hosts are network namespaces of this machine, with links shaped to 1 Gbit/s each way, so this
needs root. Shoal's links are encrypted. The peer is DDP over gloo, whose links are not. The row
`scale` prints what the simulator counts. The exit status is 1 if a target is missed.

    python bench/cluster.py step joiner --rounds 3
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

from cluster_rows import ROWS
from compare import print_table
from harness import TrialError

SIMULATOR = Path(__file__).resolve().parent.parent / "build" / "dev" / "simulator_test"
NAMES = [*ROWS, "scale"]


def parse_arguments():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"{', '.join(NAMES)} (default: all)")
    parser.add_argument("--rounds", type=int, default=1)
    args = parser.parse_args()
    if unknown := [row for row in args.rows if row not in NAMES]:
        parser.error(f"there is no row {unknown[0]}; choose from {', '.join(NAMES)}")
    if args.rounds < 1:
        parser.error("--rounds must be at least 1")
    return args


def collect(rows, rounds):
    figures = {}
    for number in range(1, rounds + 1):
        for row in rows:
            for figure in ROWS[row]():
                figures.setdefault(figure.name, []).append(figure)
                line = f"round {number}: {figure.name}: {figure.value:.3g} ({figure.detail})"
                print(line, file=sys.stderr)
    return figures


def simulate():
    """Returns whether a member's bytes grew with the cluster."""
    if not SIMULATOR.exists():
        raise TrialError(f"there is no {SIMULATOR}; run `make setup`")
    command = [SIMULATOR, "--gtest_filter=Traffic.IsReported", "--gtest_brief=1"]
    sys.stdout.flush()
    return (
        subprocess.run(command, env=os.environ | {"SHOAL_MEMBERS": "16,128,1024"}).returncode != 0
    )


def main():
    args = parse_arguments()
    rows = dict.fromkeys(args.rows or NAMES)
    try:
        figures = collect([row for row in rows if row in ROWS], args.rounds)
        missed = bool(figures) and print_table(figures)
        if "scale" in rows:
            missed |= simulate()
    except TrialError as error:
        sys.exit(str(error))
    sys.exit(1 if missed else 0)


if __name__ == "__main__":
    main()
