"""The script of the stored runs: `train.py servers|workers`, by where its optimizer runs.

It draws nothing from PyTorch's generators, whose numbers may differ by version and by CPU.
"""

import random
import sys

import torch
from torch import nn, optim
from torch.utils.data import DataLoader, TensorDataset

import shoal

SAMPLES = 24


class Shuffled:
    def __len__(self):
        return SAMPLES

    def __iter__(self):
        return iter(sorted(range(SAMPLES), key=lambda _: random.random()))


def waves(*shape):
    return torch.arange(torch.Size(shape).numel()).square().double().sin().float().view(shape)


def train(tier, resume=None, after_step=lambda job: None):
    model = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1))
    model.load_state_dict({key: waves(*value.shape) for key, value in model.state_dict().items()})
    if tier == "servers":
        optimizer = optim.AdamW(model.parameters(), lr=0.05)
        scheduler = optim.lr_scheduler.StepLR(optimizer, 4, gamma=0.5)
    else:
        optimizer = optim.RMSprop(model.parameters(), lr=0.01, momentum=0.5)
        scheduler = None
    inputs = waves(SAMPLES, 3)
    loader = DataLoader(TensorDataset(inputs, inputs.prod(1, True)), 4, sampler=Shuffled())
    job = shoal.Job(model, optimizer, loader, scheduler=scheduler, resume=resume, seed=7)
    for _ in job.epochs(3):
        for x, y in job.loader:
            loss = nn.functional.mse_loss(model(x), y)
            loss.backward()
            job.log(loss=loss)
            job.step()
            after_step(job)
    return model


if __name__ == "__main__":
    train(sys.argv[1])
