"""Trains Fashion-MNIST on four workers, ends three of them on the way, and says what happened.

    python failures.py [ARGS of fashion_mnist.py]

The story at the end is read from the job's event log.
"""

import collections
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

RUN_DIR = Path("runs/demo-failures")
WORKERS = 4
STEPS_BETWEEN = 20
BLOWS = (("coordinator", signal.SIGKILL), ("leader", signal.SIGKILL), ("newest", signal.SIGTERM))


def read_events(launched):
    """Until the launcher has cleared the folder, the log may be an earlier run's."""
    try:
        lines = (RUN_DIR / "events.jsonl").read_text().split("\n")[:-1]
    except FileNotFoundError:
        lines = []
    events = collections.defaultdict(list)
    for event in map(json.loads, lines):
        if event["time"] >= launched:
            events[event["type"]].append(event)
    return events


def victim_if_protected(events, role):
    gone = {event["member"] for event in events["left"]}
    members = {it["member"]: it for it in events["joined"] if it["member"] not in gone}
    health = events["health"][-1]
    holders = {holding["member"] for holding in health["holdings"]}
    if len(members) < WORKERS - 1 or holders != set(members) or health["spare_losses"] < 1:
        return None
    leader = events["leader"][-1]["member"]
    return members.get(
        {"coordinator": min(members), "leader": leader, "newest": max(members)}[role]
    )


def strike(job, launched):
    """Returns the member, the role and the time of each blow."""
    struck, due = [], STEPS_BETWEEN
    while len(struck) < len(BLOWS) and job.poll() is None:
        time.sleep(0.2)
        events = read_events(launched)
        role, number = BLOWS[len(struck)]
        if len(events["commit"]) >= due and (victim := victim_if_protected(events, role)):
            print(f">>> {number.name} to worker {victim['worker']}, the {role}", flush=True)
            struck.append((victim, role, time.time()))
            os.kill(victim["pid"], number)
            due = len(events["commit"]) + STEPS_BETWEEN
    return struck


def tell_of_blow(events, victim, role, when):
    step = sum(commit["time"] <= when for commit in events["commit"])
    left = next(event for event in events["left"] if event["member"] == victim["member"])
    fate = "was warned, and handed its state over" if left["warned"] else "was killed"
    print(f"After step {step}, worker {victim['worker']} (the {role}) {fate}.")
    consequences = {
        "the next step was committed": events["commit"],
        "the job could take another loss": [
            event for event in events["recovery"] if event["phase"] == "protected"
        ],
        "its replacement joined": [
            event for event in events["joined"] if event["worker"] == victim["worker"]
        ],
    }
    for what, candidates in consequences.items():
        if later := [event["time"] for event in candidates if event["time"] > left["time"]]:
            print(f"  {later[0] - when:6.2f} s later, {what}")


def tell_of_samples(events):
    applied = collections.Counter(
        (commit["epoch"], sample)
        for commit in events["commit"]
        for share in commit["shares"]
        for sample in range(share["begin"], share["end"])
    )
    lengths = dict(sorted(applied))  # each epoch's last sample
    skipped = sum(last + 1 for last in lengths.values()) - len(applied)
    print(
        f"{len(events['commit'])} steps applied {len(applied)} samples: {skipped} were skipped and "
        f"{applied.total() - len(applied)} applied twice. "
        f"The job went back to a snapshot {len(events['rollback'])} times."
    )


def main():
    if not shutil.which("shoal"):
        sys.exit("shoal is not on PATH. Run 'make demo-failures', or activate its environment.")
    script = Path(__file__).with_name("fashion_mnist.py")
    command = ["shoal", "run", "-n", str(WORKERS), "--fresh", "--run-dir", RUN_DIR, script]
    launched = time.time()
    with subprocess.Popen([*command, *sys.argv[1:]]) as job:
        struck = strike(job, launched)
    if job.returncode != 0:
        sys.exit(job.returncode)
    events = read_events(launched)
    print(f"\nWhat happened, from {RUN_DIR / 'events.jsonl'}:")
    for blow in struck:
        tell_of_blow(events, *blow)
    tell_of_samples(events)


if __name__ == "__main__":
    main()
