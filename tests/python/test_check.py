"""`shoal check` passes what the contract allows, and names the cause of what it does not."""

import json
import os
import textwrap

import harness
import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy, mse_loss
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, default_collate
from twins import TIERS, read_ahead, samples, small_model

import shoal


class Ended(BaseException):
    pass


@pytest.fixture
def check(tmp_path, monkeypatch):
    """Checks a loop in this process, and returns the report."""

    def end(status):
        raise Ended

    monkeypatch.setenv("SHOAL_CHECK", str(tmp_path / "report.json"))
    monkeypatch.setattr(os, "_exit", end)

    def run(loss, model=None, loader=None, before=None, after=None, wrap=iter, **options):
        model = model or small_model()
        optimizer = TIERS[options.pop("tier", "servers")](model.parameters(), lr=0.05)
        job = shoal.Job(model, optimizer, loader or DataLoader(samples(240), 24), **options)
        with pytest.raises(Ended):
            for _ in job.epochs(2):
                for piece in wrap(job.loader):
                    optimizer.zero_grad()
                    value = loss(model, *piece)
                    value, weight = value if isinstance(value, tuple) else (value, None)
                    value.backward()
                    if before:
                        before(model, optimizer, job)
                    job.step(weight)
                    if after:
                        after(model)
                    assert not job.every(steps=1) and not job.is_leader
                pytest.fail("the code after the first epoch ran")
        return json.loads((tmp_path / "report.json").read_text())

    return run


def assert_passes(report, *notes, steps=3):
    assert (report["meets_contract"], report["steps"]) == (True, steps), report
    assert len(report["findings"]) == len(notes), report
    for finding, words in zip(report["findings"], notes, strict=True):
        assert not finding["problem"] and words in finding["text"]


def assert_fails(report, words):
    problems = [finding["text"] for finding in report["findings"] if finding["problem"]]
    assert not report["meets_contract"]
    assert len(problems) == 1 and words in problems[0], report


def mean(model, inputs, targets, *_):
    return mse_loss(model(inputs), targets)


def summed(model, inputs, targets, *_):
    return mse_loss(model(inputs), targets, reduction="sum")


def irregular_model():
    torch.manual_seed(0)
    layer = nn.TransformerEncoderLayer(8, 2, 16, dropout=0.3, batch_first=True)
    normalise = [nn.BatchNorm1d(16), nn.BatchNorm1d(16, track_running_stats=False)]
    head = [nn.Flatten(), nn.Dropout(0.5), nn.Linear(16, 2)]
    return nn.Sequential(nn.Linear(6, 16), *normalise, nn.Unflatten(1, (2, 8)), layer, *head)


def augment(batch):
    inputs, targets = default_collate(batch)
    return inputs + torch.randn_like(inputs), targets, {"names": ["a sample"] * len(batch)}


@pytest.mark.parametrize(
    "options",
    [{}, {"tier": "workers"}, {"wrap": read_ahead}, {"global_batch": 60, "clip_grad_norm": 0.1}],
)
def test_a_correct_script_passes(check, options):
    assert_passes(check(mean, **options))


def test_dropout_batch_norm_and_augmentation_pass_and_hide_nothing(check):
    loader = DataLoader(samples(240), 24, shuffle=True, collate_fn=augment)
    assert_passes(check(mean, irregular_model(), loader), "dropout", "BatchNorm", "loading draws")
    assert_fails(check(summed, irregular_model(), loader), "a sum over the samples")


def test_draws_in_the_loop_are_measured_whichever_generator_makes_them(check):
    own = np.random.default_rng(0)

    def noisy(model, inputs, targets):
        noise = torch.randn_like(inputs) + torch.from_numpy(own.normal(size=inputs.shape)).float()
        return mean(model, inputs + 0.1 * noise, targets)

    assert_passes(check(noisy), "random draws alone")


def test_autocast_and_a_scaler_that_overflows_at_first(check):
    scaler = torch.amp.GradScaler("cpu", init_scale=2.0**22)

    def narrow(model, inputs, targets):
        with torch.autocast("cpu", torch.float16):
            return scaler.scale(mean(model, inputs, targets))

    def unscale(model, optimizer, job):
        scaler.unscale_(optimizer)

    assert_passes(check(narrow, scaler=scaler, before=unscale))
    assert scaler.get_scale() < 2.0**22


def test_a_short_epoch_and_batches_of_one(check):
    assert_passes(check(mean, loader=DataLoader(samples(2), 1)), "too small to cut", steps=2)


