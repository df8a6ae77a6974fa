"""Runs one training script three ways: as plain PyTorch, as a job alone, and on several workers.

A script is a module-level function `script(make_job, **settings)` that returns what a test will
look at. `make_job` is shoal.Job or PlainJob. As a program, this file is a worker that runs one.
"""

import importlib
import json
import os
import sys
import time
from pathlib import Path

import torch
from harness import PATIENCE, Run
from torch import nn
from torch.optim.lr_scheduler import ReduceLROnPlateau
from torch.utils.data import DataLoader, TensorDataset

import shoal

WORKER = int(os.environ["SHOAL_WORKER_INDEX"]) if "SHOAL_GATEWAY" in os.environ else None
SECONDS_A_SAMPLE = (0.001, 0.002, 0.003)


class PlainJob:
    """The lines of the plain script that a job replaces, and nothing of Shoal's."""

    is_leader = True

    def __init__(self, model, optimizer, loader, *, scheduler=None, scaler=None, **options):
        self.model, self.scheduler, self.scaler, self.options = model, scheduler, scaler, options
        self.optimizers = optimizer if isinstance(optimizer, list) else [optimizer]
        self.interval = options.get("scheduler_interval", "step")
        self.average = {key: value.clone() for key, value in model.state_dict().items()}
        self.global_step = 0
        self.loader = loader
        if "global_batch" in options:
            self.loader = DataLoader(
                loader.dataset, options["global_batch"], collate_fn=loader.collate_fn
            )

    def epochs(self, count):
        for epoch in range(count):
            yield epoch
            self._step_scheduler("epoch")

    def step(self, weight=None):
        if self.scaler:
            for optimizer in self.optimizers:
                self.scaler.unscale_(optimizer)
        if limit := self.options.get("clip_grad_norm"):
            nn.utils.clip_grad_norm_(self.model.parameters(), limit)
        for optimizer in self.optimizers:
            self.scaler.step(optimizer) if self.scaler else optimizer.step()
        if self.scaler:
            self.scaler.update()
        self._step_scheduler("step")
        if decay := self.options.get("ema_decay"):
            for name, parameter in self.model.named_parameters():
                self.average[name].lerp_(parameter.detach(), 1 - decay)
        self.global_step += 1

    def _step_scheduler(self, interval):
        timed = self.scheduler and not isinstance(self.scheduler, ReduceLROnPlateau)
        if timed and interval == self.interval:
            self.scheduler.step()

    def once(self, function, step_scheduler=False):
        result = function()
        if step_scheduler:
            self.scheduler.step(result)
        return result


class OwnSGD(torch.optim.SGD):
    """Runs in the workers, and its rule needs whole tensors."""

    @torch.no_grad()
    def step(self, closure=None):
        for group in self.param_groups:
            for parameter in group["params"]:
                if parameter.grad is not None:
                    parameter.grad /= 1 + parameter.grad.norm()
        return super().step(closure)


TIERS = {"servers": torch.optim.SGD, "workers": OwnSGD}


def samples(count, features=6):
    generator = torch.Generator().manual_seed(1)
    inputs = torch.randn(count, features, generator=generator)
    return TensorDataset(inputs, inputs[:, :2].sin() + inputs[:, 2:4])


def small_model(seed=0):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Linear(6, 16), nn.Tanh(), nn.Linear(16, 2))


def loss_of(model, piece):
    """Also takes as long as this worker's emulated device would."""
    pace(len(piece[0]))
    return nn.functional.mse_loss(model(piece[0]).float(), piece[1].float())


def pace(count):
    if WORKER is not None:
        time.sleep(count * SECONDS_A_SAMPLE[WORKER])


def read_ahead(pieces):
    """As a wrapper that copies the next piece to the device does."""
    pieces = iter(pieces)
    current = next(pieces, None)
    while current is not None:
        following = next(pieces, None)
        yield current
        current = following


def job_events(kind):
    """For a worker that must wait until its job has done something."""
    lines = Path(os.environ["SHOAL_RUN_DIR"], "events.jsonl").read_text().split("\n")[:-1]
    return [event for event in map(json.loads, lines) if event["type"] == kind]


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE / 2
    while not condition():
        assert time.monotonic() < deadline, "the job did not go on"
        time.sleep(0.05)


def assert_close(found, expected, **tolerances):
    torch.testing.assert_close(found, expected, **{"rtol": 1e-4, "atol": 1e-5} | tolerances)


class Team(Run):
    """A script on several workers."""

    def __init__(
        self, folder, script, *, workers=2, flags=(), prefix=(), env=None, run_dir="run", **settings
    ):
        arguments = (script.__module__, script.__name__, json.dumps(settings))
        # Unless a test says otherwise, a worker that raises must not get a second try.
        flags = flags if "--restarts" in flags else ("--restarts", "0", *flags)
        super().__init__(
            folder,
            Path(__file__),
            *arguments,
            workers=workers,
            flags=flags,
            prefix=prefix,
            env=env,
            run_dir=run_dir,
        )
        self.workers = workers

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def results(self):
        """What the script returned on each worker."""
        paths = [self.folder / f"result-{worker}.pt" for worker in range(self.workers)]
        assert all(path.exists() for path in paths), self.describe()
        return [torch.load(path, weights_only=True) for path in paths]

    def assert_steps_were_shared(self):
        """Without this, one worker might have done everything, and the test would show little."""
        shares = [commit["shares"] for commit in self.events("commit")]
        assert {share["worker"] for step in shares for share in step} == set(range(self.workers))
        assert any(len({share["end"] - share["begin"] for share in step}) > 1 for step in shares)


def together(folder, script, **options):
    with Team(folder, script, **options) as team:
        team.finish()
    team.assert_steps_were_shared()
    return team


if __name__ == "__main__":
    module, name, settings = sys.argv[1:]
    result = getattr(importlib.import_module(module), name)(shoal.Job, **json.loads(settings))
    torch.save(result, f"result-{WORKER}.pt")
