"""The training script of the recovery benchmarks: `recovery_worker.py SIDE [ARGS]`.

Every side trains until it is ended. Shoal's commits are in its event log; the peers' workers write
theirs to `steps-PID.jsonl`.
"""

import itertools
import json
import os
import subprocess
import sys
import time
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from worker import linear_model, smooth_model

WORKERS = 4
CHECKPOINT_EVERY = 10


def make_parts(emulated=False):
    torch.manual_seed(0)
    model = smooth_model() if emulated else linear_model(layers=4)
    data = torch.randn(256, model[0].in_features)

    def backward(module, samples):
        inputs = data[torch.as_tensor(samples) % len(data)]
        nn.functional.mse_loss(module(inputs), inputs.roll(1, 1).sin()).backward()

    return model, torch.optim.AdamW(model.parameters(), lr=1e-6, fused=True), backward


def record(step, committed=True):
    with Path(f"steps-{os.getpid()}.jsonl").open("a") as steps:
        print(json.dumps({"step": step, "committed": committed, "time": time.time()}), file=steps)


def train_shoal(global_batch, seconds_a_sample="0"):
    import shoal

    model, optimizer, backward = make_parts(emulated=float(seconds_a_sample) > 0)
    job = shoal.Job(model, optimizer, shoal.Batches(list, int(global_batch)))
    for samples in job.steps(10**9):
        optimizer.zero_grad()
        time.sleep(len(samples) * float(seconds_a_sample))
        backward(model, samples)
        job.step()


def train_torchrun():
    import torch.distributed.checkpoint as checkpoint
    from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict

    dist.init_process_group("gloo")
    saving_group = dist.new_group()  # the saving thread's collectives must not mix with DDP's
    model, optimizer, backward = make_parts()
    ddp = nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)

    def state():
        return dict(zip(("model", "optimizer"), get_state_dict(ddp, optimizer), strict=True))

    done = max((int(path.parent.name) for path in Path().glob("saved/*/.metadata")), default=0)
    if done:
        checkpoint.load(saved := state(), checkpoint_id=f"saved/{done}")
        set_state_dict(
            ddp, optimizer, model_state_dict=saved["model"], optim_state_dict=saved["optimizer"]
        )
    saving = None
    for step in itertools.count(done + 1):
        optimizer.zero_grad()
        backward(ddp, [step * WORKERS + dist.get_rank()])
        optimizer.step()
        record(step)
        if step % CHECKPOINT_EVERY == 0:
            if saving:
                saving.result()
            saving = checkpoint.async_save(
                state(), checkpoint_id=f"saved/{step}", process_group=saving_group
            )


def launch_torchft():
    from torchft.coordination import LighthouseServer

    # A tenth of its default patience, which favours it: it notices a death sooner.
    lighthouse = LighthouseServer(
        bind="[::]:0", min_replicas=WORKERS - 1, join_timeout_ms=100, heartbeat_timeout_ms=500
    )
    command = [sys.executable, __file__, "torchft-replica", lighthouse.address()]
    replicas = [subprocess.Popen([*command, str(index)]) for index in range(WORKERS)]
    while True:
        for index, replica in enumerate(replicas):
            if (status := replica.poll()) is not None:
                if status >= 0:
                    sys.exit(f"replica {index} exited with status {status}")
                replicas[index] = subprocess.Popen(replica.args)
        time.sleep(0.1)


def train_torchft(lighthouse, index):
    import torchft

    model, optimizer, backward = make_parts()

    def load(state):
        model.load_state_dict(state["model"])
        optimizer.load_state_dict(state["optimizer"])

    store = dist.TCPStore("localhost", 0, is_master=True, wait_for_workers=False)
    manager = torchft.Manager(
        # Its gap can include this wait, for which its default is a minute.
        pg=torchft.ProcessGroupGloo(timeout=timedelta(seconds=5)),
        load_state_dict=load,
        state_dict=lambda: {"model": model.state_dict(), "optimizer": optimizer.state_dict()},
        min_replica_size=WORKERS - 1,
        rank=0,
        world_size=1,
        store_addr="localhost",
        store_port=store.port,
        lighthouse_addr=lighthouse,
        replica_id=index,
    )
    # The DDP wrapper of torchft 0.2.0 fails an assertion when a peer dies, which would cost it a
    # restart of every replica. So the gradients share one bucket, which its manager reduces.
    sizes = [parameter.numel() for parameter in model.parameters()]
    bucket = torch.zeros(sum(sizes))
    for parameter, gradient in zip(model.parameters(), bucket.split(sizes), strict=True):
        parameter.grad = gradient.view_as(parameter)
    for sample in itertools.count(int(index), WORKERS):
        manager.start_quorum()
        bucket.zero_()
        backward(model, [sample])
        manager.allreduce(bucket).wait()
        if committed := manager.should_commit():
            optimizer.step()
        record(manager.current_step(), committed)


SIDES = {
    "shoal": train_shoal,
    "torchrun": train_torchrun,
    "torchft": launch_torchft,
    "torchft-replica": train_torchft,
}

if __name__ == "__main__":
    SIDES[sys.argv[1]](*sys.argv[2:])
