"""How loops go and end on several workers. One job runs a loop for each case, in turn."""

import itertools
import os
import signal
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from torch.optim.lr_scheduler import ReduceLROnPlateau
from torch.utils.data import DataLoader
from twins import (
    TIERS,
    WORKER,
    PlainJob,
    Team,
    assert_close,
    job_events,
    loss_of,
    read_ahead,
    samples,
    small_model,
    together,
    wait_until,
)

import shoal

EPOCH = 5  # steps
STOP_AT = 43


def steps_done():
    return max((commit["step"] for commit in job_events("commit")), default=0)


def loops(make_job, tier):
    model = small_model(seed=WORKER or 0)
    optimizer = TIERS[tier](model.parameters(), lr=0.05, momentum=0.9)
    job = make_job(model, optimizer, DataLoader(samples(24 * EPOCH), 24))
    seen = {}

    def train(piece):
        optimizer.zero_grad()
        loss_of(model, piece).backward()
        job.step()

    def note(case):
        weights = {key: value.clone() for key, value in model.state_dict().items()}
        seen[case] = {"step": job.global_step, "weights": weights, "leads": job.is_leader}

    if make_job is PlainJob:
        for steps in (EPOCH,) * 6 + (2, EPOCH, EPOCH, 1):
            for piece in itertools.islice(job.loader, steps):
                train(piece)
                note(job.global_step)
        return seen

    for _ in job.epochs(2):
        for piece in read_ahead(job.loader):
            train(piece)
    note("reads ahead")

    for _ in job.epochs(4):
        for piece in job.loader:
            train(piece)
            if job.every(steps=12) and "evaluation" not in seen:
                before = model(piece[0]).detach()
                wait_until(lambda: steps_done() >= 18)
                seen["evaluation"] = {"undisturbed": torch.equal(model(piece[0]), before)}
    note("evaluates")

    for epoch in job.epochs(6):
        for piece in job.loader:
            if WORKER == 0 and epoch == 4:
                break
            train(piece)
    note("one breaks from the inner loop")

    for _ in job.epochs(7):
        for piece in job.loader:
            if job.global_step >= 32:
                break
            train(piece)
    note("all break from the inner loop")

    for piece in job.steps(37):
        if WORKER == 0:
            break
        train(piece)
    note("one breaks")

    for piece in job.steps(1000):
        if job.global_step >= 40:
            break
        train(piece)
    note("all break")

    for piece in job.steps(1000):
        # Whichever workers have a piece of that step.
        if job.global_step == STOP_AT:
            job.stop()
        train(piece)
    note("stops")
    return seen


@pytest.fixture(scope="module", params=[("servers", 3), ("workers", 2)], ids=lambda p: p[0])
def looped(request, tmp_path_factory):
    tier, workers = request.param
    team = together(tmp_path_factory.mktemp("loops"), loops, workers=workers, tier=tier)
    return SimpleNamespace(team=team, results=team.results(), plain=loops(PlainJob, tier))


def assert_as_plain(looped, case, step):
    # A worker that comes late to the end of a loop finds the job in a later one.
    assert min(result[case]["step"] for result in looped.results[case == "one breaks" :]) == step
    for result in looped.results:
        assert_close(result[case]["weights"], looped.plain[result[case]["step"]]["weights"])


def workers_in(team, steps):
    commits = [commit for commit in team.events("commit") if commit["step"] - 1 in steps]
    return {share["worker"] for commit in commits for share in commit["shares"]}


def test_different_seeds_start_from_the_first_worker_and_a_wrapper_may_read_ahead(looped):
    assert_as_plain(looped, "reads ahead", 10)


def test_the_others_train_on_while_one_evaluates(looped):
    assert_as_plain(looped, "evaluates", 20)
    evaluations = [result["evaluation"] for result in looped.results if "evaluation" in result]
    assert evaluations == [{"undisturbed": True}]


def test_one_worker_breaks_from_the_inner_loop(looped):
    assert_as_plain(looped, "one breaks from the inner loop", 30)
    assert 0 not in workers_in(looped.team, range(20, 25))


def test_all_break_from_the_inner_loop(looped):
    assert_as_plain(looped, "all break from the inner loop", 32)


