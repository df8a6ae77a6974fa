"""The script of the kill campaign: `kill_campaign_worker.py PIECES SECONDS_A_PIECE [STEPS]`.

Importing PyTorch takes seconds, so this process does it once and then only supervises: it forks a
real worker, which makes its own model and Job, and another whenever that one is killed. Without
STEPS the job trains until there is a file named `stop`.
"""

import os
import signal
import sys
import time
from pathlib import Path

import torch
from torch import nn

import shoal

PIECE, WIDTH = 4, 64


def make_parts():
    torch.manual_seed(0)
    model = nn.Sequential(
        *(nn.Linear(16, WIDTH), nn.BatchNorm1d(WIDTH), nn.Tanh(), nn.Dropout(0.1)),
        *(nn.Linear(WIDTH, WIDTH), nn.Tanh(), nn.Linear(WIDTH, 16)),
    )
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    return model, optimizer, torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9999)


def work(pieces, seconds_a_piece, steps):
    model, optimizer, scheduler = make_parts()
    data = torch.randn(1009, 16)
    batches = shoal.Batches(lambda indices: data[torch.as_tensor(indices) % len(data)], PIECE)
    job = shoal.Job(
        model,
        optimizer,
        batches,
        scheduler=scheduler,
        global_batch=pieces * PIECE,
        deterministic=True,
    )
    # What this worker was doing when it died. One write is atomic, and outlives the process.
    journal = os.open(f"journal-{os.getpid()}", os.O_WRONLY | os.O_CREAT)
    for inputs in job.steps(steps):
        os.pwrite(journal, f"{job.global_step:12} computing".encode(), 0)
        optimizer.zero_grad()
        loss = nn.functional.mse_loss(model(inputs), inputs.roll(1, 1).sin())
        time.sleep(seconds_a_piece)
        loss.backward()
        if Path("stop").exists():
            job.stop()
        os.pwrite(journal, f"{job.global_step:12} handed-in".encode(), 0)
        job.step()
    if job.is_leader:
        torch.save(job.state_dict(), "final.pt")


def main():
    pieces, seconds_a_piece, *steps = sys.argv[1:]
    # The first optimizer and the first backward pass import much of PyTorch.
    model, _, _ = make_parts()
    model(torch.randn(PIECE, 16)).sum().backward()
    while worker := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(worker, 0)[1])
        if status != -signal.SIGKILL:
            sys.exit(status)
    work(int(pieces), float(seconds_a_piece), int(steps[0]) if steps else 10**9)


if __name__ == "__main__":
    main()
