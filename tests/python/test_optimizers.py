"""Optimizers, schedulers and loaders on one worker, where the number of workers cannot matter."""

import copy
import functools

import pytest
import torch
from torch import nn, optim
from torch.optim import lr_scheduler as schedules
from torch.utils.data import BatchSampler, DataLoader, SequentialSampler
from twins import TIERS, OwnSGD, PlainJob, assert_close, loss_of, samples, small_model

import shoal

NATIVE = [
    (optim.SGD, {}),
    (optim.SGD, {"momentum": 0.9, "dampening": 0.3, "weight_decay": 0.1}),
    (optim.SGD, {"momentum": 0.9, "nesterov": True, "maximize": True, "lr": 0.001}),
    (optim.Adam, {}),
    (optim.Adam, {"betas": (0.7, 0.9), "eps": 1e-3, "weight_decay": 0.1, "amsgrad": True}),
    (optim.Adam, {"maximize": True, "weight_decay": 0.1, "foreach": True}),
    (optim.AdamW, {"fused": True}),
    (optim.AdamW, {"weight_decay": 0.3, "amsgrad": True, "maximize": True}),
    (optim.AdamW, {"lr": torch.tensor(0.01)}),
]
OTHERS = [
    (optim.RMSprop, {"momentum": 0.5}),
    (optim.Adagrad, {"lr_decay": 0.1}),
    (optim.NAdam, {}),
    (optim.ASGD, {}),
    (OwnSGD, {"momentum": 0.9}),
]
SCHEDULERS = {
    "step": lambda o: schedules.StepLR(o, 2, 0.5),
    "cyclic": lambda o: schedules.CyclicLR(o, 0.01, 0.1, 3),
    "lambda": lambda o: schedules.LambdaLR(o, lambda step: 1 / (1 + step)),
    "restarts": lambda o: schedules.CosineAnnealingWarmRestarts(o, 3),
    "sequence": lambda o: schedules.SequentialLR(
        o, [schedules.LinearLR(o, total_iters=2), schedules.ExponentialLR(o, 0.8)], [2]
    ),
}


def train(make_job, model, optimizer, epochs=3, loader=None, **options):
    job = make_job(model, optimizer, loader or DataLoader(samples(50), 12), **options)
    for _ in job.epochs(epochs):
        for piece in job.loader:
            model.zero_grad()
            loss_of(model, [each.to(model[0].weight.dtype) for each in piece]).backward()
            job.step()
    return job


def set_up(rule=optim.SGD, **values):
    model = small_model()
    return model, rule(model.parameters(), **{"lr": 0.02} | copy.deepcopy(values))


def assert_twins(make, **options):
    (model, optimizer), (plain, plain_optimizer) = make(), make()
    job = train(shoal.Job, model, optimizer, **options)
    train(PlainJob, plain, plain_optimizer, **options)
    assert_close(model.state_dict(), plain.state_dict())
    return job, plain_optimizer


@pytest.mark.parametrize(("rule", "values"), NATIVE + OTHERS)
def test_one_worker_gives_the_plain_weights_and_state(rule, values):
    job, plain = assert_twins(lambda: set_up(rule, **values))
    assert_close(job.state_dict()["optimizer"]["state"], plain.state_dict()["state"])
    assert job._assembly.parts.optimizers.native == any(rule is each for each, _ in NATIVE)


@pytest.mark.parametrize(("rule", "values"), NATIVE + OTHERS)
def test_a_loaded_optimizer_starts_the_job_and_plain_pytorch_goes_on_from_it(rule, values):
    model, optimizer = set_up(rule, **values)
    train(PlainJob, model, optimizer, epochs=1)
    saved = train(shoal.Job, model, optimizer, epochs=1).state_dict()
    model, optimizer = set_up(rule, **values)
    model.load_state_dict(saved["model"])
    optimizer.load_state_dict(saved["optimizer"])
    train(PlainJob, model, optimizer, epochs=1)

    plain, optimizer = set_up(rule, **values)
    train(PlainJob, plain, optimizer, epochs=3)
    assert_close(model.state_dict(), plain.state_dict())


@pytest.mark.skipif(not hasattr(optim, "Muon"), reason="this PyTorch has no Muon")
def test_muon_with_adamw():
    def make():
        model = small_model()
        matrices, rest = ([p for p in model.parameters() if p.dim() == n] for n in (2, 1))
        return model, [optim.Muon(matrices, lr=0.02), optim.AdamW(rest, lr=0.01)]

    assert_twins(make)


def test_float64_weights_keep_their_precision():
    def make():
        model = small_model().double()
        return model, optim.Adam(model.parameters(), lr=0.01)

    job, _ = assert_twins(make)
    assert job.state_dict()["model"]["0.weight"].dtype == torch.float64


