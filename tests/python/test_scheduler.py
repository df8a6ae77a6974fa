"""`shoal scheduler` as its users and its admin meet it. The GPUs are a fake NVML's."""

import contextlib
import json
import math
import os
import signal
import sqlite3
import subprocess

import harness
import pytest
from scheduling import Server

A100 = "A100-40GB"


@pytest.mark.parametrize(
    ("first", "words"),
    [
        (b"shoal-environment 2 secret\0", "format version 2, and the scheduler reads up to 1"),
        (b"KEY=secret\0", "no format version"),
    ],
)
def test_an_environment_of_a_newer_version_or_of_none_is_refused_unquoted(first, words):
    with Server(["V100"]) as server:
        server.start().shoal("scheduler", "drain", "host")
        server.submit("any", command="true")
        (path,) = server.folder.glob("shoal-runs/any.submit/*/environment")
        mark, _, variables = path.read_bytes().partition(b"\0")
        assert mark == b"shoal-environment 1"
        path.write_bytes(first + variables)
        server.shoal("scheduler", "undrain", "host")
        assert "secret" not in server.wait_for("any", "failed", words)["detail"]


def test_any_command_runs_with_the_submitters_environment_and_its_status_is_kept():
    with Server(["V100"]) as server:
        server.start()
        script = 'echo "$GREETING $1 from $CUDA_VISIBLE_DEVICES"; exit 3'
        said = server.submit(
            "any", command=["sh", "-c", script, "sh", "$(x) *"], variables={"GREETING": "a\nb"}
        )
        assert "to scheduler as 1" in said.stdout
        assert server.wait_for("any", "failed")["detail"] == "exit status 3"
        assert "a\nb $(x) * from GPU-fake-0\n" in server.shoal("logs", "-f", "any").stdout

        server.submit("absent", command="no-such-program")
        server.wait_for("absent", "failed", "could not be started")
        assert "no-such-program: not found" in server.shoal("logs", "absent").stdout


def test_without_mig_whole_gpus_are_shared_by_priority_and_the_queue_says_why():
    with Server(["V100", "V100", "V100"], gpus=[0, 2]) as server:
        server.start().submit("gang", workers=2)
        assert sorted(server.started("gang")["devices"]) == ["GPU-fake-0", "GPU-fake-2"]
        server.submit("usual", workers=2)
        server.submit("urgent", workers=2, priority="high")
        server.wait_until(
            lambda: len({server.job(name)["detail"] for name in ("usual", "urgent")}) == 2,
            "each had its own reason",
        )
        # Its reason may yet change, in the turn that first sees the urgent job.
        server.wait_until(
            lambda: server.job("usual")["detail"] in server.shoal("queue").stdout,
            "the table had the reason",
        )
        assert "on GPU" in server.shoal("queue").stdout

        server.end("gang")
        server.started("urgent")
        assert server.job("gang")["state"] == "finished"
        assert not server.trace("gang", "signalled")
        assert json.loads(server.shoal("cancel", "--json", "usual").stdout)["state"] == "stopped"
        assert not server.trace("usual")


def test_jobs_are_profiled_under_mps_and_then_get_slices_that_suit_them():
    with Server([A100], policy="miso", profile_time="1s", restart_cost="1s") as server:
        server.start().shoal("scheduler", "drain", "host")
        server.submit("small", "speeds=0:7,3:9", resumable=True)
        server.submit("large", "speeds=0:1,5:10", "term=0", resumable=True)
        server.shoal("scheduler", "undrain", "host")

        def settled():
            last = [server.trace(name)[-1:] for name in ("small", "large")]
            is_so = all(e and e[0]["event"] == "start" and not e[0]["percent"] for e in last)
            return is_so and [e[0]["devices"][0].split("-")[3] for e in last]

        small, large = server.wait_until(settled, "both were on slices")
        assert small < large
        for name in ("small", "large"):
            trace = server.trace(name)
            assert [e["percent"] for e in trace if e["event"] == "start"][-4:] == [100, 50, 14, 0]
            assert [e["event"] for e in trace[-7:]] == ["start", "signalled"] * 3 + ["start"]
        whole = server.gpus.uuid(0, "7g.40gb", 0)
        assert server.gpus.mps_log()[-2:] == [f"start {whole}", f"quit {whole}"]


