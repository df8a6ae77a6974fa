"""Losses beyond the redundancy, where only snapshots help, and the snapshots' own failures."""

import itertools
import os
import signal
import subprocess
from pathlib import Path

import harness
import pytest
import safetensors.torch
from ordeal import EPOCH_STEPS, Ordeal, make_parts
from twins import assert_close

OFTEN = ("--snapshot-every", "500ms")


def good_snapshots(job):
    events = job.events("snapshot")
    return [event for event in events if not event["error"] and event["step"] > EPOCH_STEPS]


@pytest.mark.parametrize("encoding", ["mirror", "parity"])
def test_too_many_losses_go_back_to_the_snapshot_and_say_so(tmp_path, encoding):
    with Ordeal(tmp_path, *OFTEN, "--encoding", encoding, workers=3) as job:
        job.wait_until(lambda: good_snapshots(job), "a snapshot")
        victims = job.settle(3)[:2]
        # Frozen first, or the job might rebuild between the two deaths.
        for number, member in itertools.product((signal.SIGSTOP, signal.SIGKILL), victims):
            os.kill(member["pid"], number)
        (rollback,) = job.wait_until(lambda: job.events("rollback"), "the rollback")
        job.end(rollbacks=1)
    assert EPOCH_STEPS < rollback["step"] <= rollback["from_step"]
    assert f"step {rollback['step']}" in job.output
    assert "snapshot" in job.output


def test_a_job_resumes_past_damaged_snapshots_on_other_workers_and_exports(tmp_path):
    flags = (*OFTEN, "--keep-snapshots", "4")
    with Ordeal(tmp_path, *flags, "--encoding", "parity", workers=3) as job:
        job.wait_until(lambda: len(good_snapshots(job)) >= 3, "three snapshots")
        job.process.send_signal(signal.SIGTERM)
        job.finish(75)
    manifests = sorted(job.run_dir.glob("snapshots/*/manifest.json"))
    *_, good, corrupt, torn = (manifest.parent for manifest in manifests)
    shard = max(corrupt.glob("member-*"), key=lambda path: path.stat().st_size)
    data = shard.read_bytes()
    shard.write_bytes(data[:-1] + bytes([data[-1] ^ 1]))
    shard = next(torn.glob("member-*"))
    shard.write_bytes(shard.read_bytes()[:-8])

    with Ordeal(tmp_path, *flags, workers=2) as job:
        expected = job.end()
    assert job.events("start")[-1]["snapshot"] == good.name
    assert torn.name in job.output
    assert corrupt.name in job.output

    exported = harness.shoal("export", job.run_dir, "model.safetensors", cwd=tmp_path)
    assert exported.returncode == 0, exported.stderr
    model = make_parts("servers")[0]
    model.load_state_dict(safetensors.torch.load_file(tmp_path / "model.safetensors"), strict=True)
    assert_close(model.net.state_dict(), expected.net.state_dict())
    assert_close(model.watch.running_mean, expected.watch.running_mean)


def test_a_full_disk_warns_and_training_goes_on(tmp_path):
    namespace = ("unshare", "--user", "--map-root-user", "--mount")
    mount = "mount -t tmpfs -o size=1m,mode=0700 tmpfs"
    probe = ["sh", "-c", f'{" ".join(namespace)} {mount} "$0"', tmp_path]
    if subprocess.run(probe, capture_output=True, check=False).returncode != 0:
        pytest.skip("mounting a tmpfs in a private namespace is not permitted here")

    # Only the snapshots' disk fills, because the test needs the event log. A run folder must be
    # known as one before anything else is in it.
    with Ordeal(tmp_path, workers=1, redundancy=0) as job:
        job.train_on()
        job.process.send_signal(signal.SIGTERM)
        job.finish(75)
    script = f"cp -a run/snapshots kept && {mount} run/snapshots && cp -a kept/. run/snapshots"
    script += ' && exec "$@"'
    with Ordeal(tmp_path, *OFTEN, workers=2, prefix=(*namespace, "sh", "-c", script, "sh")) as job:
        job.train_on()
        disk = Path(f"/proc/{job.process.pid}/root{job.run_dir}/snapshots")
        assert disk.stat().st_dev != job.run_dir.stat().st_dev

        def a_snapshot_failed():
            # Again and again, since removing an old snapshot makes room.
            with pytest.raises(OSError, match="No space"), (disk / "filler").open("ab") as filler:
                filler.write(bytes(2 << 20))
            return any(event["error"] for event in job.events("snapshot"))

        job.wait_until(a_snapshot_failed, "a snapshot failed")
        job.train_on(EPOCH_STEPS)
        job.wait_until(lambda: "No space" in job.output, "the warning")
        (disk / "filler").unlink()
        job.end()
    assert job.events("snapshot")[-1]["error"] is None
