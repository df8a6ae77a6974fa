"""Measures jobs on several hosts, and prints the medians beside their targets.

The hosts are network namespaces of this machine, with links shaped to 1 Gbit/s each way, so this
needs root. Shoal's links are encrypted. The peer is DDP over gloo, whose links are not. The row
`scale` prints what the simulator counts. The exit status is 1 if a target is missed.

    python bench/cluster.py step joiner --rounds 3
"""

import os
import subprocess
import sys
from pathlib import Path

from cluster_rows import ROWS
from table import collect, parse_arguments, print_table

SIMULATOR = Path(__file__).resolve().parent.parent / "build" / "dev" / "simulator_test"


def simulate():
    """Returns whether a member's bytes grew with the cluster."""
    if not SIMULATOR.exists():
        sys.exit(f"there is no {SIMULATOR}; run `make setup`")
    command = [SIMULATOR, "--gtest_filter=Traffic.IsReported", "--gtest_brief=1"]
    sys.stdout.flush()
    return (
        subprocess.run(command, env=os.environ | {"SHOAL_MEMBERS": "16,128,1024"}).returncode != 0
    )


def main():
    args = parse_arguments(__doc__, [*ROWS, "scale"], 1)
    rows = [row for row in args.rows if row in ROWS]
    figures = collect(lambda: (figure for row in rows for figure in ROWS[row]()), args.rounds)
    missed = bool(figures) and print_table(figures)
    if "scale" in args.rows:
        missed |= simulate()
    sys.exit(1 if missed else 0)


if __name__ == "__main__":
    main()
