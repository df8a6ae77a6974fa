"""The examples run, and are what the documentation says they are."""

import difflib
import re
from pathlib import Path

import pytest
import torch

EXAMPLES = Path(__file__).parents[2] / "examples"
IMAGES = Path("/usr/share/datasets/fashion-mnist")


def test_the_job_differs_from_the_plain_script_by_five_lines():
    plain, job = (
        [line for line in (EXAMPLES / name).read_text().splitlines() if line]
        for name in ("fashion_mnist_plain.py", "fashion_mnist.py")
    )
    changes = list(difflib.ndiff(plain, job))
    assert sum(line.startswith("+ ") for line in changes) == 5
    assert sum(line.startswith("- ") for line in changes) == 4


@pytest.mark.skipif(not IMAGES.is_dir(), reason="dataset-fashion-mnist is not installed")
def test_fashion_mnist_learns_on_unequal_workers(launch):
    arguments = ("--subset", 2000, "--epochs", 2, "--batch-size", 100)
    run = launch(EXAMPLES / "unequal.py", EXAMPLES / "fashion_mnist.py", *arguments).finish()
    (accuracy,) = re.findall(r"test accuracy: ([\d.]+)%", run.output)
    assert float(accuracy) > 60
    assert len(run.events("commit")) == 40


def test_the_lstm_learns_evaluates_and_saves(launch, tmp_path):
    text = Path(difflib.__file__)
    arguments = ("--text", text, "--steps", 20, "--batch-size", 8, "--evaluate-every", 8)
    run = launch(EXAMPLES / "lstm_text.py", *arguments).finish()
    (loss,) = re.findall(r"held-out loss: ([\d.]+)", run.output)
    assert float(loss) < 4  # An untrained model's is 5.5.
    assert len(run.events("metrics")) == 2
    assert "head.weight" in torch.load(tmp_path / "lstm_text.pt", weights_only=True)
