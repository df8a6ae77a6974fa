"""Trains a small CNN on Fashion-MNIST.

fashion_mnist_plain.py is plain PyTorch, and fashion_mnist.py is the same script as a Shoal job.
They differ in five lines.
"""

import argparse
import gzip
import sys
from pathlib import Path

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import shoal


def parse_arguments():
    parser = argparse.ArgumentParser(description="Trains a small CNN on Fashion-MNIST.")
    parser.add_argument("--data", type=Path, default="/usr/share/datasets/fashion-mnist")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--batch-size", type=int, default=256)
    parser.add_argument("--subset", type=int, metavar="N", help="use only the first N images")
    return parser.parse_args()


def read_bytes(path, header_size):
    if not path.is_file():
        sys.exit(
            f"{path} is missing. Run `sudo apt-get install dataset-fashion-mnist`, "
            "or pass --data with the folder of the four .gz files."
        )
    content = bytearray(gzip.decompress(path.read_bytes()))
    return torch.frombuffer(content, dtype=torch.uint8, offset=header_size)


def load(folder, split, subset):
    images = read_bytes(folder / f"{split}-images-idx3-ubyte.gz", 16).view(-1, 1, 28, 28)
    labels = read_bytes(folder / f"{split}-labels-idx1-ubyte.gz", 8)
    mean, deviation = 73.0, 90.0
    return TensorDataset((images[:subset] - mean) / deviation, labels[:subset].long())


def build_model():
    model = nn.Sequential(
        nn.Conv2d(1, 16, 3, padding=1),
        nn.MaxPool2d(2),
        nn.ReLU(),
        nn.Conv2d(16, 32, 3, padding=1),
        nn.MaxPool2d(2),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(32 * 7 * 7, 128),
        nn.ReLU(),
        nn.Linear(128, 10),
    )
    return model.to(memory_format=torch.channels_last)


@torch.no_grad()
def accuracy(model, dataset, device):
    model.eval()
    correct = 0
    for images, labels in DataLoader(dataset, batch_size=500):
        correct += (model(images.to(device)).argmax(1).cpu() == labels).sum().item()
    return correct / len(dataset)


def main():
    args = parse_arguments()
    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    loader = DataLoader(load(args.data, "train", args.subset), args.batch_size, shuffle=True)
    test_set = load(args.data, "t10k", args.subset)

    model = build_model().to(device)
    loss_fn = nn.CrossEntropyLoss()
    optimizer = torch.optim.AdamW(model.parameters())
    scheduler = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, max_lr=5e-3, total_steps=args.epochs * len(loader)
    )

    job = shoal.Job(model, optimizer, loader, scheduler=scheduler)
    for epoch in job.epochs(args.epochs):
        for images, labels in job.loader:
            optimizer.zero_grad()
            loss_fn(model(images.to(device)), labels.to(device)).backward()
            job.step()
        print(f"epoch {epoch + 1} of {args.epochs} done")

    print(f"test accuracy: {accuracy(model, test_set, device):.2%}")


if __name__ == "__main__":
    main()
