"""The models, data and recipes of the comparison of synchronisation modes.

The CNN and the LSTM are small versions of the examples', so that two cores can be many workers.
"""

import functools
import math
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import nn

sys.path.append(str(Path(__file__).resolve().parent.parent / "examples"))
import fashion_mnist
import lstm_text

IMAGES = Path("/usr/share/datasets/fashion-mnist")
WINDOW = 24
WARM_UP_PART = 0.1


@functools.cache
def images():
    return [fashion_mnist.load(IMAGES, split, None).tensors for split in ("train", "t10k")]


@functools.cache
def text(window=WINDOW):
    training, held_out = lstm_text.split(lstm_text.read_text(None))
    short = [each.unfold(1, window + 1, window).flatten(0, 1) for each in (training, held_out)]
    return [(windows[:, :-1].long(), windows[:, 1:].long()) for windows in short]


def small_cnn():
    return nn.Sequential(
        nn.Conv2d(1, 8, 5, stride=2, padding=2),
        nn.ReLU(),
        nn.Conv2d(8, 16, 3, stride=2, padding=1),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(16 * 7 * 7, 48),
        nn.ReLU(),
        nn.Linear(48, 10),
    )


class SmallLstm(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(256, 16)
        self.lstm = nn.LSTM(16, 64, batch_first=True)
        self.head = nn.Linear(64, 256)

    def forward(self, windows):
        return self.head(self.lstm(self.embedding(windows))[0])


@dataclass(frozen=True)
class Task:
    build: Callable
    data: Callable  # inputs and labels to train on, and those to test on
    batch: int
    rates: dict  # the peak learning rate of each optimizer
    clip: float | None = None

    def model(self, seed):
        torch.manual_seed(seed)
        return self.build()

    def optimizer(self, name, model, steps):
        """With its schedule, which is a linear warm-up and then a cosine."""
        rate = self.rates[name]
        if name == "sgd":
            optimizer = torch.optim.SGD(model.parameters(), rate, momentum=0.9)
        else:
            optimizer = torch.optim.AdamW(model.parameters(), rate, fused=True)

        def factor(step):
            cosine = (1 + math.cos(math.pi * step / steps)) / 2
            return min((step + 1) / (WARM_UP_PART * steps), cosine)

        return optimizer, torch.optim.lr_scheduler.LambdaLR(optimizer, factor)

    def order(self, seed, steps):
        """The samples of a whole run, which are the same in every mode."""
        count = len(self.data()[0][0])
        generator = torch.Generator().manual_seed(seed)
        epochs = range(math.ceil(steps * self.batch / count) + 1)
        return torch.cat([torch.randperm(count, generator=generator) for _ in epochs])

    def loss(self, model, samples, device="cpu"):
        inputs, labels = (each[samples].to(device) for each in self.data()[0])
        return nn.functional.cross_entropy(model(inputs).flatten(0, -2), labels.flatten())

    @torch.no_grad()
    def accuracy(self, weights):
        """In percent: of the test images' classes, or of the held-out text's next bytes."""
        model = self.build()
        nn.utils.vector_to_parameters(weights, model.parameters())
        inputs, labels = self.data()[1]
        guesses = torch.cat([model(part).argmax(-1) for part in inputs.split(250)])
        return 100 * (guesses == labels).double().mean().item()

    @functools.cached_property
    def bytes(self):
        return 4 * sum(parameter.numel() for parameter in self.build().parameters())


# Each rate is the middle one of three that were tried with the plain script, and with no mode.
# "gentle" is AdamW at a quarter of its rate, which is kinder to stale gradients. The last two are
# the examples' own models, batches and rates.
TASKS = {
    "cnn": Task(small_cnn, images, 256, {"adamw": 1e-2, "sgd": 0.1, "gentle": 2.5e-3}),
    "lstm": Task(SmallLstm, text, 64, {"adamw": 2e-2, "sgd": 2.0}, clip=1.0),
    "example": Task(fashion_mnist.build_model, images, 256, {"adamw": 5e-3}),
    "example-lstm": Task(
        lstm_text.ByteModel, lambda: text(lstm_text.WINDOW), 32, {"adamw": 5e-3}, clip=1.0
    ),
}
