"""sync="block" in plain PyTorch: takes the steps that a job's records say that it took."""

import copy
import itertools
import json
import time
from collections import Counter

import torch
from spike_rule import Spikes

BATCH = 12


def note_piece(team, epoch, step, indices):
    """A worker calls this. The event log has each stint's samples, but not where its steps end."""
    with open("pieces.jsonl", "a") as notes:
        notes.write(json.dumps([time.monotonic(), team, epoch, step, indices]) + "\n")


def steps_taken(folder):
    """The step in which each team last ran each sample of each epoch."""
    notes = sorted(map(json.loads, (folder / "pieces.jsonl").read_text().splitlines()))
    return {(team, epoch, i): step for _, team, epoch, step, indices in notes for i in indices}


def batches_in(share):
    return -((share["begin"] - share["end"]) // BATCH)


def assert_each_sample_once(commits, samples, epochs):
    for epoch in range(epochs):
        reached = 0
        for share in (s for c in commits if c["epoch"] == epoch for s in c["shares"]):
            assert share["begin"] == reached
            reached = share["end"]
        assert reached == samples


def replay(commits, taken, model, make_optimizer, loss_of, *, team_of, rule="cntk", rate=None):
    """Returns the merged weights. `rate(step)` is the schedule."""
    teams, velocity, done = {}, [torch.zeros_like(p) for p in model.parameters()], 0
    for merges, commit in enumerate(commits):
        batches = [batches_in(share) for share in commit["shares"]]
        mean = [torch.zeros_like(p) for p in model.parameters()]
        for share, count in zip(commit["shares"], batches, strict=True):
            team = team_of(share["worker"])
            if team not in teams:
                own = copy.deepcopy(model)
                teams[team] = own, make_optimizer(own.parameters())
            own, optimizer = teams[team]
            own.load_state_dict(model.state_dict())
            steps = {
                i: taken[team, commit["epoch"], i] for i in range(share["begin"], share["end"])
            }
            assert steps[share["begin"]] == done
            cut = [(step, list(indices)) for step, indices in itertools.groupby(steps, steps.get)]
            cuts = Counter(indices[0] // BATCH for _, indices in cut)
            spikes = Spikes()
            for step, indices in cut:
                if rate:
                    optimizer.param_groups[0]["lr"] = rate(step)
                optimizer.zero_grad()
                loss_of(own, indices).backward()
                spikes.damp(own, 1 / cuts[indices[0] // BATCH])
                optimizer.step()
            for part, old, new in zip(mean, model.parameters(), own.parameters(), strict=True):
                part += (old - new).detach() * count / sum(batches)

        teams_worth = sum(batches) ** 2 / sum(count**2 for count in batches)
        cntk = 1, min(1 - 1 / teams_worth, merges / (merges + 3))
        size, momentum = (0.7, 0.9) if rule == "diloco" else cntk
        for parameter, moving, drift in zip(model.parameters(), velocity, mean, strict=True):
            moving.mul_(momentum).add_(drift)
            parameter.data -= size * (drift + momentum * moving)
        done += sum(batches)
        assert commit["step"] == done
    return model.state_dict()
