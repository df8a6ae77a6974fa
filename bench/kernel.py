"""Times Shoal's AdamW kernel and PyTorch's fused AdamW in turn, on one thread and 25M parameters.

`make bench` builds the C++ side, bench/kernels.cc, and runs this.
"""

import argparse
import json
import statistics
import subprocess
import time
from pathlib import Path

import torch

PROGRAM = Path(__file__).resolve().parent.parent / "build/bench/bench/kernels_bench"
ROUND_SECONDS = 0.3


def time_shoal(program: Path) -> float:
    flags = ["filter=^adamw$", "format=json", f"min_time={ROUND_SECONDS}"]
    output = subprocess.check_output([program, *(f"--benchmark_{flag}" for flag in flags)])
    return json.loads(output)["benchmarks"][0]["cpu_time"]


def fused_adamw() -> torch.optim.Optimizer:
    parameters = [torch.full((1000, 1000), 0.01, requires_grad=True) for _ in range(25)]
    for parameter in parameters:
        parameter.grad = torch.full_like(parameter, 0.01)
    optimizer = torch.optim.AdamW(parameters, fused=True)
    optimizer.step()  # allocates the moments
    return optimizer


def time_pytorch(optimizer: torch.optim.Optimizer) -> float:
    # Processor time, like the C++ side's, so that other programs disturb the ratio less.
    start = time.process_time()
    steps = 0
    while (seconds := time.process_time() - start) < ROUND_SECONDS:
        optimizer.step()
        steps += 1
    return 1000 * seconds / steps


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", type=Path, default=PROGRAM, help="the built bench/kernels.cc")
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()
    if not args.program.is_file():
        parser.error(f"{args.program} does not exist; `make bench` builds it")

    torch.set_num_threads(1)
    optimizer = fused_adamw()
    ratios = []
    for _ in range(args.rounds):
        ours, theirs = time_shoal(args.program), time_pytorch(optimizer)
        ratios.append(theirs / ours)
        print(f"Shoal {ours:5.1f} ms   PyTorch {theirs:5.1f} ms")
    print(f"AdamW kernel: {statistics.median(ratios):.2f} times PyTorch's speed (median)")


if __name__ == "__main__":
    main()
