"""The script of the cluster benchmarks: `cluster_worker.py FOLDER WORKERS SLEEP [RANK]`.

It trains the 25M model, one sample for each worker, until it is ended: with DDP if it is given a
rank. It notes in FOLDER/notes-PID.jsonl when it is ready and when it begins each piece. It sleeps
SLEEP seconds a sample, and waits in a step for as long as there is a file FOLDER/hold-STEP.
"""

import itertools
import json
import os
import socket
import sys
import time
from pathlib import Path

import torch
from torch import nn
from worker import linear_model


class Worker:
    def __init__(self, folder, workers, sleep):
        self.folder = folder
        self.workers = workers
        self.sleep = sleep
        torch.set_num_threads(1)
        torch.manual_seed(0)
        self.model = linear_model(layers=25)
        self.data = torch.randn(256, self.model[0].in_features)
        self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=1e-6, fused=True)

    def note(self, step):
        line = json.dumps({"host": socket.gethostname(), "step": step, "time": time.time()})
        with (self.folder / f"notes-{os.getpid()}.jsonl").open("a") as notes:
            print(line, file=notes)

    def compute(self, model, step, samples):
        self.note(step)
        while (self.folder / f"hold-{step}").exists():
            time.sleep(0.02)
        time.sleep(self.sleep * len(samples))
        inputs = self.data[torch.as_tensor(samples) % len(self.data)]
        self.optimizer.zero_grad()
        nn.functional.mse_loss(model(inputs), inputs.roll(1, 1).sin()).backward()

    def train_ddp(self, rank):
        store = (self.folder / "rendezvous").as_uri()
        torch.distributed.init_process_group("gloo", store, world_size=self.workers, rank=rank)
        model = nn.parallel.DistributedDataParallel(self.model, gradient_as_bucket_view=True)
        for step in itertools.count():
            self.compute(model, step, [step * self.workers + rank])
            self.optimizer.step()

    def train_shoal(self):
        import shoal

        # In larger pieces one worker would be as fast as four, and would get the whole batch.
        loader = shoal.Batches(list, 1)
        job = shoal.Job(self.model, self.optimizer, loader, global_batch=self.workers)
        self.note(None)
        for samples in job.steps(10**9):
            self.compute(self.model, job.global_step, samples)
            job.step()


if __name__ == "__main__":
    folder, workers, sleep, *rank = sys.argv[1:]
    worker = Worker(Path(folder), int(workers), float(sleep))
    worker.train_ddp(int(rank[0])) if rank else worker.train_shoal()
