"""The modes with laps, on real workers. Plain PyTorch replays each job from its event log."""

import copy
import math
import os
import random
import signal
import time
from pathlib import Path

import pytest
import torch
from spike_rule import Spikes
from torch import nn
from torch.utils.data import DataLoader
from twins import WORKER, OwnSGD, PlainJob, Team, assert_close, samples, small_model

import shoal

BATCH, EPOCH_STEPS, BOUND = 32, 50, 4
SECONDS_A_SAMPLE = 0.002
DATA = samples(BATCH * EPOCH_STEPS)
# So that some steps' gradients are spikes.
DATA.tensors[1][:: 5 * BATCH] *= 20


def make_parts():
    model = small_model()
    # So slow that training never converges, which would hide an early mistake.
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9)
    return model, optimizer, torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.995)


def train(job, model, epochs, before_piece=lambda _: None):
    for _ in job.epochs(epochs):
        for inputs, targets in job.loader:
            before_piece(len(inputs))
            model.zero_grad()
            nn.functional.mse_loss(model(inputs), targets).backward()
            job.step()


def erratic(make_job, **options):
    """The workers after the first stall in one piece of three."""
    model, optimizer, scheduler = make_parts()
    job = make_job(model, optimizer, DataLoader(DATA, BATCH), scheduler=scheduler, **options)
    chance = random.Random(WORKER)

    def before_piece(count):
        time.sleep(count * SECONDS_A_SAMPLE * (8 if WORKER and chance.random() < 1 / 3 else 1))
        if WORKER == 2 and chance.random() < 0.1:
            job.state_dict()
        if Path("stop").exists():
            job.stop()

    train(job, model, 10**6, before_piece)
    if job.is_leader:
        torch.save(job.state_dict(), "final.pt")
    return model.state_dict()


