"""sync="block" on real workers, against the rule replayed in this process."""

import json
import os
import signal
import time
from pathlib import Path

import pytest
import torch
from block_rule import BATCH, assert_each_sample_once, batches_in, note_piece, replay, steps_taken
from twins import WORKER, Team, assert_close, job_events, samples, small_model

import shoal

SAMPLES = 19 * BATCH + 1  # the last batch has nothing for some workers
DATA = samples(SAMPLES)
OPTIMIZERS = {
    "adamw": lambda parameters: torch.optim.AdamW(parameters, 0.01),
    "sgd": lambda parameters: torch.optim.SGD(parameters, 0.05),
}


def loss_of(model, indices):
    inputs, targets = DATA[indices]
    return torch.nn.functional.mse_loss(model(inputs), targets)


def rate(step):
    return 0.02 * 0.97**step


def script(make_job, hosts, optimizer, epochs=3, scheduled=False, fault=None, **options):
    """`fault` is a worker, the piece in which it sends itself a signal, and that signal."""
    os.environ["SHOAL_HOST"] = hosts[WORKER]
    model = small_model()
    optimizer = OPTIMIZERS[optimizer](model.parameters())
    if scheduled:
        optimizer.param_groups[0]["lr"] = rate(0)
        options["scheduler"] = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.97)
    loader = shoal.Batches(list, BATCH, length=SAMPLES)
    job = make_job(model, optimizer, loader, sync="block", **{"block_steps": 10} | options)
    pieces = 0
    for epoch in job.epochs(epochs):
        for piece in job.loader:
            pieces += 1
            note_piece(hosts[WORKER], epoch, job.global_step, piece)
            time.sleep(len(piece) * (0.004 if WORKER == 2 else 0.001))
            if fault and fault[:2] == [WORKER, pieces] and not Path("struck").exists():
                Path("struck").touch()
                time.sleep(0.2)
                os.kill(os.getpid(), fault[2])
                time.sleep(1)
            if Path("struck").exists() and Path("await-joiner").exists():
                time.sleep(0 if len(job_events("joined")) > len(hosts) else 0.3)
            optimizer.zero_grad()
            loss_of(model, piece).backward()
            job.step()
    return {
        "weights": model.state_dict(),
        "optimizer": optimizer.state_dict()["state"],
        "lr": optimizer.param_groups[0]["lr"],
        "pieces": pieces,
    }


def check(team, hosts, optimizer, epochs=3, **rule):
    commits = team.events("commit")
    assert_each_sample_once(commits, SAMPLES, epochs)
    for share in (share for commit in commits for share in commit["shares"]):
        assert sum(mate["samples"] for mate in share["team"]) == share["end"] - share["begin"]
        assert (share["member"], share["worker"]) in [
            (mate["member"], mate["worker"]) for mate in share["team"]
        ]
    make = OPTIMIZERS[optimizer]
    expected = replay(
        commits,
        steps_taken(team.folder),
        small_model(),
        make,
        loss_of,
        team_of=hosts.__getitem__,
        **rule,
    )
    results = [torch.load(path) for path in sorted(team.folder.glob("result-*.pt"))]
    assert results
    for result in results:
        assert_close(result["weights"], expected, atol=1e-4)
    return commits, results


@pytest.mark.parametrize("rule", ["cntk", "diloco"])
def test_two_teams_follow_the_rule(tmp_path, rule):
    settings = {"hosts": "aab", "optimizer": "adamw"}
    with Team(tmp_path, script, workers=3, scheduled=True, block_rule=rule, **settings) as team:
        team.finish()
    commits, results = check(team, **settings, rule=rule, rate=rate)
    assert all(result["pieces"] > 0 for result in results)
    assert [result["lr"] for result in results] == pytest.approx([rate(60)] * 3)
    assert [commit["step"] for commit in commits] == list(range(10, 61, 10))
    slow = sum(batches_in(s) for commit in commits for s in commit["shares"] if s["worker"] == 2)
    assert 0 < slow < 60 / 2
    lanes = json.loads((team.run_dir / "history.json").read_text())["timeline"]["lanes"]
    workers = json.loads((team.run_dir / "status.json").read_text())["workers"]
    assert len(lanes) == 3
    for lane, worker in zip(lanes, workers, strict=True):
        assert lane["samples"] == worker["samples"]
        compute = lane["total"][0]
        assert compute >= 0.0005 * lane["samples"] > 0
    # The faster team takes every step, as long as it has no batch that is too short to cut.
    taken = steps_taken(tmp_path)
    assert {step for (host, _, _), step in taken.items() if host == "a"} >= set(range(10))


@pytest.mark.parametrize(
    ("fault", "batches"),
    # Each team has ten batches, of two steps each. Halted in the middle of the ninth, it falls back
    # on its copy.
    [([0, 18, signal.SIGKILL], 8), ([1, 5, signal.SIGTERM], 2)],
    ids=["killed", "warned"],
)
def test_a_team_that_loses_a_worker_keeps_its_steps(tmp_path, fault, batches):
    settings = {"hosts": "aab", "optimizer": "sgd"}
    with Team(tmp_path, script, workers=3, fault=fault, block_steps=20, **settings) as team:
        team.finish()
    commits, _ = check(team, **settings)
    assert team.events("left")[0]["worker"] == fault[0]
    stints = [(share["worker"], batches_in(share)) for share in commits[0]["shares"]]
    assert (1 - fault[0], batches) in stints


def test_a_worker_that_joins_gets_its_teams_optimizer(tmp_path):
    (tmp_path / "await-joiner").touch()
    settings = {"hosts": "aa", "optimizer": "adamw", "epochs": 12}
    fault = [1, 4, signal.SIGKILL]
    with Team(tmp_path, script, flags=("--restarts", "1"), fault=fault, **settings) as team:
        team.finish()
    _, (stayed, joined) = check(team, **settings)
    assert joined["pieces"] > 0
    assert_close(joined["optimizer"], stayed["optimizer"], rtol=0, atol=0)


def test_a_stopped_job_resumes_from_its_last_merge(tmp_path):
    settings = {"hosts": "ab", "optimizer": "sgd", "epochs": 8}
    with Team(tmp_path, script, **settings) as team:
        team.wait_for_step(30)
        team.process.send_signal(signal.SIGTERM)
        team.finish(75)
        assert team.events("snapshot")[-1]["step"] == team.events("commit")[-1]["step"]
    with Team(tmp_path, script, block_steps=5, **settings) as team:
        team.finish()
    commits, _ = check(team, **settings)
    assert commits[-1]["step"] - commits[-2]["step"] <= 5
