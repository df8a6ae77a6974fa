"""A script that cannot work gets an error that names the fix, and is never trained wrongly."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn, optim
from torch.optim.lr_scheduler import ReduceLROnPlateau, StepLR
from torch.utils.data import DataLoader, IterableDataset
from twins import TIERS, WORKER, Team, loss_of, samples, small_model

import shoal


class Script:
    def __init__(self, rule=optim.SGD, scheduler=None, length=48, width=16, **options):
        self.model = nn.Sequential(nn.Linear(6, width), nn.Linear(width, 2))
        self.optimizer = rule(self.model.parameters(), lr=0.01)
        self.scheduler = scheduler(self.optimizer) if scheduler else None
        loader = DataLoader(samples(length), 12)
        self.job = shoal.Job(
            self.model, self.optimizer, loader, scheduler=self.scheduler, **options
        )

    def train(self, end_of_piece=None, end_of_epoch=lambda: None):
        for _ in self.job.epochs(3):
            for piece in self.job.loader:
                loss_of(self.model, piece).backward()
                (end_of_piece or self.job.step)()
            end_of_epoch()
        return self.job


def refused(words):
    return pytest.raises(shoal.UsageError, match=words)


def by_steps(optimizer):
    return StepLR(optimizer, 1)


@pytest.mark.parametrize("tier", TIERS)
def test_optimizer_step_is_left_in(tier):
    script = Script(TIERS[tier])
    with refused(r"call job.step\(\) in place of optimizer.step\(\)"):
        script.train(script.optimizer.step)


def test_scheduler_step_is_left_in():
    script = Script(scheduler=by_steps)
    with refused(r"remove scheduler.step\(\)"):
        script.train(lambda: (script.job.step(), script.scheduler.step()))
    script = Script(scheduler=ReduceLROnPlateau)
    with refused("step_scheduler=True"):
        script.train(end_of_epoch=lambda: script.scheduler.step(1.0))


@pytest.mark.filterwarnings("ignore:Detected call of")
def test_a_scheduler_is_not_passed():
    model = small_model()
    optimizer = optim.SGD(model.parameters(), lr=0.1)
    scheduler = by_steps(optimizer)
    job = shoal.Job(model, optimizer, DataLoader(samples(48), 12))
    with refused(r"Job\(scheduler=...\)"):
        for piece in job.steps(4):
            loss_of(model, piece).backward()
            job.step()
            scheduler.step()


@pytest.mark.parametrize("length", [12, 24, 48])
def test_job_step_is_forgotten(length):
    with refused(r"call job.step\(\) once for each piece"):
        Script(length=length).train(lambda: None)


def test_a_piece_is_skipped_with_continue():
    script = Script()
    with refused(r"job.step\(weight=0\) to leave one out"):
        for number, piece in enumerate(script.job.steps(20)):
            if number == 2:
                continue
            loss_of(script.model, piece).backward()
            script.job.step()
    assert script.job.global_step == 2


def test_pieces_are_taken_on_another_thread():
    script = Script()
    pieces = script.job.steps(3)
    with ThreadPoolExecutor(1) as background:
        loss_of(script.model, background.submit(next, pieces).result()).backward()
    with refused("num_workers"):
        script.job.step()


def test_job_step_is_called_twice_or_outside_the_loop():
    script = Script()
    with refused("no piece to hand in"):
        script.job.step()
    with refused("no piece to hand in"):
        script.train(lambda: (script.job.step(), script.job.step()))


def test_the_optimizers_own_state_dict_names_the_jobs():
    script = Script(optim.Adam)
    with refused(r"job.state_dict\(\)"):
        script.optimizer.state_dict()


@pytest.mark.parametrize("duplicate", [lambda it: pickle.loads(pickle.dumps(it)), copy.deepcopy])
def test_the_model_can_still_be_copied(duplicate):
    script = Script()
    script.train()
    assert torch.equal(duplicate(script.model)[0].weight, script.model[0].weight)


@pytest.mark.parametrize("when", ["end_of_piece", "end_of_epoch"])
def test_an_edit_to_the_weights_is_not_silently_undone(when):
    script = Script()

    def edit():
        if when == "end_of_piece":
            script.job.step()
        script.model[0].weight.data.mul_(0.5)

    with refused("changed 0.weight"):
        script.train(**{when: edit})


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"rule": optim.LBFGS}, "LBFGS needs a closure"),
        ({"rule": optim.SparseAdam}, "SparseAdam needs sparse gradients"),
        ({"scheduler": lambda _: "cosine"}, "must be a PyTorch scheduler"),
        ({"scheduler_interval": "batch"}, '"step" or "epoch"'),
        ({"global_batch": 0}, "global_batch must be a positive integer"),
        ({"clip_grad_norm": -1}, "clip_grad_norm must be a positive number"),
        ({"piece_multiple": 16}, "only 12 samples"),
        ({"ema_decay": 1}, "between 0 and 1"),
        ({"resume": {"weight": 1}}, r"what job.state_dict\(\) returned"),
        ({"resume": {"version": 0, "position": {}, "data": {}}}, "what job.state_dict"),
        ({"resume": {"version": 2}}, "format version 2.*upgrade Shoal"),
        ({"scaler": True}, "must be a torch.amp.GradScaler"),
        ({"sync": "eventual"}, "sync must be one of exact"),
        ({"staleness": 2}, "staleness is for"),
        ({"compression": "bf16", "deterministic": True}, "leave out compression or"),
        ({"seed": 0.5}, "seed must be an integer"),
    ],
)
def test_wrong_keywords(options, words):
    with refused(words):
        Script(**options)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda job: iter(job.loader), "only inside"),
        (lambda job: job.epochs(-1), "positive integer"),
        (lambda job: job.every(), "either steps= or epochs="),
        (lambda job: job.once(3), "takes a function"),
        (lambda job: job.once(object), "must be JSON"),
        (lambda job: job.once(float, step_scheduler=True), "ReduceLROnPlateau"),
        (lambda job: job.log(loss=torch.ones(2)), "single numbers"),
        (lambda job: [job.step(weight=-1) for _ in job.steps(1)], "weight must be a count"),
        (lambda job: [job.once(float) for _ in job.steps(1)], "between epochs"),
        (lambda job: [next(job.steps(1)) for _ in job.epochs(1)], "already in a loop"),
        (lambda job: (job.state.update(x="x" * 2**16), job.state_dict()), "the limit is"),
    ],
)
def test_wrong_calls(call, words):
    with refused(words):
        call(Script().job)


def test_an_iterable_dataset_is_refused_with_the_way_out():
    class Stream(IterableDataset):
        def __iter__(self):
            return iter(samples(10))

    model = small_model()
    with refused(r"shoal.Batches\(fn, batch_size\)"):
        shoal.Job(model, optim.SGD(model.parameters(), lr=0.1), DataLoader(Stream(), 2))


def test_sparse_gradients_are_refused_by_name():
    model = nn.Embedding(10, 2, sparse=True)
    job = shoal.Job(model, optim.SGD(model.parameters(), lr=0.1), DataLoader(range(10), 2))
    with refused("the gradient of weight is sparse"):
        for piece in job.steps(1):
            model(piece).mean().backward()
            job.step()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"width": 8}, "size mismatch for 0.weight"),
        ({"length": 60}, "the dataset's length is 60 here, but 48"),
        ({"seed": 1}, "the seed is 1 here, but 0"),
        ({"global_batch": 24}, "the global batch is 24 here, but 12"),
        ({"rule": optim.Adam}, "the optimizer is Adam here, but SGD"),
    ],
)
def test_a_script_that_differs_from_the_run_it_resumes(options, words):
    saved = Script().train().state_dict()
    with refused(words):
        Script(resume=saved, **options)


def differing(make_job):
    Script(width=16 + WORKER).train()


def rate_by_worker(make_job):
    script = Script()

    def step():
        script.optimizer.param_groups[0]["lr"] = 0.1 * (1 + WORKER)
        script.job.step()

    script.train(step)


def raising(make_job, at):
    script = Script(deterministic=at == "one sample")
    for _ in script.job.epochs(3):
        for piece in script.job.loader:
            if at == "everywhere" or (piece[0] == samples(48)[30][0]).all(1).any():
                raise ValueError("a bad sample")
            loss_of(script.model, piece).backward()
            script.job.step()


@pytest.mark.parametrize(
    ("script", "words"),
    [
        (differing, ["the shape of 0.weight is [17, 6] on worker 1, but [16, 6] on worker 0"]),
        # Which worker is named first depends on which joined first.
        (rate_by_worker, ["lr of parameter group 0 is", "0.2 on worker 1", "0.1 on worker 0"]),
    ],
    ids=["shape", "rate"],
)
def test_workers_that_differ_are_refused_and_the_difference_is_named(tmp_path, script, words):
    with Team(tmp_path, script, flags=("--restarts", "3")) as team:
        team.finish(status=1)
    assert all(part in team.output for part in words), team.output
    assert not team.events("commit")
    assert len(team.events("worker_start")) == 2


@pytest.mark.parametrize("at", ["everywhere", "one sample"])
def test_a_script_that_raises_fails_the_job_once(tmp_path, at):
    with Team(tmp_path, raising, flags=("--restarts", "20"), at=at) as team:
        team.finish(status=1)
    assert team.output.count("Traceback") == 1, team.output
    assert "ValueError: a bad sample" in team.output
    assert len(team.events("worker_start")) <= 3
    assert len(team.events("commit")) == (0 if at == "everywhere" else 2)
    # Here each step is one deterministic piece, which deserves a warning of its own.
    assert ("only 1 of the 2 workers" in team.output) == (at == "one sample")