def test_edits_that_do_not_depend_on_the_piece_pass(check):
    def edit(model, optimizer, job):
        model[0].weight.grad[0] = 0
        optimizer.param_groups[0]["lr"] = 0.1 / (1 + job.global_step)
        nn.utils.clip_grad_norm_(model.parameters(), float("inf"))

    assert_passes(check(mean, before=edit))


def test_a_summed_loss(check):
    assert_fails(check(summed), "a sum over the samples")


def test_a_mean_over_tokens_needs_its_weight(check):
    def collate(indices):
        texts = [1 + torch.arange(2 + index * 7 % 11) * index % 9 for index in indices]
        tokens = pad_sequence(texts, batch_first=True)
        return tokens[:, :-1], tokens[:, 1:].flatten()

    def loss(model, tokens, targets):
        return cross_entropy(model(tokens).flatten(0, 1), targets, ignore_index=0)

    def weighted(model, tokens, targets):
        return loss(model, tokens, targets), targets.count_nonzero()

    torch.manual_seed(0)
    # The last weight is large enough to be compared through sums.
    model = nn.Sequential(nn.Embedding(10, 64), nn.Linear(64, 512))
    loader = DataLoader(range(240), 24, collate_fn=collate)
    assert_fails(check(loss, model, loader), "job.step(weight=count)")
    assert_passes(check(weighted, model, loader))


def test_a_contrastive_loss(check):
    def contrastive(model, inputs, targets):
        return cross_entropy(model(inputs) @ targets.T, torch.arange(len(inputs)))

    assert_fails(check(contrastive), "compares samples")


def test_state_carried_between_batches(check):
    hidden = torch.zeros(24, 2)

    def recurrent(model, inputs, targets):
        nonlocal hidden
        outputs = model(inputs) + hidden
        hidden = outputs.detach()
        return mse_loss(outputs, targets)

    assert_fails(check(recurrent), "carried between batches")


@pytest.mark.parametrize(
    "clip",
    [
        lambda model, *_: nn.utils.clip_grad_norm_(model.parameters(), 0.1),
        lambda model, *_: nn.utils.clip_grad_norm_(model.parameters(), 1e6),
        lambda model, *_: nn.utils.clip_grad_value_(model.parameters(), 1e6),
        lambda model, *_: model[2].weight.grad.data.clamp_(-0.05, 0.05),
    ],
    ids=["norm", "norm out of reach", "value out of reach", "by hand"],
)
def test_clipping_each_piece(check, clip):
    assert_fails(check(mean, before=clip), "Job(clip_grad_norm=...)")


def test_a_rate_from_a_local_counter(check):
    counter = iter(range(1, 1000))

    def warm_up(model, optimizer, job):
        optimizer.param_groups[0]["lr"] = next(counter) / 1000

    assert_fails(check(mean, before=warm_up), "lr of parameter group 0 changed")


@pytest.mark.parametrize("tier", TIERS)
def test_edits_to_the_weights(check, tier):
    report = check(mean, after=lambda model: model[0].weight.data.mul_(0.999), tier=tier)
    assert_fails(report, "edits the weights")


SCRIPT = """
    import pathlib, torch, shoal, twins

    model = twins.small_model()
    optimizer = torch.optim.AdamW(model.parameters())
    job = shoal.Job(model, optimizer, torch.utils.data.DataLoader(twins.samples(240), 24))
    try:
        for inputs, targets in job.steps(100):
            torch.nn.functional.mse_loss(model(inputs.view({rows}, 6)), targets).backward()
            job.step()
    finally:
        pathlib.Path("model.pt").write_text("overwritten")
"""


def check_file(folder, rows):
    (folder / "train.py").write_text(textwrap.dedent(SCRIPT.format(rows=rows)))
    done = harness.shoal("check", "--json", "train.py", cwd=folder)
    return done, json.loads(done.stdout)


def test_the_command_ends_the_script_before_it_saves(tmp_path):
    done, report = check_file(tmp_path, rows=-1)
    assert done.returncode == 0
    assert_passes(report)
    assert not (tmp_path / "model.pt").exists()


def test_the_command_names_a_script_that_takes_only_whole_batches(tmp_path):
    done, report = check_file(tmp_path, rows=24)
    assert done.returncode == 1 and "Traceback" in done.stderr
    assert_fails(report, "raised on a piece of 8 samples")
