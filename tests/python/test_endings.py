"""A job is marked as finished only when it is, and its last snapshot is of its last step."""

import json
import os
import signal

import harness
import safetensors.torch
import torch

PRELUDE = """
import os, resource, sys, time
from pathlib import Path
import shoal, torch

worker = int(os.environ["SHOAL_WORKER_INDEX"])
torch.manual_seed(0)
model, data = torch.nn.Linear(100, 100), torch.randn(64, 100)
optimizer = torch.optim.{optimizer}(model.parameters(), lr=1e-3)
job = shoal.Job(model, optimizer, shoal.Batches(data.__getitem__, 8, length=64))

def train(x):
    model(x).pow(2).mean().backward()
    time.sleep(0.002 * len(x))
    job.step()

def first_time():
    again = Path("tried").exists()
    Path("tried").touch()
    return not again
"""


def script(body, optimizer="AdamW"):
    return PRELUDE.format(optimizer=optimizer) + body


def is_finished(run):
    return json.loads((run.run_dir / "run.json").read_text())["finished"]


def steps(run):
    return [event["step"] for event in run.events("commit")]


def test_an_error_that_the_script_catches_leaves_the_job_resumable(launch):
    source = script("""
try:
    for x in job.steps(20):
        if job.global_step == 10 and first_time():
            raise OSError("a passing fault")
        train(x)
except OSError:
    sys.exit(1)
""")
    run = launch(source, workers=1)
    run.finish(1)
    assert not is_finished(run)
    run = launch(source, workers=1)
    run.finish(0)
    assert is_finished(run)
    assert steps(run) == list(range(1, 21))


def test_a_worker_killed_between_two_loops_is_restarted_for_the_second(launch):
    source = script("""
for x in job.steps(10):
    train(x)
if worker == 1 and first_time():
    os.kill(os.getpid(), 9)
while "worker_exit" not in Path("run/events.jsonl").read_text():
    time.sleep(0.05)
for x in job.steps(10**6):
    train(x)
    if worker == 1:
        job.stop()
""")
    run = launch(source)
    run.finish(0)
    assert [event["worker"] for event in run.events("worker_start")] == [0, 1, 1]


def test_a_failed_last_snapshot_is_not_called_finished(launch):
    source = script("""
resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
for x in job.steps(5):
    train(x)
""")
    run = launch(source, workers=1)
    run.finish(0)
    assert "the last snapshot failed" in run.output
    assert not is_finished(run)


def test_the_last_snapshot_is_from_before_the_code_after_the_loop(launch, tmp_path):
    body = """
for x in job.steps(5):
    train(x)
torch.save(model.state_dict(), "trained.pt")
torch.nn.init.zeros_(model.weight)
"""
    run = launch(script(body, "RMSprop"), workers=1)
    run.finish(0)
    assert harness.shoal("export", "run", "out.safetensors", cwd=tmp_path).returncode == 0
    exported = safetensors.torch.load_file(tmp_path / "out.safetensors")
    assert torch.equal(exported["weight"], torch.load(tmp_path / "trained.pt")["weight"])


def test_a_break_does_not_leave_the_lease_with_a_hung_worker(launch, tmp_path):
    source = script("""
for x in job.steps(10**6):
    if worker == 0 and job.global_step >= 3:
        Path("hung").touch()
        time.sleep(600)
    train(x)
    if Path("hung").exists():
        break
if job.is_leader:
    Path(f"led-{worker}").touch()
""")
    run = launch(source)
    run.wait_until((tmp_path / "led-1").exists, "the healthy worker leads")
    os.kill(run.events("worker_start")[0]["pid"], signal.SIGKILL)
    run.finish(0)
    assert is_finished(run)


def test_sigusr1_to_the_launcher_saves_and_stops(launch):
    run = launch(script("for x in job.steps(10**6):\n    train(x)\n"), workers=1)
    run.wait_until(lambda: len(steps(run)) >= 3, "three steps")
    run.process.send_signal(signal.SIGUSR1)
    run.finish(75)
    assert run.events("snapshot")[-1]["step"] == steps(run)[-1]
