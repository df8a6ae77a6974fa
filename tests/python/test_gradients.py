"""What scripts do with gradients, on both transports and in both optimizer tiers.

Workers are slow to start, so one script does it all. Each habit has a part of the model to itself,
with a loss of its own, and each test compares one part with the plain script's.
"""

from types import SimpleNamespace

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader
from twins import TIERS, PlainJob, assert_close, pace, samples, together

import shoal

EDITED = ["in_place", "through_data", "replaced", "data_replaced", "removed"]
ORDINARY = ["twice", "checkpointed", "reentrant", "unused", "sometimes", "routed"]
FROZEN = ["frozen", "unfrozen", "added"]
RULES = {
    "servers": [
        (torch.optim.Adam, {"lr": 0.01, "weight_decay": 0.1, "amsgrad": True}),
        (torch.optim.AdamW, {"lr": 0.01, "betas": (0.8, 0.9)}),
    ],
    "workers": [
        (torch.optim.RMSprop, {"lr": 0.01, "momentum": 0.5, "centered": True}),
        (torch.optim.AdamW, {"lr": 0.01}),
    ],
}


def build_parts():
    torch.manual_seed(0)
    names = [*EDITED, *ORDINARY, *FROZEN, "rule0", "rule1"]
    parts = nn.ModuleDict({name: nn.Linear(6, 2) for name in names})
    parts["tied"] = nn.Sequential(nn.Linear(6, 6), nn.Tanh(), nn.Linear(6, 6), nn.Linear(6, 2))
    parts["tied"][2].weight = parts["tied"][0].weight
    # Its middle weight is more than one chunk.
    parts["large"] = nn.Sequential(nn.Linear(6, 600), nn.Linear(600, 600), nn.Linear(600, 2))
    parts["image"] = nn.Sequential(
        nn.Unflatten(1, (2, 3, 1)), nn.Conv2d(2, 2, (3, 1)), nn.Flatten()
    ).to(memory_format=torch.channels_last)
    for name in FROZEN:
        parts[name].requires_grad_(False)
    return parts


def backward(parts, inputs, targets, step):
    def loss(outputs):
        return nn.functional.mse_loss(outputs, targets)

    direct = [*EDITED, *FROZEN, "twice", "rule0", "rule1", "tied", "image"]
    total = sum(loss(parts[name](inputs)) for name in direct)
    total += 0.01 * loss(parts["large"](inputs))
    total += loss(checkpoint(parts["checkpointed"], inputs, use_reentrant=False))
    # Each reentrant segment is a backward pass of its own, so the parameters' hooks fire twice.
    leaf = inputs.clone().requires_grad_()
    total += loss(sum(checkpoint(parts["reentrant"], leaf * k, use_reentrant=True) for k in (1, 2)))
    if step % 3 == 0:
        total += loss(parts["sometimes"](inputs))
    if (chosen := inputs[:, 0] > 1.5).any():
        total += parts["routed"](inputs[chosen]).square().sum() / len(inputs)
    total.backward()
    loss(parts["twice"](inputs.flip(1))).backward()
    loss(parts["large"](inputs.flip(1))).mul(0.01).backward()


def edit(parts):
    parts["in_place"].weight.grad.mul_(0.25)
    parts["through_data"].weight.grad.data[0].zero_()
    parts["large"][1].weight.grad.data[-1].mul_(50)
    parts["replaced"].weight.grad = parts["replaced"].weight.grad * 0.5
    parts["data_replaced"].weight.grad.data = parts["data_replaced"].weight.grad.data * 0.5
    parts["removed"].weight.grad = None


def script(make_job, tier):
    parts = build_parts()
    own = ("rule0", "rule1", "added")
    rest = [p for name, part in parts.items() if name not in own for p in part.parameters()]
    optimizers = [TIERS[tier](rest, lr=0.03, momentum=0.8, weight_decay=0.05)]
    for number, (rule, values) in enumerate(RULES[tier]):
        optimizers.append(rule(parts[f"rule{number}"].parameters(), **values))

    job = make_job(parts, optimizers, DataLoader(samples(150), 24))
    for epoch in job.epochs(3):
        if epoch == 1:
            parts["unfrozen"].requires_grad_(True)
        if epoch == 2:
            added = parts["added"].requires_grad_(True)
            optimizers[0].add_param_group({"params": list(added.parameters()), "lr": 0.1})
        for inputs, targets in job.loader:
            if epoch == 0:
                for optimizer in optimizers:
                    optimizer.zero_grad()
            if epoch == 1:
                parts.zero_grad()
            backward(parts, inputs, targets, job.global_step)
            pace(len(inputs))
            edit(parts)
            job.step()
            if epoch > 0:
                parts.zero_grad()

    if make_job is PlainJob:
        return parts.state_dict(), [optimizer.state_dict() for optimizer in optimizers]
    return parts.state_dict(), job.state_dict()["optimizer"]


@pytest.fixture(
    scope="module",
    params=[(tier, way) for tier in TIERS for way in ("alone", "auto", "tcp")],
    ids="-".join,
)
def trained(request, tmp_path_factory):
    tier, way = request.param
    team = None
    if way == "alone":
        results = [script(shoal.Job, tier)]
    else:
        folder, flags = tmp_path_factory.mktemp("gradients"), ("--transport", way)
        workers = 3 if request.param == ("servers", "tcp") else 2
        team = together(folder, script, workers=workers, flags=flags, tier=tier)
        results = team.results()
    return SimpleNamespace(tier=tier, team=team, results=results, plain=script(PlainJob, tier))


def part_of(weights, names):
    return {key: value for key, value in weights.items() if key.split(".")[0] in names}


def assert_as_plain(trained, *names):
    expected = part_of(trained.plain[0], names)
    assert len(expected) >= 2 * len(names)
    for weights, _ in trained.results:
        assert_close(part_of(weights, names), expected)


def test_edits_to_grad_count_and_get_one_warning(trained):
    assert_as_plain(trained, *EDITED, "large")
    if trained.team:
        assert trained.team.output.count("clip_grad_norm=") == 1


def test_several_backward_passes_and_every_way_of_zeroing(trained):
    assert_as_plain(trained, "twice", "large")


def test_tied_weights_and_activation_checkpointing(trained):
    assert_as_plain(trained, "tied", "checkpointed", "reentrant")


def test_no_gradient_is_not_a_zero_gradient(trained):
    assert_as_plain(trained, "unused", "sometimes", "routed")


def test_freezing_unfreezing_and_an_added_group(trained):
    assert_as_plain(trained, *FROZEN)


def test_channels_last(trained):
    assert_as_plain(trained, "image")


def test_several_optimizers_end_with_the_plain_state(trained):
    assert_as_plain(trained, "rule0", "rule1")
    for _, states in trained.results:
        for found, expected in zip(states, trained.plain[1], strict=True):
            assert_close(found["state"], expected["state"])
            assert found["param_groups"] == expected["param_groups"]
    if trained.team:
        where = {"servers": "runs on the servers", "workers": "OwnSGD has no native kernel"}
        notices = [notice["text"] for notice in trained.team.events("notice")]
        assert sum(where[trained.tier] in text for text in notices) == 1
