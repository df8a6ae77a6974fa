"""One run of one side of a comparison. The harness and its workers share this, and no PyTorch."""

import json
from dataclasses import asdict, dataclass

# Files through which workers tell the harness when to measure memory, and wait until it has.
STEADY = "steady"
SAMPLED = "sampled"


@dataclass(frozen=True)
class Trial:
    # "shoal" (under `shoal run`), "shoal-direct" (under `python`), "ddp" or "plain"
    side: str
    workers: int = 1
    # "linear" (layers of 1000 by 1000) or "smooth" (a small tanh network)
    model: str = "linear"
    layers: int = 25
    global_batch: int = 1
    # The loader's batch size on Shoal's side. DDP always splits the global batch equally.
    largest_piece: int = 1
    # Emulated devices: for each worker, the seconds that it sleeps a sample.
    sleep: tuple[float, ...] = ()
    # None leaves PyTorch's, or the launcher's, choice.
    threads: int | None = 1
    transport: str = "auto"
    redundancy: int = 0
    encoding: str = "auto"
    warm_up_steps: int = 8
    timed_steps: int = 12
    # Reading a process's memory map slows it, so memory has steps of its own after the timed ones.
    memory_steps: int = 0
    keep_weights: bool = False

    @property
    def timed_until(self):
        return self.warm_up_steps + self.timed_steps

    @property
    def steps(self):
        # The last timed step ends when one more begins.
        return self.timed_until + 1 + self.memory_steps

    def to_json(self):
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text):
        return cls(**json.loads(text))