def test_a_reported_speed_reaches_the_policy_and_is_kept():
    with Server([A100]) as server:
        report = r"printf 'nan\n-1\n12.5x\n\n 12.5\r\n12.5\n9000\n' >$SHOAL_SPEED_FILE"
        server.start()
        command = ["sh", "-c", f"{report}; until [ -e job.end ]; do sleep 0.05; done"]
        server.submit("job", command=command, devices="2g.10gb", workload="net")
        server.wait_until(lambda: [*server.state.glob("runs/*/speed.json")], "it had reported")
        server.kill()
        server.start().queue()
        server.end("job")
        server.wait_for("job", "finished")
        server.kill(signal.SIGTERM)
        with contextlib.closing(sqlite3.connect(server.state / "queue.sqlite")) as database:
            ((text,),) = database.execute("SELECT text FROM notes WHERE key = 'policy'")
        (workload,) = json.loads(text)["workloads"]
        assert workload[0] == f"{os.getuid()}/net"
        assert workload[2]["A100-40GB/2g.10gb"][0] == pytest.approx(math.log(12.5))


def test_a_job_runs_though_mps_does_not():
    with Server([A100], policy="miso", profile_time="1s") as server:
        server.gpus.break_mps()
        server.start().submit("job", "speeds=0:0,7:7", resumable=True)
        assert server.started("job")["percent"] == 0
        assert "no job is profiled" in server.log


def test_slices_of_others_and_jobs_that_cannot_resume_are_left_alone():
    with Server([A100]) as server:
        server.gpus.add_slice(0, "3g.20gb", 4)
        server.start().submit("pinned", devices="2g.10gb")
        pinned = server.started("pinned")
        server.submit("wants-all", resumable=True, gpu_memory="30GiB", priority="high")
        server.submit("wants-theirs", devices="3g.20gb", priority="high")
        server.submit("fits", resumable=True, gpu_memory="4GiB", priority="high")
        server.end("fits")
        assert server.job("wants-all")["state"] == server.job("wants-theirs")["state"] == "waiting"
        assert server.trace("pinned") == [pinned]
        server.end("pinned")
        assert server.started("wants-theirs")["devices"] == [server.gpus.uuid(0, "3g.20gb", 0)]
        assert server.gpus.slices(0) == [("3g.20gb", 0), ("3g.20gb", 4)]


def test_a_gpu_in_which_a_stranger_computes_is_not_given_out():
    with Server(["V100"]) as server, subprocess.Popen(["cat"], stdin=subprocess.PIPE) as stranger:
        server.gpus.use("GPU-fake-0", stranger.pid)
        server.start().submit("job")
        server.wait_for("job", "waiting", "others")
        stranger.communicate()
        server.started("job")


def test_a_failed_repartition_is_rolled_back_and_tried_again_later():
    with Server([A100]) as server:
        server.start().submit("first", devices="4g.20gb")
        server.started("first")
        server.end("first")
        server.wait_for("first", "finished")
        before = server.gpus.slices(0)
        server.gpus.fail("create", "UNKNOWN")
        server.submit("second")
        server.wait_for("second", "waiting", "It was rolled back")
        assert server.gpus.slices(0) == before
        assert server.started("second")["devices"] == [server.gpus.uuid(0, "7g.40gb", 0)]


def test_a_job_that_fails_on_a_small_slice_gets_a_larger_one():
    with Server([A100]) as server:
        server.start().submit("other", devices="4g.20gb")
        server.started("other")
        server.submit("hungry", "needs=40", resumable=True)
        server.started("hungry")
        server.end("other")
        server.wait_for("hungry", "running", "7g.40gb")


def test_a_job_that_fails_on_the_largest_slice_it_may_have_has_failed():
    with Server([A100], defaults={"quota": 0.5}) as server:
        server.start().submit("broken", command="false", resumable=True)
        assert server.wait_for("broken", "failed")["detail"] == "exit status 1"


def test_a_plain_gang_gets_no_mig_device():
    without = {"model": A100, "mig": False}
    with Server([A100, A100, without, without], gpus=[0, 1]) as server:
        assert "only a Shoal job" in server.start().submit("gang", workers=2, status=2).stderr
        server.kill()
        del server.config["gpus"]
        server.start().submit("gang", workers=2, devices="a100")
        assert sorted(server.started("gang")["devices"]) == ["GPU-fake-2", "GPU-fake-3"]


def test_a_job_that_waits_for_its_seat_does_not_start_once_that_is_drained():
    with Server(["V100"]) as server:
        server.start().submit("slow", "term=ignore", resumable=True)
        server.started("slow")
        server.submit("next", priority="high")
        server.wait_for("slow", "stopping")
        server.shoal("scheduler", "drain", "host")
        server.wait_for("next", "waiting", "drained")
        os.kill(server.started("slow")["pid"], signal.SIGKILL)
        server.wait_for("slow", "waiting", "drained")
        assert server.job("next")["state"] == "waiting"


def test_a_time_limit_stops_a_job_and_the_grace_bounds_its_saving():
    with Server(["V100"], defaults={"time_limit": "1s"}, max_grace="1s") as server:
        server.start().submit("deaf", command=["sh", "-c", "trap '' TERM; setsid sleep 99 & wait"])
        job = server.wait_for("deaf", "stopped")
        assert job["detail"] == "it reached its time limit of 1.0s, and killed after its grace"