def test_a_rule_that_runs_in_the_workers_sees_narrow_weights_as_they_are():
    def make():
        model = small_model().bfloat16()
        return model, optim.RMSprop(model.parameters(), lr=0.01)

    assert_twins(make)


def test_a_step_hook_may_edit_the_weights():
    def make():
        model, optimizer = set_up()
        optimizer.register_step_post_hook(lambda *_: model[2].weight.data.clamp_(-0.1, 0.1))
        return model, optimizer

    assert_twins(make)


def test_a_parameter_outside_the_model_is_trained_too():
    def run(make_job):
        model, scale = small_model(), nn.Parameter(torch.ones(()))
        optimizer = optim.Adam([*model.parameters(), scale], lr=0.01)
        job = make_job(model, optimizer, DataLoader(samples(50), 12))
        for _ in job.epochs(2):
            for piece in job.loader:
                optimizer.zero_grad()
                (loss_of(model, piece) * scale).backward()
                job.step()
        return scale.detach()

    assert_close(run(shoal.Job), run(PlainJob))


@pytest.mark.parametrize("tier", TIERS)
@pytest.mark.parametrize("interval", ["step", "epoch"])
@pytest.mark.parametrize("name", SCHEDULERS)
def test_schedulers_also_across_a_resume(name, interval, tier):
    def run(make_job, epochs, **options):
        model, optimizer = set_up(TIERS[tier], momentum=0.9)
        options |= {"scheduler": SCHEDULERS[name](optimizer), "scheduler_interval": interval}
        return train(make_job, model, optimizer, epochs, **options), model.state_dict()

    _, plain = run(PlainJob, 5)
    assert_close(run(shoal.Job, 5)[1], plain)
    assert_close(run(shoal.Job, 5, resume=run(shoal.Job, 3)[0].state_dict())[1], plain)


@pytest.mark.parametrize("tier", TIERS)
def test_a_function_sets_the_rate_by_hand(tier):
    def set_rate(step, epoch):
        optimizer.param_groups[0]["lr"] = 0.1 / (1 + step + epoch)

    model, optimizer = set_up(TIERS[tier])
    train(shoal.Job, model, optimizer, scheduler=set_rate, global_batch=25)

    plain, optimizer = set_up(TIERS[tier])
    for step, piece in enumerate([*DataLoader(samples(50), 25)] * 3):
        set_rate(step, step // 2)
        optimizer.zero_grad()
        loss_of(plain, piece).backward()
        optimizer.step()
    assert_close(model.state_dict(), plain.state_dict())


@pytest.mark.parametrize(
    "settings",
    [
        {"batch_size": 12, "drop_last": True},
        {"batch_size": 64},
        {"batch_size": 12, "num_workers": 1},
        {"batch_size": 12, "num_workers": 2, "persistent_workers": True},
        {"batch_size": 7, "sampler": range(49, 0, -2)},
        {"batch_sampler": [[3, 1], [4], list(range(10, 40))]},
        {"batch_sampler": BatchSampler(SequentialSampler(range(50)), 9, drop_last=True)},
    ],
    ids=lambda settings: "-".join(settings),
)
def test_loaders(settings):
    assert_twins(set_up, loader=DataLoader(samples(50), **settings))


@pytest.mark.parametrize("tier", TIERS)
def test_a_second_job_goes_on_from_the_first(tier):
    make = functools.partial(set_up, TIERS[tier], momentum=0.9)
    (model, optimizer), (plain, plain_optimizer) = make(), make()
    first = train(shoal.Job, model, optimizer, epochs=1)
    train(shoal.Job, model, optimizer, epochs=2)
    train(PlainJob, plain, plain_optimizer, epochs=3)
    assert_close(model.state_dict(), plain.state_dict())
    with pytest.raises(shoal.Error, match="closed"):
        first.state_dict()


@pytest.mark.parametrize("tier", TIERS)
def test_state_outlives_a_job_that_was_dropped(tier):
    make = functools.partial(set_up, TIERS[tier], momentum=0.9)
    (model, optimizer), (plain, plain_optimizer) = make(), make()
    train(shoal.Job, model, optimizer, epochs=1)
    train(shoal.Job, model, optimizer, epochs=2)
    train(PlainJob, plain, plain_optimizer, epochs=3)
    assert_close(model.state_dict(), plain.state_dict())


def test_frozen_weights_cost_no_memory_and_no_state():
    model = nn.Sequential(nn.Linear(6, 2), nn.Embedding(4096, 4096).requires_grad_(False))
    job = shoal.Job(model, optim.AdamW(model.parameters()), DataLoader(samples(50), 12))
    for piece in job.steps(3):
        loss_of(model[0], piece).backward()
        job.step()
    assert job._talk.engine.footprint < model[1].weight.nbytes / 2
    assert job.state_dict()["optimizer"]["state"].keys() == {0, 1}
