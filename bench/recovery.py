"""Measures what a failure costs, and what protection costs, and prints both beside their targets.

The peers are torchrun, which restarts DDP from asynchronous checkpoints, and torchft, if it can be
imported. They run in a network namespace of their own, which needs `unshare` and `ip`. Everything
runs on the CPU. The exit status is 1 if a target is missed.

    python bench/recovery.py gap useful-work --rounds 3

torchft 0.2.0 does not import with the newest OpenTelemetry, so install it with
`pip install torchft==0.2.0 'opentelemetry-sdk==1.39.*'`.
"""

import importlib.util
import sys
from dataclasses import replace

from harness import measure
from recovery_trials import churn, kill_peer, kill_shoal_coordinator
from rows import Figure, equal_trial, mebibytes, milliseconds
from table import collect, parse_arguments, print_table

ENCODINGS = ("mirror", "parity")


def losses(name, outage, at_most=None):
    yield Figure(f"{name}: committed steps lost", outage.steps_lost, "", at_most=at_most)
    yield Figure(f"{name}: samples lost or doubled", outage.samples_misapplied, "", at_most=at_most)


def gap():
    peers = {"torchrun": kill_peer("torchrun")}
    if importlib.util.find_spec("torchft"):
        peers["torchft"] = kill_peer("torchft")
    else:
        print("torchft is not installed, so it is left out.", file=sys.stderr)
    for encoding in ENCODINGS:
        ours = kill_shoal_coordinator(encoding)
        for peer, theirs in peers.items():
            yield Figure(
                f"4M, 4 workers, kill -9, {encoding}: longest gap over {peer}'s",
                ours.gap_s / theirs.gap_s,
                f"{ours.gap_s:.3f} s against {theirs.gap_s:.3f} s",
                at_most={"torchrun": 1 / 20}.get(peer),
            )
        yield from losses(encoding, ours, at_most=0)
    for peer, theirs in peers.items():
        yield from losses(peer, theirs)


def cost(layers=4, timed_steps=40):
    trial = replace(equal_trial("shoal", layers=layers, timed_steps=timed_steps), memory_steps=0)
    # A sleep of four bare steps makes the emulated compute 80% of a step.
    sleep = 4 * measure(trial).step_s
    trial = replace(trial, sleep=(sleep,) * trial.workers)
    bare = measure(trial)
    for encoding in ENCODINGS:
        ours = measure(replace(trial, redundancy=1, encoding=encoding))
        yield Figure(
            f"{layers}M, 4 workers (emulated), {encoding}: time with R=1 over R=0",
            ours.step_s / bare.step_s,
            f"{milliseconds(ours)} against {milliseconds(bare)}, {sleep / bare.step_s:.0%} asleep",
            at_most=1.05,
        )


def large_cost():
    """Parity codes a model of this size in several windows, and the smaller in one."""
    return cost(layers=25, timed_steps=12)


def memory():
    trial = equal_trial("shoal", warm_up_steps=3, timed_steps=1)
    bare = measure(trial)
    for encoding in ENCODINGS:
        ours = measure(replace(trial, redundancy=1, encoding=encoding))
        yield Figure(
            f"25M, 4 workers, {encoding}: extra bytes held, over the state",
            ours.held_bytes / bare.held_bytes - 1,
            f"{ours.held_bytes / 2**20:.0f} MiB against {bare.held_bytes / 2**20:.0f} MiB",
            # R/k is 1/3, and a row is as long as its stripe's longest chunk.
            at_most={"parity": 0.35}.get(encoding),
        )
        yield Figure(
            f"25M, 4 workers, {encoding}: extra PSS with staging, over the state",
            (ours.memory_bytes - bare.memory_bytes) / bare.held_bytes,
            f"{mebibytes(ours)} against {mebibytes(bare)}",
        )


def useful_work():
    workers, kills = 8, 4
    useful, live, seconds = churn(workers, step_s=2, steps_between_kills=5.5, kills=kills)
    yield Figure(
        "8 workers (emulated), a kill every 5.5 steps: useful over live",
        useful / live,
        f"{kills} kills in {seconds:.0f} s; {useful / workers / seconds:.3f} of 8 that never die",
        at_least=0.9,
    )


ROWS = {row.__name__.replace("_", "-"): row for row in (gap, cost, large_cost, memory, useful_work)}


def main():
    args = parse_arguments(__doc__, ROWS, 1)
    figures = collect(lambda: (figure for row in args.rows for figure in ROWS[row]()), args.rounds)
    print(f"Rounds: {args.rounds}.")
    sys.exit(1 if print_table(figures) else 0)


if __name__ == "__main__":
    main()