def test_draining_moves_only_what_can_resume_and_a_fatal_error_drains():
    with Server(["V100"] * 4) as server:
        server.start().submit("mover", resumable=True)
        server.submit("stayer")
        at = {name: server.started(name)["devices"][0] for name in ("mover", "stayer")}
        server.shoal("scheduler", "drain", at["stayer"], "--reason", "new fan")
        server.shoal("scheduler", "drain", at["mover"][-1])
        second = server.started("mover", 2)["devices"][0]

        server.gpus.xid(int(second[-1]), 48)
        third = server.started("mover", 3)["devices"][0]
        assert len({*at.values(), second, third}) == 4
        server.gpus.lose(int(third[-1]))
        server.wait_for("mover", "waiting", "drained")

        server.kill()
        drains = server.start().queue()["drains"]
        assert drains[at["stayer"]] == "new fan"
        assert "48" in drains[second]
        assert drains[third].startswith("fatal error")
        server.shoal("scheduler", "undrain", second)
        assert server.started("mover", 4)["devices"] == [second]
        assert len(server.trace("stayer")) == 1


def test_quotas_hold_and_usage_is_counted_by_tenant():
    tenants = {"all": {"users": "*", "quota": 1, "max_priority": 10}, "idle": {"users": "nobody"}}
    with Server(["V100"] * 2, tenants=tenants, max_jobs=2) as server:
        server.start()
        assert "quota" in server.submit("wide", workers=2, status=2).stderr
        assert "at most 10" in server.submit("pushy", priority="high", status=2).stderr
        assert "only: V100" in server.submit("choosy", devices="h100", status=2).stderr
        server.submit("first")
        server.submit("second")
        assert "at most 2 jobs" in server.submit("third", status=2).stderr
        server.wait_for("second", "waiting", "quota")
        server.started("first")
        server.end("first")
        server.started("second")
        usage = json.loads(server.shoal("scheduler", "usage", "--days", 2, "--json").stdout)
        busy, idle = usage["tenants"]
        assert (busy["tenant"], busy["running"], busy["quota"]) == ("all", 1, 1)
        assert busy["gpu_hours"] > idle["gpu_hours"] == 0


def test_a_dry_run_says_what_it_would_do_and_changes_nothing():
    with Server([A100]) as server:
        server.start("--dry-run").submit("job", devices="2g.10gb")
        server.wait_until(lambda: "would start job 1 on GPU 0 2g.10gb" in server.log, "it decided")
        assert "would cut GPU 0" in server.log
        server.wait_for("job", "waiting", "dry run")
        server.kill(signal.SIGTERM)
        assert server.process.returncode == 0
        assert not server.gpus.slices(0)
        assert not (server.state.exists() or server.socket.exists() or server.trace("job"))


def test_the_example_configuration_is_read_and_a_bad_one_is_refused():
    with Server([A100]) as server:
        example = (harness.HERE.parent.parent / "deploy/scheduler.yaml").read_text()
        path = server.folder / "example.yaml"
        path.write_text(f"{example}state_dir: {server.state}\nsocket: {server.socket}\n")
        path.chmod(0o644)
        said = server.shoal("scheduler", "--config", path, "--dry-run", "--once").stderr
        assert "GPU 0: A100-40GB, with MIG" in said
        for keys, refusal in [
            ({"gpus": [3]}, "has no GPU 3"),
            ({"state_dir": str(server.folder)}, "has other things in it"),
        ]:
            server.config |= keys
            assert refusal in server.shoal(*server.command("--once")[1:], status=2).stderr


def test_bad_requests_are_refused_and_the_scheduler_goes_on():
    with Server(["V100"]) as server:
        server.start()
        for line, refusal in {
            b"hello\n": "malformed",
            b"[" * 9000 + b"\n": "malformed",
            b"x" * 20000: "at most 16384 bytes",
            b'{"version": 2, "verb": "queue"}\n': "up to version 1",
            b'{"version": 1, "verb": "dance"}\n': "no request named",
            b'{"version": 1, "verb": "submit", "ticket": {"name": 3}}\n': "malformed",
            b'{"version": 1, "verb": "drain", "name": "9"}\n': "neither `host`",
        }.items():
            assert refusal in server.ask(line)["refusal"]
        second = subprocess.run(
            server.command(),
            env=harness.environment(**server.gpus.environment),
            capture_output=True,
            check=False,
        )
        assert b"another scheduler uses" in second.stderr
        assert server.queue() == {"jobs": [], "drains": {}}
        server.kill()
        assert "it is not running" in server.shoal("queue", "--all", status=1).stderr
