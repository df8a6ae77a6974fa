"""Runs a trial in processes of its own, and measures it."""

import json
import os
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from trial import SAMPLED, STEADY

WORKER = Path(__file__).resolve().with_name("worker.py")
LONGEST_TRIAL_S = 300
MEMORY_SAMPLES = 3


class TrialError(Exception):
    pass


@dataclass(frozen=True)
class Result:
    step_s: float  # the mean over the timed steps
    samples: list[int]  # computed by each worker in those steps
    memory_bytes: float | None
    held_bytes: int  # of state, mirrors and parity, on Shoal's side
    first_weights: list[float] | None
    last_weights: list[float] | None


def launcher():
    path = shutil.which("shoal", path=Path(sys.executable).parent) or shutil.which("shoal")
    if path is None:
        raise TrialError("the shoal command is not installed; run `make setup`")
    return path


def commands_for(trial, folder):
    script = [str(WORKER), str(folder)]
    if trial.side != "shoal":
        # DDP's ranks start directly, since torchrun would count against their memory.
        return [[sys.executable, *script]] * trial.workers
    flags = {
        "-n": trial.workers,
        "--redundancy": trial.redundancy,
        "--snapshot-every": "never",
        "--run-dir": folder / "run",
        "--transport": trial.transport,
        "--encoding": trial.encoding,
    }
    return [[launcher(), "run", *(str(word) for flag in flags.items() for word in flag), *script]]


def environment_for(trial, index):
    environment = {
        name: value for name, value in os.environ.items() if not name.endswith("_NUM_THREADS")
    }
    environment |= {"GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""}
    if trial.threads:
        environment["OMP_NUM_THREADS"] = str(trial.threads)
    if trial.side == "ddp":
        environment["SHOAL_WORKER_INDEX"] = str(index)
    return environment


def with_descendants(roots):
    children = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            parent = int(stat.read_text().rpartition(")")[2].split()[1])
            children.setdefault(parent, []).append(int(stat.parent.name))
    tree = list(roots)
    for process in tree:
        tree.extend(children.get(process, []))
    return tree


def memory_of(roots):
    """The summed proportional set size, which counts a shared page once."""
    kibibytes = 0
    for process in with_descendants(roots):
        with suppress(FileNotFoundError, ProcessLookupError):
            lines = Path(f"/proc/{process}/smaps_rollup").read_text().splitlines()
            kibibytes += sum(int(line.split()[1]) for line in lines if line.startswith("Pss:"))
    return kibibytes * 1024


def end(process):
    if process.poll() is None:
        for member in with_descendants([process.pid]):
            with suppress(ProcessLookupError):
                os.kill(member, signal.SIGKILL)
    process.wait()


def watch(processes, folder):
    """Waits for the processes, and returns their memory if they asked for it to be measured."""
    deadline = time.monotonic() + LONGEST_TRIAL_S
    memory = []
    while True:
        statuses = [process.poll() for process in processes]
        if any(statuses):
            raise TrialError(f"it exited with status {next(filter(None, statuses))}")
        if None not in statuses:
            return statistics.median(memory) if memory else None
        if time.monotonic() > deadline:
            raise TrialError(f"it took more than {LONGEST_TRIAL_S} s")
        if len(memory) < MEMORY_SAMPLES and (folder / STEADY).exists():
            memory.append(memory_of(process.pid for process in processes))
            if len(memory) == MEMORY_SAMPLES:
                (folder / SAMPLED).touch()
        time.sleep(0.05)


def bytes_held(log):
    """What the members held when the most of them were there, and had settled."""
    events = map(json.loads, log.read_text().splitlines() if log.exists() else [])
    holdings = [event["holdings"] for event in events if event["type"] == "health"]
    return sum(holding["bytes"] for holding in max(reversed(holdings), key=len, default=[]))


def summarise(trial, folder, memory):
    paths = [folder / f"report-{index}.json" for index in range(trial.workers)]
    if missing := [path.name for path in paths if not path.exists()]:
        raise TrialError(f"not every worker finished: there is no {', '.join(missing)}")
    reports = [json.loads(path.read_text()) for path in paths]
    pieces = [piece for report in reports for piece in report["pieces"]]

    def start_of(wanted):
        return min(began for step, began, _ in pieces if step == wanted)

    timed = range(trial.warm_up_steps, trial.timed_until)
    return Result(
        step_s=(start_of(timed.stop) - start_of(timed.start)) / len(timed),
        samples=[sum(size for step, _, size in it["pieces"] if step in timed) for it in reports],
        memory_bytes=memory,
        held_bytes=bytes_held(folder / "run" / "events.jsonl"),
        first_weights=reports[0].get("first_weights"),
        last_weights=reports[0].get("last_weights"),
    )


def measure(trial):
    with tempfile.TemporaryDirectory(prefix="shoal-bench-") as name, ExitStack() as stack:
        folder = Path(name)
        (folder / "trial.json").write_text(trial.to_json())
        log = stack.enter_context((folder / "output.log").open("wb"))
        processes = []
        for index, command in enumerate(commands_for(trial, folder)):
            environment = environment_for(trial, index)
            process = subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log)
            stack.callback(end, process)
            processes.append(process)
        try:
            return summarise(trial, folder, watch(processes, folder))
        except TrialError as error:
            output = Path(log.name).read_text(errors="replace")[-4000:]
            raise TrialError(f"{trial} failed: {error}\n{output}") from None
