"""Runs a training script on an emulated device, whose speed depends on the worker's index.

    shoal run -n 4 unequal.py SCRIPT [ARGS]

The training is real. After each forward pass of the model the worker also sleeps, in proportion to
the samples in it: workers 0 to 3 for 1, 1, 2 and 4 times as long.
"""

import os
import runpy
import sys
import time
from pathlib import Path

import torch
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook

SLOWNESS = (1, 1, 2, 4)
SECONDS_A_SAMPLE = 0.0005


def slow_down(seconds_a_sample):
    # The hooks fire for every layer, and only the outermost call is the model's.
    depth = 0

    def enter(_module, _inputs):
        nonlocal depth
        depth += 1

    def leave(module, inputs, _output):
        nonlocal depth
        depth -= 1
        is_model = depth == 0 and next(module.parameters(), None) is not None
        if is_model and torch.is_grad_enabled() and inputs:
            time.sleep(seconds_a_sample * len(inputs[0]))

    register_module_forward_pre_hook(enter)
    register_module_forward_hook(leave, always_call=True)


def main():
    if len(sys.argv) < 2 or not Path(sys.argv[1]).is_file():
        sys.exit(__doc__)
    index = int(os.environ.get("SHOAL_WORKER_INDEX", "0"))
    slow_down(SECONDS_A_SAMPLE * SLOWNESS[index % len(SLOWNESS)])
    del sys.argv[0]
    sys.path[0] = str(Path(sys.argv[0]).resolve().parent)
    runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    main()
