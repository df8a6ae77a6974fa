"""Trials in which workers are killed: once on each side, and again and again under Shoal."""

import itertools
import json
import os
import random
import signal
import sys
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from event_log import shoal_job, started, wait_until

WORKER = Path(__file__).resolve().with_name("recovery_worker.py")
WORKERS = 4
# Halfway between two of torchrun's checkpoints.
STEPS_BEFORE_KILL = 25
STEPS_AFTER_RETURN = 5

# Both peers listen on every interface, so they get a network of their own, with only loopback.
OWN_NETWORK = ("unshare", "--user", "--map-root-user", "--net")
LOOPBACK_UP = ("sh", "-c", 'ip link set lo up && exec "$@"', "sh")
TORCHRUN = ("-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1")
LAUNCHERS = {
    "torchrun": (*TORCHRUN, f"--nproc-per-node={WORKERS}", "--max-restarts=3"),
    "torchft": (),
}


@dataclass(frozen=True)
class Outage:
    gap_s: float  # the longest between commits, from the kill until all workers train again
    steps_lost: int
    samples_misapplied: int  # lost, or applied twice


@contextmanager
def scratch():
    with tempfile.TemporaryDirectory(prefix="shoal-bench-") as name:
        yield Path(name)


def longest_gap(times, since):
    return max(after - before for before, after in itertools.pairwise(times) if after > since)


def kill_shoal_coordinator(encoding):
    flags = {"-n": WORKERS, "--encoding": encoding}
    with scratch() as folder, shoal_job(folder, flags, WORKER, "shoal", WORKERS) as job:
        job.wait_for_steps(STEPS_BEFORE_KILL)
        victim, killed = next(iter(job.members)), time.time()
        os.kill(job.members[victim]["pid"], signal.SIGKILL)
        job.wait_until(
            lambda: victim not in job.members and job.is_protected(WORKERS, 1), "a worker returned"
        )
        job.wait_for_steps(STEPS_AFTER_RETURN)
    gap = longest_gap([commit["time"] for commit in job.events["commit"]], killed)
    return Outage(gap, job.steps_lost(), job.samples_misapplied(WORKERS))


def read_steps(folder):
    """The records of each process, by its id."""
    return {
        int(path.stem.removeprefix("steps-")): list(
            map(json.loads, path.read_text().split("\n")[:-1])
        )
        for path in folder.glob("steps-*.jsonl")
    }


def kill_peer(side):
    command = [*OWN_NETWORK, *LOOPBACK_UP, sys.executable, *LAUNCHERS[side], WORKER, side]
    # In a store that outlives a restart, gloo finds the dead workers' addresses.
    variables = {"TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1"}
    with scratch() as folder, started(command, folder, **variables) as process:

        def having_done(steps):
            time.sleep(0.05)  # reading all the time would take a core from the peer
            return {pid for pid, records in read_steps(folder).items() if len(records) >= steps}

        wait_until(lambda: len(having_done(STEPS_BEFORE_KILL)) == WORKERS, process, "all trained")
        first, killed = having_done(0), time.time()
        os.kill(max(first), signal.SIGKILL)
        wait_until(lambda: having_done(STEPS_AFTER_RETURN) - first, process, "a worker returned")
        records = sorted(itertools.chain(*read_steps(folder).values()), key=lambda it: it["time"])

    # Every worker records each step, so a commit is where the number changes. One that is done
    # again after a restart counts too.
    committed = (record for record in records if record["committed"])
    commits = [next(same) for _, same in itertools.groupby(committed, lambda it: it["step"])]
    redone = (
        a["step"] - b["step"] + 1 for a, b in itertools.pairwise(commits) if b["step"] < a["step"]
    )
    return Outage(
        gap_s=longest_gap([commit["time"] for commit in commits], killed),
        steps_lost=sum(redone),
        # A worker's batch is one sample, which torchft drops when its step fails.
        samples_misapplied=sum(not it["committed"] for it in records if it["time"] > killed),
    )


def live_seconds(job, begin, end):
    """A worker is live from when it joins until it is missed."""
    left = {event["member"]: event["time"] for event in job.events["left"]}
    return sum(
        max(0, min(end, left.get(event["member"], end)) - max(begin, event["time"]))
        for event in job.events["joined"]
    )


def churn(workers, step_s, steps_between_kills, kills):
    """Returns the seconds of useful work, of live workers, and of the trial itself."""
    share = 64
    arguments = ("shoal", workers * share, step_s / share)
    draw = random.Random(0)
    flags = {"-n": workers, "--restarts": kills}
    with scratch() as folder, shoal_job(folder, flags, WORKER, *arguments) as job:
        job.wait_until(lambda: job.is_protected(workers, 1), "all had joined")
        job.wait_for_steps(3)
        first = job.events["commit"][-1]
        interval = steps_between_kills * step_s

        def wait_for(intervals):
            due = first["time"] + intervals * interval
            job.wait_until(lambda: time.time() >= due, "the next kill")

        for kill in range(kills):
            wait_for(kill + 0.25)
            os.kill(draw.choice(list(job.members.values()))["pid"], signal.SIGKILL)
        wait_for(kills)
        last = job.events["commit"][-1]
    useful = (last["step"] - first["step"]) * workers * step_s
    return useful, live_seconds(job, first["time"], last["time"]), last["time"] - first["time"]
