"""Trains an LSTM to predict the next byte of text, by steps, and saves the best model on the way.

    shoal run -n 2 lstm_text.py

Each sample is a window of its own that starts from a zero state. State carried from one batch to
the next would tie a sample to a worker.
"""

import argparse
import math
import os
import sys
from pathlib import Path

import torch
from torch import nn

import shoal

FORTUNES = Path("/usr/share/games/fortunes")
WINDOW = 64
HELD_OUT_WINDOWS = 512


def parse_arguments():
    parser = argparse.ArgumentParser(description="Trains an LSTM to predict the next byte of text.")
    parser.add_argument("--text", type=Path, metavar="FILE", help="default: Debian's fortunes")
    parser.add_argument("--steps", type=int, default=600)
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--evaluate-every", type=int, default=100, metavar="STEPS")
    parser.add_argument("--out", type=Path, default="lstm_text.pt", metavar="FILE")
    return parser.parse_args()


def read_text(path):
    # Each collection of fortunes has an index of the same name beside it.
    files = [path] if path else sorted(index.with_suffix("") for index in FORTUNES.glob("*.dat"))
    if not files:
        sys.exit("No text found. Run `sudo apt-get install fortunes`, or pass --text FILE.")
    try:
        text = b"".join(file.read_bytes() for file in files)
    except OSError as error:
        sys.exit(f"Cannot read {error.filename}: {error.strerror}.")
    if len(text) <= 10 * WINDOW:
        sys.exit(f"The text has {len(text)} bytes, and needs more than {10 * WINDOW}.")
    return torch.frombuffer(bytearray(text), dtype=torch.uint8)


def split(text):
    """Returns windows to train on, and others from all over the text to evaluate on."""
    windows = text.unfold(0, WINDOW + 1, WINDOW)
    held_out = torch.arange(len(windows)) % max(10, len(windows) // HELD_OUT_WINDOWS) == 0
    return windows[~held_out], windows[held_out]


class ByteModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(256, 64)
        self.lstm = nn.LSTM(64, 256, batch_first=True)
        self.head = nn.Linear(256, 256)

    def forward(self, text):
        return self.head(self.lstm(self.embedding(text))[0])


def loss_on(model, windows):
    # All windows are equally long, so this mean over bytes is also a mean over samples.
    windows = windows.to(model.head.weight.device).long()
    logits = model(windows[:, :-1])
    return nn.functional.cross_entropy(logits.flatten(0, 1), windows[:, 1:].flatten())


@torch.no_grad()
def evaluate(model, windows):
    return sum(loss_on(model, part).item() * len(part) for part in windows.split(128)) / len(
        windows
    )


def save(model, path):
    # A worker may die at any moment, and must not leave half a file in place of a whole one.
    unfinished = path.with_name(f"{path.name}.{os.getpid()}.tmp")
    torch.save(model.state_dict(), unfinished)
    unfinished.replace(path)


def main():
    args = parse_arguments()
    torch.manual_seed(0)
    training, held_out = split(read_text(args.text))
    batches = shoal.Batches(
        lambda indices: training[indices], args.batch_size, length=len(training), shuffle=True
    )

    model = ByteModel().to("cuda" if torch.cuda.is_available() else "cpu")
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-3)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, args.steps)
    job = shoal.Job(model, optimizer, batches, scheduler=scheduler, clip_grad_norm=1.0)

    for windows in job.steps(args.steps):
        optimizer.zero_grad()
        loss = loss_on(model, windows)
        loss.backward()
        job.log(loss=loss.item())
        job.step()

        # One worker evaluates, and the others take over its share meanwhile.
        if job.every(steps=args.evaluate_every):
            held_out_loss = evaluate(model, held_out)
            job.log(held_out_loss=held_out_loss)
            if held_out_loss < job.state.get("best_loss", math.inf):
                save(model, args.out)
                job.state["best_loss"] = held_out_loss

    if job.is_leader:
        final_loss = evaluate(model, held_out)
        best_loss = job.state.get("best_loss", math.inf)
        if final_loss < best_loss:
            save(model, args.out)
        print(f"held-out loss: {final_loss:.3f} ({final_loss / math.log(2):.2f} bits a byte)")
        print(f"the best model, at {min(final_loss, best_loss):.3f}, is in {args.out}")


if __name__ == "__main__":
    main()
