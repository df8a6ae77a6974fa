"""One emulated worker of the comparison of synchronisation modes.

It computes a real gradient, and hands it to DDP or Shoal when the emulated device would have been
done. So real compute costs no time while it is the shorter, and no transfer overlaps backward.
"""

import json
import random
import time

import torch
from sync_models import TASKS
from sync_setups import BATCH_S, DDP_ROWS, ROWS, STALL, STALL_CHANCE, VARIANTS
from torch import nn

import shoal

# The parts of a run at which the first worker keeps the weights, to be scored afterwards.
MARKS = (0.1, 0.25, 0.4, 0.5, 0.6, 0.675, 0.75, 0.825, 0.9)


class Worker:
    def __init__(self, trial, rank, folder, device):
        self.trial, self.rank, self.folder, self.device = trial, rank, folder, device
        self.task = TASKS[trial.model]
        self.model = self.task.model(trial.seed).to(device)
        self.parameters = list(self.model.parameters())
        self.optimizer, self.scheduler = self.task.optimizer(
            trial.optimizer, self.model, trial.steps
        )
        self.order = self.task.order(trial.seed, trial.steps)
        machine, slowness = trial.workers[rank]
        self.sample_s = slowness * BATCH_S / self.task.batch
        self.stall_chance = STALL_CHANCE * trial.machines[machine].erratic
        self.random = random.Random(f"{trial.seed} {rank}")
        self.marks = [round(part * trial.steps) for part in MARKS if rank == 0]
        self.kept = []
        self.report = {"starts": [], "busy_s": 0, "overrun_s": 0}

    def keep_weights(self, step):
        weights = torch.cat([each.detach().reshape(-1) for each in self.parameters]).cpu()
        self.kept.append((step, time.time(), weights))

    def compute(self, model, step, positions):
        began = time.time()
        if self.marks and step >= self.marks[0]:
            self.marks = [mark for mark in self.marks if mark > step]
            self.keep_weights(step)
        seconds = self.sample_s * len(positions)
        if self.random.random() < self.stall_chance:
            seconds *= STALL
        self.optimizer.zero_grad()
        loss = self.task.loss(model, self.order[positions], self.device)
        gradients = torch.autograd.grad(loss, self.parameters)
        left = began + seconds - time.time()
        time.sleep(max(left, 0))
        torch.autograd.backward(self.parameters, gradients)
        self.report["starts"].append(began)
        self.report["busy_s"] += seconds
        self.report["overrun_s"] += max(-left, 0)

    def train_ddp(self):
        count = len(self.trial.workers)
        store = (self.folder / "rendezvous").as_uri()
        torch.distributed.init_process_group("gloo", store, world_size=count, rank=self.rank)
        model = nn.parallel.DistributedDataParallel(self.model, gradient_as_bucket_view=True)
        share = self.task.batch // count
        torch.distributed.barrier()
        for step in range(self.trial.steps):
            first = step * self.task.batch + self.rank * share
            self.compute(model, step, list(range(first, first + share)))
            if self.task.clip:
                nn.utils.clip_grad_norm_(self.parameters, self.task.clip)
            self.optimizer.step()
            self.scheduler.step()
        self.finish()
        torch.distributed.barrier()

    def train_shoal(self):
        job = shoal.Job(
            self.model,
            self.optimizer,
            shoal.Batches(list, self.task.batch),
            scheduler=self.scheduler,
            clip_grad_norm=self.task.clip,
            **(ROWS | VARIANTS)[self.trial.row].keywords,
        )
        for positions in job.steps(self.trial.steps):
            self.compute(self.model, job.global_step, positions)
            job.step()
        self.finish()

    def finish(self):
        if self.rank == 0:
            self.keep_weights(self.trial.steps)
            torch.save(self.kept, self.folder / "weights.pt")
        (self.folder / f"report-{self.rank}.json").write_text(json.dumps(self.report))

    def train(self):
        self.train_ddp() if self.trial.row in DDP_ROWS else self.train_shoal()
