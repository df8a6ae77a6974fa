"""A script that uses most of Job at once, against its plain form, and resumed from its middle.

It has parameter groups under OneCycle, an edit by hand, accumulation, clipping, an average, a loss
over tokens, dict batches from loader workers, and a last batch of two samples.
"""

from pathlib import Path
from types import SimpleNamespace

import harness
import pytest
import torch
from safetensors.torch import load_file
from torch import nn
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader
from twins import TIERS, WORKER, PlainJob, assert_close, pace, together

import shoal

SAMPLES, PIECE, BATCH, EPOCHS = 122, 8, 30, 3
STEPS = 5 * EPOCHS
SAVED_AT = 7


def collate(indices):
    texts = [1 + (torch.arange(2 + index * 7 % 11) * index) % 9 for index in indices]
    return {"tokens": pad_sequence(texts, batch_first=True), "indices": torch.tensor(indices)}


def script(make_job, tier, checkpoint=None, resume=False):
    torch.manual_seed(99 if resume else 0)
    model = nn.Sequential(nn.Embedding(10, 8), nn.LayerNorm(8), nn.Tanh(), nn.Linear(8, 10))
    groups = [{"params": model[0].parameters()}, {"params": model[1:].parameters()}]
    rule = torch.optim.AdamW if tier == "servers" else TIERS[tier]
    optimizer = rule(groups, lr=0.01)
    scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, [0.1, 0.02], total_steps=STEPS + 1)
    loader = DataLoader(range(SAMPLES), PIECE, collate_fn=collate, num_workers=int(bool(WORKER)))
    options = {"global_batch": BATCH, "clip_grad_norm": 0.3, "ema_decay": 0.8}
    if resume:
        options["resume"] = torch.load(checkpoint, weights_only=True)
    job = make_job(model, optimizer, loader, scheduler=scheduler, **options)

    losses, sizes, claimed = [], [], []
    for epoch in job.epochs(EPOCHS):
        optimizer.param_groups[1]["weight_decay"] = 0.1 * epoch
        for piece in job.loader:
            tokens = piece["tokens"]
            optimizer.zero_grad()
            logits, targets = model(tokens[:, :-1]).flatten(0, 1), tokens[:, 1:].flatten()
            loss = nn.functional.cross_entropy(logits, targets, ignore_index=0)
            loss.backward()
            pace(len(tokens))
            losses.append(loss.item())
            sizes.append(len(tokens))
            if make_job is PlainJob:
                job.step()
                continue
            job.log(loss=loss)
            job.step(weight=targets.count_nonzero())
            if job.every(steps=SAVED_AT):
                claimed.append(job.global_step // SAVED_AT)
                job.log(evaluated=claimed[-1])
                job.state[f"saved {claimed[-1]}"] = True
                if checkpoint and not resume and claimed[-1] == 1:
                    torch.save(job.state_dict(), checkpoint)

    if make_job is PlainJob:
        state = {"optimizer": optimizer.state_dict(), "scheduler": scheduler.state_dict()}
        return state | {"model": model.state_dict(), "ema": job.average, "losses": losses}
    seen = {"sizes": sizes, "claimed": claimed, "leads": job.is_leader, "length": len(job.loader)}
    after = {"own": model.state_dict(), "metrics": job.metrics, "step": job.global_step}
    return job.state_dict() | seen | after


def assert_ends_as_plain(result, plain):
    assert_close(result["own"], plain["model"])
    assert_close(result["model"], plain["model"])
    assert_close(result["ema"], plain["ema"])
    assert_close(result["optimizer"]["state"], plain["optimizer"]["state"])
    assert result["optimizer"]["param_groups"] == plain["optimizer"]["param_groups"]
    assert result["scheduler"]["last_epoch"] == plain["scheduler"]["last_epoch"] == STEPS
    assert result["position"] == {"step": STEPS, "epoch": EPOCHS, "batch": 0}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whole")
    checkpoint = str(folder / "checkpoint.pt")
    team = together(folder, script, workers=3, tier="servers", checkpoint=checkpoint)
    plain = script(PlainJob, "servers")
    return SimpleNamespace(team=team, results=team.results(), plain=plain, checkpoint=checkpoint)


def test_groups_one_cycle_hand_edits_clipping_and_the_average(trained):
    for result in trained.results:
        assert_ends_as_plain(result, trained.plain)


def test_a_token_weight_gives_the_true_mean_in_the_log_too(trained):
    logged = [commit["metrics"]["loss"] for commit in trained.team.events("commit")]
    assert logged == pytest.approx(trained.plain["losses"], rel=1e-4)
    for result in trained.results:
        assert result["metrics"]["loss"] == pytest.approx(logged[-1])
        assert {"lr", "grad_norm"} <= result["metrics"].keys()


def test_each_sample_counts_once_even_in_a_batch_smaller_than_the_team(trained):
    for epoch in range(EPOCHS):
        commits = [commit for commit in trained.team.events("commit") if commit["epoch"] == epoch]
        shares = [share for commit in commits for share in commit["shares"]]
        applied = sorted(i for share in shares for i in range(share["begin"], share["end"]))
        assert applied == list(range(SAMPLES))
    for result in trained.results:
        assert 0 < min(result["sizes"]) <= max(result["sizes"]) <= PIECE
        assert (result["length"], result["step"]) == (STEPS // EPOCHS, STEPS)


def test_every_is_true_on_one_worker_and_state_reaches_all(trained):
    assert sorted(each for result in trained.results for each in result["claimed"]) == [1, 2]
    assert [e["metrics"] for e in trained.team.events("metrics")] == [
        {"evaluated": 1},
        {"evaluated": 2},
    ]
    for result in trained.results:
        assert result["state"] == {"saved 1": True, "saved 2": True}


def test_one_worker_leads_after_the_loop(trained):
    assert sum(result["leads"] for result in trained.results) == 1


@pytest.mark.parametrize(("flags", "key"), [((), "model"), (("--ema",), "ema")])
def test_export_has_the_final_weights(trained, tmp_path, flags, key):
    done = harness.shoal("export", *flags, trained.team.run_dir, "out.safetensors", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert_close(load_file(tmp_path / "out.safetensors"), dict(trained.plain[key]))


def test_one_worker_resumes_what_three_saved(trained):
    result = script(shoal.Job, "servers", trained.checkpoint, resume=True)
    assert_ends_as_plain(result, trained.plain)
    assert sum(result["sizes"]) < 2 * SAMPLES
    assert result["state"]["saved 1"]


@pytest.mark.parametrize("tier", TIERS)
def test_two_workers_resume_what_one_saved(tier, tmp_path):
    checkpoint, plain = str(tmp_path / "checkpoint.pt"), script(PlainJob, tier)
    assert_ends_as_plain(script(shoal.Job, tier, checkpoint), plain)
    assert torch.load(Path(checkpoint), weights_only=True)["position"]["step"] == SAVED_AT

    team = together(tmp_path, script, tier=tier, checkpoint=checkpoint, resume=True)
    assert team.events("commit")[0]["step"] == SAVED_AT + 1
    for result in team.results():
        assert_ends_as_plain(result, plain)
        assert 1 not in result["claimed"]
