"""Kills real workers again and again, and checks that the job ends with an undisturbed run's bits.

Victims are drawn by seed, up to R at once, whenever the job is protected again. A kill is in
mid-step if the victim's journal shows that it had begun a piece of a step, and the event log has
that step's commit only after the victim's loss. The exit status is 1 if any check fails.

    python bench/kill_campaign.py --kills 1000
"""

import argparse
import collections
import json
import os
import random
import signal
import sys
import tempfile
import time
from pathlib import Path

import torch
from event_log import shoal_job
from harness import TrialError
from kill_campaign_worker import PIECE

WORKER = Path(__file__).resolve().with_name("kill_campaign_worker.py")
PIECES_A_WORKER = 2
SECONDS_A_PIECE = 0.02


def parse_arguments():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--kills", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--workers", type=int, default=4)
    parser.add_argument("--redundancy", type=int, default=1, choices=(1, 2, 3), metavar="R")
    parser.add_argument("--encoding", default="mirror", choices=("mirror", "parity"))
    parser.add_argument("--keep", type=Path, metavar="DIR", help="a new folder for the runs' files")
    args = parser.parse_args()
    if args.kills < 1 or args.workers <= args.redundancy:
        parser.error("there must be at least one kill, and more workers than R")
    return args


def kill(job, folder, victims):
    """Returns a record of each kill."""
    coordinator = next(iter(job.members))
    leader = job.events["leader"][-1]["member"]
    for victim in victims:
        os.kill(job.members[victim]["pid"], signal.SIGKILL)
    journals = [folder / f"journal-{job.members[victim]['pid']}" for victim in victims]
    job.wait_until(lambda: not job.members.keys() & victims, "the victims were missed")
    records = []
    for victim, journal in zip(victims, journals, strict=True):
        step, doing = (journal.exists() and journal.read_text().split()) or (None, "joining")
        journal.unlink(missing_ok=True)
        roles = {"coordinator": victim == coordinator, "leader": victim == leader}
        records.append({"member": victim, "step": step, "doing": doing, **roles})
    return records


def disturb(job, folder, args):
    draw = random.Random(args.seed)
    records = []
    while len(records) < args.kills:
        job.wait_until(lambda: job.is_protected(args.workers, args.redundancy), "it was protected")
        job.wait_for_steps(1)
        time.sleep(draw.uniform(0, 2 * PIECES_A_WORKER * SECONDS_A_PIECE))
        count = min(draw.randint(1, args.redundancy), args.kills - len(records))
        records += kill(job, folder, draw.sample(list(job.members), count))
        if job.events["rollback"]:
            raise TrialError(f"the job lost its state at kill {len(records)}: {records[-1]}")
    job.wait_until(lambda: job.is_protected(args.workers, args.redundancy), "it was protected")
    (folder / "stop").touch()
    job.finish()
    return records


def count_kills(job, records):
    committed = {event["step"] - 1: event["time"] for event in job.events["commit"]}
    missed = {event["member"]: event["time"] for event in job.events["left"]}
    counts = collections.Counter(kills=len(records), mid_step=0)
    for record in records:
        counts["of_coordinator"] += record["coordinator"]
        counts["of_leader"] += record["leader"]
        if record["step"] and committed[int(record["step"])] > missed[record["member"]]:
            counts["mid_step"] += 1
            counts["mid_step_computing"] += record["doing"] == "computing"
    return counts


def same_bits(a, b):
    if isinstance(a, dict):
        return a.keys() == b.keys() and all(same_bits(a[key], b[key]) for key in a)
    return a.numpy().tobytes() == b.numpy().tobytes() if torch.is_tensor(a) else a == b


def campaign(args, root):
    pieces = PIECES_A_WORKER * args.workers
    flags = {"--restarts": 0, "--redundancy": args.redundancy, "--encoding": args.encoding}
    disturbed, calm = root / "disturbed", root / "calm"
    disturbed.mkdir(parents=True)
    calm.mkdir()
    began = time.monotonic()
    with shoal_job(disturbed, flags | {"-n": args.workers}, WORKER, pieces, SECONDS_A_PIECE) as job:
        records = disturb(job, disturbed, args)
    seconds = time.monotonic() - began
    steps = job.events["commit"][-1]["step"]
    with shoal_job(calm, {"-n": 1}, WORKER, pieces, 0, steps) as reference:
        while len(reference.events["commit"]) < steps:
            reference.wait_for_steps(1)
        reference.finish()
    finals = [torch.load(folder / "final.pt", weights_only=True) for folder in (disturbed, calm)]
    return {
        **count_kills(job, records),
        "steps": steps,
        "seconds": round(seconds, 1),
        "samples_lost_or_doubled": job.samples_misapplied(pieces * PIECE),
        "bit_identical": same_bits(*finals),
    }


def main():
    args = parse_arguments()
    with tempfile.TemporaryDirectory(prefix="shoal-campaign-") as scratch:
        try:
            result = campaign(args, (args.keep or Path(scratch)).resolve())
        except TrialError as error:
            sys.exit(str(error))
    print(json.dumps(result, indent=2))
    if not result["bit_identical"] or result["samples_lost_or_doubled"]:
        sys.exit("The kills changed the result.")
    if 2 * result["mid_step"] < result["kills"]:
        sys.exit("Fewer than half the kills were in mid-step.")


if __name__ == "__main__":
    main()