def test_a_break_removes_only_that_worker(looped):
    assert_as_plain(looped, "one breaks", 37)
    assert 0 not in workers_in(looped.team, range(32, 37))
    assert not looped.results[0]["one breaks"]["leads"]


def test_a_loop_ends_when_all_have_left(looped):
    assert_as_plain(looped, "all break", 40)


def test_stop_ends_the_job_for_everyone_at_one_commit(looped):
    assert_as_plain(looped, "stops", STOP_AT)
    assert looped.team.events("commit")[-1]["step"] == STOP_AT
    assert sum(result["stops"]["leads"] for result in looped.results) == 1


# The rate is halved after the second epoch in a row that brings nothing.
LOSSES = [5, 4, 4, 4, 4, 4, 4, 3, 3, 3]


def plateau(make_job):
    model = small_model()
    # It watches the inputs, whose mean is the same however a batch is cut.
    model[0].watcher = torch.nn.BatchNorm1d(6, affine=False)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
    scheduler = ReduceLROnPlateau(optimizer, factor=0.5, patience=1)
    job = make_job(model, optimizer, DataLoader(samples(72), 24), scheduler=scheduler)
    is_joiner = WORKER == 1 and Path("died").exists()
    if is_joiner:
        Path("back").touch()
    answers = {}

    def evaluate(epoch):
        if WORKER is not None:
            with open("evaluations", "a") as file:
                print(epoch, file=file)
        return LOSSES[epoch]

    for epoch in job.epochs(len(LOSSES)):
        if WORKER == 1 and epoch >= 3 and not is_joiner:
            Path("died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        for piece in job.loader:
            if WORKER == 0 and epoch == 4:
                wait_until(Path("back").exists)
            model[0].watcher(piece[0])
            optimizer.zero_grad()
            loss_of(model, piece).backward()
            job.step()
        answers[epoch] = job.once(lambda e=epoch: evaluate(e), step_scheduler=True)
    rate = optimizer.param_groups[0]["lr"]
    weights = {key: value for key, value in model.state_dict().items() if "_var" not in key}
    return weights, rate, scheduler.num_bad_epochs, answers


def test_once_drives_a_plateau_scheduler_and_a_joiner_gets_its_state_and_the_buffers(tmp_path):
    weights, rate, bad_epochs, _ = plateau(PlainJob)
    assert rate == 0.02 / 8
    with Team(tmp_path, plateau, flags=("--restarts", "1")) as team:
        team.finish()
    for result in [plateau(shoal.Job), *team.results()]:
        assert_close(result[0], weights)
        assert result[1:3] == (rate, bad_epochs)
        assert result[3] == {epoch: LOSSES[epoch] for epoch in result[3]}
    assert 4 <= min(team.results()[1][3]) < len(LOSSES)
    assert (tmp_path / "evaluations").read_text().split() == list(map(str, range(len(LOSSES))))


def early_stopping(make_job, steps=None):
    """The evaluator misses whole epochs, and the job has gone on by the time it stops it."""
    model = small_model()
    optimizer = TIERS["workers"](model.parameters(), lr=0.05, momentum=0.9)

    def set_rate(step, epoch):
        optimizer.param_groups[0]["lr"] = 0.1 / (1 + 0.1 * step + epoch)

    loader = DataLoader(samples(100), 10, shuffle=True, num_workers=1)
    job = make_job(model, optimizer, loader, scheduler=set_rate, global_batch=36, ema_decay=0.9)
    for _ in job.epochs(1000):
        for piece in read_ahead(job.loader):
            if job.global_step == steps:
                job.stop()
            loss_of(model, piece).backward()
            job.step()
        if WORKER is not None and job.every(epochs=2) and "evaluating" not in job.state:
            job.state["evaluating"] = True
            position = job.state_dict()["position"]
            wait_until(lambda: steps_done() >= position["step"] + 7)  # noqa: B023
            job.stop()
    return job.state_dict()


def test_an_evaluator_stops_a_job_that_has_gone_on(tmp_path):
    team = together(tmp_path, early_stopping, flags=("--transport", "tcp"))
    steps = team.events("commit")[-1]["step"]
    assert 13 <= steps < 3000
    alone = early_stopping(shoal.Job, steps)
    for result in team.results():
        assert result["position"] == alone["position"]
        assert_close([result["model"], result["ema"]], [alone["model"], alone["ema"]])
