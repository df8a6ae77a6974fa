"""What earlier releases stored opens with this one. On a failure mend the code, not the sample."""

import contextlib
import json
import os
import runpy
import shutil
import sqlite3
import sys
from pathlib import Path

import harness
import pytest
import torch
from safetensors.torch import load_file
from scheduling import Server

V1 = Path(__file__).parents[1] / "formats/v1"


def unpack(sample, folder):
    """Copies a sample and its script, as if `folder` were the home of the user who made them."""
    programs = [Path(sys.executable).parent, Path(harness.program()).parent]
    for path in filter(Path.is_file, sample.rglob("*")):
        content = path.read_bytes().replace(b"/home/alice", bytes(folder))
        copy = folder / path.relative_to(sample)
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(content.replace(b"/opt/shoal/bin", b":".join(map(bytes, programs))))
    shutil.copy(V1 / "train.py", folder)


def answer_of(*arguments, cwd):
    result = harness.shoal(*arguments, "--json", cwd=cwd)
    assert (result.returncode, result.stderr) == (0, "")
    return json.loads(result.stdout)


def assert_final(weights, tier):
    keys = ["0.weight", "0.bias", "2.weight", "2.bias"]
    found = torch.cat([weights[key].flatten() for key in keys]).tolist()
    expected = json.loads((V1 / "final_weights.json").read_text())[tier]
    assert found == pytest.approx(expected, abs=1e-4)


def exported(run_dir):
    file = run_dir.parent / "model.safetensors"
    return answer_of("export", run_dir, file, cwd=run_dir.parent)["step"], load_file(file)


@pytest.mark.parametrize("tier", ["servers", "workers"])
def test_a_run_folder_opens_and_resumes_to_the_uninterrupted_result(tier, tmp_path, launch):
    unpack(V1 / "runs", tmp_path)
    status = answer_of("status", tier, cwd=tmp_path)
    assert (status["state"], status["step"], status["epoch"]) == ("stopped", 7, 1)
    assert exported(tmp_path / tier)[0] == 7
    report = answer_of("report", tier, "--trace", "trace.json", cwd=tmp_path)
    assert (report["trace"]["commits"], report["trace"]["unreadable_lines"]) == (7, 0)
    assert "grad_norm" in (tmp_path / report["file"]).read_text()

    run = launch(tmp_path / "train.py", tier, run_dir=tier).finish()
    assert [start["step"] for start in run.events("start")] == [0, 7]
    assert [commit["step"] for commit in run.events("commit")] == list(range(1, 19))
    curves = json.loads((run.run_dir / "history.json").read_text())["curves"]
    assert {sum(point[1] for point in curve["points"]) for curve in curves} == {18}
    assert_final(exported(run.run_dir)[1], tier)


def test_a_state_dict_resumes_to_the_uninterrupted_result():
    train = runpy.run_path(str(V1 / "train.py"))["train"]
    steps = []
    model = train("servers", torch.load(V1 / "state_dict.pth", weights_only=True), steps.append)
    assert len(steps) == 10
    assert_final(model.state_dict(), "servers")


@pytest.mark.parametrize(
    ("platform", "words"),
    [("slurm", ["--partition=long", "--time=240"]), ("k8s", ["research", "datasets", "sample:1"])],
)
def test_a_job_file(platform, words, tmp_path):
    for name in ("job.yaml", "train.py"):
        shutil.copy(V1 / name, tmp_path)
    arguments = ("submit", "job.yaml", "--to", platform, "--dry-run")
    result = harness.shoal(*arguments, cwd=tmp_path, XDG_STATE_HOME=str(tmp_path))
    assert result.returncode == 0, result.stderr
    for word in [*words, "GREETING", "echo staging", "--encoding=parity", "train.py servers"]:
        assert word in result.stdout


def test_a_schedulers_configuration_queue_and_submissions():
    with Server(["A100-40GB"]) as server:
        home = server.folder
        unpack(V1 / "scheduler", home)
        server.command = lambda: [server.program, "scheduler", "--config", home / "scheduler.yaml"]
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        dump = (home / "queue.sql").read_text()
        for stored, ours in {
            ",1000,'": f",{os.getuid()},'",
            '"uid":1000': f'"uid":{os.getuid()}',
            '"gid":1000': f'"gid":{os.getgid()}',
            # The slices of another boot would not be read.
            "00000000-0000-0000-0000-000000000000": boot,
        }.items():
            dump = dump.replace(stored, ours)
        with contextlib.closing(sqlite3.connect(server.state / "queue.sqlite")) as database:
            database.executescript(dump)

        server.start()
        assert server.wait_for("running", "failed")["detail"] == "exit status 7"
        assert server.job("waiting")["state"] == "waiting"
        queue = server.queue()
        assert queue["drains"] == {"host": "new fan"}
        assert [(job["id"], job["tenant"]) for job in queue["jobs"]] == [("3", "vision")]

        server.shoal("scheduler", "undrain", "host")
        server.wait_for("waiting", "finished")
        assert_final(exported(home / "shoal-runs/waiting")[1], "servers")
        assert (home / "board").is_dir()  # as its stored environment asks

        # The policy has saved again, and still has the speed of a job that ended before.
        with contextlib.closing(sqlite3.connect(server.state / "queue.sqlite")) as database:
            (note,) = database.execute("SELECT text FROM notes WHERE key = 'policy'").fetchone()
        assert note not in dump and "A100-40GB/3g.20gb" in note