def replay(commits, modes):
    """The rule of docs/synchronisation.md. Also checks that each sample is applied once."""
    model, optimizer, scheduler = make_parts()
    history, rates, applied, spikes = [], [], set(), Spikes()
    for step, (commit, sync) in enumerate(zip(commits, modes, strict=True)):
        assert (commit["step"], commit["epoch"]) == (step + 1, step // EPOCH_STEPS)
        history.append(copy.deepcopy(model))
        rates.append(scheduler.get_last_lr()[0])
        total, sums = 0.0, [torch.zeros_like(each) for each in model.parameters()]
        for share in commit["shares"]:
            span, age = range(share["begin"], share["end"]), share["staleness"]
            assert applied.isdisjoint(span), commit
            assert age <= {"async": math.inf, "exact": 0}.get(sync, BOUND), commit
            applied.update(span)
            old, (inputs, targets) = history[-1 - age], DATA[span.start : span.stop]
            weight = len(span) / (1 if sync == "stale" else 1 + age)
            loss = weight * nn.functional.mse_loss(old(inputs), targets)
            torch._foreach_add_(sums, torch.autograd.grad(loss, list(old.parameters())))
            total += weight
        freshest = min(share["staleness"] for share in commit["shares"])
        for parameter, gradient in zip(model.parameters(), sums, strict=True):
            parameter.grad = gradient / total
        if sync == "community":
            spikes.damp(model, total / BATCH)
        damping = 1 if sync == "stale" else 1 + freshest
        optimizer.param_groups[0]["lr"] = rates[-1 - freshest] / damping
        optimizer.step()
        optimizer.param_groups[0]["lr"] = rates[-1]
        scheduler.step()
        if (step + 1) % EPOCH_STEPS == 0:
            assert applied == set(range(len(DATA)))
            applied = set()
    return model.state_dict()


def options_of(sync):
    return {"sync": sync} if sync == "async" else {"sync": sync, "staleness": BOUND}


def wait_for_laps(team, worker, after=0):
    def has_lapped():
        shares = (s for commit in team.events("commit")[after:] for s in commit["shares"])
        return sum(s["worker"] == worker and s["staleness"] > 0 for s in shares) >= 3

    team.wait_until(has_lapped, f"worker {worker}'s laps were folded in")


def stop(team):
    (team.folder / "stop").touch()
    team.finish()
    return torch.load(team.folder / "final.pt", weights_only=True)


@pytest.mark.parametrize("sync", ["community", "stale", "async"])
def test_a_mode_follows_its_rule_through_a_death_and_a_join(tmp_path, sync):
    flags = ("--restarts", "1")
    with Team(tmp_path, erratic, workers=3, flags=flags, **options_of(sync)) as team:
        wait_for_laps(team, 1)
        os.kill(team.pids()[1], signal.SIGKILL)
        team.wait_until(lambda: len(team.events("joined")) == 4, "the worker came back")
        wait_for_laps(team, 1, after=len(team.events("commit")))
        team.wait_for_step(EPOCH_STEPS + 1)
        final = stop(team)
    assert not team.events("rollback")
    commits = team.events("commit")
    assert_close(final["model"], replay(commits, [sync] * len(commits)))
    if sync != "community":
        holdings = next(e for e in team.events("health") if len(e["holdings"]) == 3)["holdings"]
        assert {holding["community"] for holding in holdings} == {1, 2, 3}
    for weights in team.results():
        assert_close(weights, final["model"], rtol=0, atol=0)


def test_a_run_folder_resumes_in_any_mode_but_blocks(tmp_path):
    modes = []
    for sync in ["community", "stale", "async", "community"]:
        with Team(tmp_path, erratic, workers=3, **options_of(sync)) as team:
            wait_for_laps(team, 1, after=len(modes))
            team.process.send_signal(signal.SIGTERM)
            team.finish(75)
        assert not modes or f"sync was {modes[-1]}, and is now {sync}" in team.output
        modes += [sync] * (len(team.events("commit")) - len(modes))
    with Team(tmp_path, erratic, workers=1, sync="block") as team:
        team.finish(1)
    assert 'cannot change to or from sync="block"' in team.output
    with Team(tmp_path, erratic, workers=1, compression="bf16") as team:
        team.wait_for_step((len(modes) // EPOCH_STEPS + 1) * EPOCH_STEPS)
        final = stop(team)
    assert "compression was None, and is now bf16" in team.output
    commits = team.events("commit")
    assert_close(final["model"], replay(commits, modes + ["exact"] * (len(commits) - len(modes))))


def overflowing(make_job):
    model, optimizer, _ = make_parts()
    scaler = torch.amp.GradScaler("cpu", init_scale=2.0**10)
    job = make_job(model, optimizer, DataLoader(DATA, BATCH), scaler=scaler, sync="async")
    for inputs, targets in job.steps(20):
        time.sleep(0.05)
        loss = scaler.scale(nn.functional.mse_loss(model(inputs), targets))
        (loss * (math.inf if scaler.get_scale() > 2**8 else 1)).backward()
        job.step()
    return scaler.get_scale()


def test_laps_that_overflow_with_one_scale_lower_it_once(tmp_path):
    with Team(tmp_path, overflowing, workers=3) as team:
        team.finish()
    assert sum(commit["skipped"] for commit in team.events("commit")) > 2
    assert team.results() == [2**8] * 3


def test_samples_applied_out_of_order_are_skipped_on_resuming_in_another_mode():
    loader = DataLoader(range(len(DATA)), BATCH)
    model, optimizer, scheduler = make_parts()
    saved = shoal.Job(model, optimizer, loader, scheduler=scheduler, sync="async").state_dict()
    applied = [(BATCH, 3 * BATCH), (5 * BATCH - 6, 5 * BATCH)]
    saved["position"] |= {"step": 2, "batch": 2, "applied": applied}

    model, optimizer, scheduler = make_parts()
    job = shoal.Job(model, optimizer, loader, scheduler=scheduler, resume=saved)
    seen = []
    for _ in job.epochs(1):
        for indices in job.loader:
            if not seen:
                assert job.state_dict()["position"]["applied"] == applied
            seen += indices.tolist()
            nn.functional.mse_loss(model(DATA[indices][0]), DATA[indices][1]).backward()
            job.step()
    assert seen == [i for i in range(len(DATA)) if not any(a <= i < b for a, b in applied)]
    assert job.global_step == EPOCH_STEPS


@pytest.mark.parametrize("sync", ["community", "stale", "async"])
def test_one_worker_gives_the_exact_result(sync):
    results = []
    for make_job, options in ((PlainJob, {}), (shoal.Job, {"sync": sync})):
        model, optimizer, scheduler = make_parts()
        job = make_job(model, optimizer, DataLoader(DATA, BATCH), scheduler=scheduler, **options)
        train(job, model, 1)
        results.append(model.state_dict())
    assert_close(*results)


@pytest.mark.parametrize(
    ("kind", "options", "words"),
    [
        (torch.optim.SGD, {"sync": ""}, "sync must be one of"),
        (OwnSGD, {"sync": "stale"}, 'sync="stale" needs SGD, Adam or AdamW on the servers'),
        (torch.optim.SGD, {"sync": "community", "deterministic": True}, "workers' timing"),
        (torch.optim.SGD, {"sync": "async", "staleness": 2}, "staleness is for"),
        (torch.optim.SGD, {"sync": "stale", "staleness": 0}, "must be a positive integer"),
        (torch.optim.SGD, {"sync": "stale", "staleness": 1001}, "at most 1000"),
    ],
)
def test_what_a_mode_cannot_do_is_refused(kind, options, words):
    model = small_model()
    with pytest.raises(shoal.UsageError, match=words):
        shoal.Job(model, kind(model.parameters(), lr=0.1), DataLoader(DATA, BATCH), **options)
