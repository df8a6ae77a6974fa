"""The live pages and the metrics, of a job and of the scheduler."""

import json
import os
import signal
import socket
import subprocess
from urllib.parse import urlsplit

import harness
import pytest
from browser import MARKUP, address_in, fetch, opened, part_in, scrape
from scheduling import Server

SCRIPT = harness.HERE / "watched.py"
TOKEN = "a-token_of_the_users-own"


def test_the_page_follows_a_job_through_a_loss_to_its_end(launch, tmp_path):
    flags = ("--restarts", 0, "--cost-per-hour", 3600)
    run = launch(SCRIPT, 10**6, 0.05, 0, workers=3, flags=flags, env={"METRIC": MARKUP})
    url = run.wait_until(lambda: address_in(run.output))
    with opened(url) as page:
        page.wait_for_selector("#members >> text=worker 2")
        page.wait_for_selector("#timeline canvas")
        assert page.title() == "watched.py: live"
        assert MARKUP in page.inner_text("main")
        assert url in harness.shoal("status", run.run_dir, cwd=tmp_path).stdout

        os.kill(run.pids()[1], signal.SIGKILL)
        page.wait_for_selector("#incidents >> text=/worker 1 on .* was lost/")
        page.wait_for_selector("#incidents >> text=the next step was committed")
        assert "worker 1" not in page.inner_text("#members")
        assert part_in(page, "#timeline canvas", "bad") > 0
        page.click("text=Last steps")
        assert part_in(page, "#timeline canvas", "compute") > 0.05
        page.hover("#timeline canvas", position={"x": 500, "y": 5})
        assert "worker 0 on" in page.inner_text("#tip")

        metrics = scrape(url)
        assert (metrics["shoal_workers",], metrics["shoal_losses_total",]) == (2, 1)
        assert metrics["shoal_logged", MARKUP] == metrics["shoal_steps",] - 1
        assert metrics["shoal_samples_total",] == 8 * metrics["shoal_steps",]
        computed = metrics["shoal_worker_busy_seconds_total", "0", "compute"]
        assert 0 < computed < metrics["shoal_cost_dollars",]

        harness.shoal("report", run.run_dir, cwd=tmp_path).check_returncode()
        assert urlsplit(url).query[6:] not in (run.run_dir / "report.html").read_text()
        (tmp_path / "end").touch()
        run.finish()
        page.wait_for_selector("#trouble >> text=Shoal has ended")


def test_only_the_token_opens_it_and_no_client_holds_up_the_job(launch, tmp_path):
    run = launch(SCRIPT, 10**6, 0.01, 0, workers=1, env={"SHOAL_DASHBOARD_TOKEN": TOKEN + "\n"})
    url = run.wait_until(lambda: address_in(run.output))
    for path in ("/", "/data", "/metrics", "/?token=", "/?token", f"/?token={TOKEN[:-1]}"):
        assert fetch(url, path)[0] == 401
    assert fetch(url, token=TOKEN + "x")[0] == 401
    assert fetch(url, f"/?token={TOKEN}")[0] == 200
    status, text = fetch(url, "/../token", token=TOKEN)[:2]
    assert status == 404 and "no such page" in text
    assert fetch(url, token=TOKEN, method="POST")[0] == 405

    address = ("127.0.0.1", urlsplit(url).port)
    with socket.create_connection(address) as silent, socket.create_connection(address) as endless:
        silent.sendall(b"GET / HT")
        endless.sendall(b"GET / HTTP/1.1\r\n")
        with pytest.raises(ConnectionError):
            for _ in range(10**4):
                endless.sendall(b"X: " + 10**4 * b"x" + b"\r\n")
        run.wait_for_step(json.loads(fetch(url, "/data", token=TOKEN)[1])["status"]["step"] + 5)
    (tmp_path / "end").touch()
    assert TOKEN not in run.finish().output


def test_a_job_goes_on_without_its_page(launch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        flags = ("--dashboard", taken.getsockname()[1])
        output = launch(SCRIPT, 3, 0, 0, workers=1, flags=flags).finish().output
    assert "warning: there is no dashboard: cannot listen on 127.0.0.1:" in output
    flags = ("--dashboard", "off", "--fresh")
    assert "dashboard " not in launch(SCRIPT, 3, 0, 0, workers=1, flags=flags).finish().output


@pytest.mark.parametrize(
    ("flags", "variables", "message"),
    [
        (("--dashboard", "of"), {}, "'of' is not PORT, HOST:PORT or off"),
        (("--dashboard", "70000"), {}, "70000"),
        ((), {"SHOAL_DASHBOARD_TOKEN": "short"}, "must be 16 to 256 letters"),
        ((), {"SHOAL_DASHBOARD_TOKEN": 20 * "&"}, "must be 16 to 256 letters"),
        (("--cost-per-hour", "nan"), {}, "'nan' is not a number"),
        (("--cost-per-hour", "$3"), {}, "'$3' is not a number"),
        (("--tensorboard", SCRIPT / "logs"), {}, "is not a folder"),
    ],
)
def test_a_wrong_setting_is_refused_before_anything_is_made(tmp_path, flags, variables, message):
    result = harness.shoal("run", *flags, SCRIPT, cwd=tmp_path, **variables)
    assert result.returncode == 2
    assert message in result.stderr
    assert not list(tmp_path.iterdir())


def test_report_serves_the_folder_of_a_job_that_runs_elsewhere(launch, tmp_path):
    run = launch(SCRIPT, 10**6, 0.01, 0, workers=1, flags=("--dashboard", "off"))
    run.wait_for_step(1)
    command = [harness.program(), "report", run.run_dir, "--serve", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            url = address_in(server.stderr.readline())
            run.wait_until(lambda: scrape(url)["shoal_samples_total",] > 0, "a history was saved")
            (tmp_path / "end").touch()
            run.finish()
            assert scrape(url)["shoal_steps",] == run.events("commit")[-1]["step"]
            (run.run_dir / "history.json").write_text('{"version": 2}')
            status, text = fetch(url)
            assert status == 500
            assert "upgrade Shoal" in text
        finally:
            server.terminate()
    assert server.returncode == 0


def test_the_schedulers_page_has_gpus_slices_and_the_queue():
    with Server(["A100-40GB", "V100", "V100"]) as server:
        server.start().shoal("scheduler", "drain", "2", "--reason", MARKUP)
        server.submit("sliced", devices="3g.20gb")
        server.submit("whole", devices="V100")
        server.started("sliced"), server.started("whole")
        server.submit("late", devices="V100")
        token = (server.state / "dashboard-token").read_text().strip()
        assert token not in server.log
        url = address_in(server.log).replace("TOKEN", token)
        assert fetch(url, token="")[0] == 401

        with opened(url) as page:
            assert page.inner_text(".slice.busy >> nth=0").startswith("3g.20gb\nsliced (")
            assert f"drained: {MARKUP}" in page.inner_text("#gpus")
            assert "waiting" in page.inner_text("#queue tr:has-text('late')")
            metrics = scrape(url)
            assert metrics["shoal_scheduler_slices", "3g.20gb", "busy"] == 1
            assert sum(v for key, v in metrics.items() if key[0].endswith("_drained")) == 1
            assert sum(v for key, v in metrics.items() if key[-1] == "waiting") == 1
            server.end("whole")
            page.wait_for_selector(".slice.busy:has-text('late')")

        server.kill()
        server.start().wait_until(lambda: server.log.count("dashboard at") == 2, "it was back")
        assert fetch(address_in(server.log.rpartition("listening")[2]), token=token)[0] == 200
