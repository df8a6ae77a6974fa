"""The engine. Records mirror src/engine/records.fbs and messages.fbs, which explain each field."""

import enum
from collections.abc import Callable, Sequence

import numpy as np
import torch
from numpy.typing import NDArray

class Error(Exception): ...

class Ask(enum.Enum):
    Nothing = ...
    Sync = ...
    Start = ...
    Share = ...
    EpochEnd = ...
    LoopEnd = ...
    State = ...
    Claim = ...
    Once = ...
    Leave = ...

class Reply(enum.Enum):
    Met = ...
    Share = ...
    Over = ...
    Refused = ...
    RunOnce = ...
    Found = ...
    Seed = ...
    Donate = ...
    Follow = ...

class Load(enum.Enum):
    Nothing = ...
    Changes = ...
    Everything = ...
    Replica = ...
    Own = ...

class Outcome(enum.Enum):
    Finished = ...
    Stopped = ...
    Failed = ...
    Lost = ...

class Rule(enum.Enum):
    Sgd = ...
    Adam = ...
    AdamW = ...
    Keep = ...

class Sync(enum.Enum):
    Exact = ...
    Community = ...
    Stale = ...
    Async = ...
    Block = ...

class BlockRule(enum.Enum):
    Cntk = ...
    Diloco = ...

class Compression(enum.Enum):
    Off = ...
    Bf16 = ...
    OneBit = ...

class Slot(enum.Enum):
    Weights = 0
    FirstMoment = 1
    SecondMoment = 2
    MaxSecondMoment = 3
    Average = 4

class TensorInfo:
    def __init__(self, name: str, keys: list[str], shape: list[int], dtype: str, /) -> None: ...

class Charter:
    parameters: list[TensorInfo]
    buffers: list[TensorInfo]
    traits: dict[str, str]
    replicated: bool
    deterministic: bool
    sync: Sync
    staleness: int
    compression: Compression
    block_steps: int
    block_rule: BlockRule
    piece_multiple: int
    clip_norm: float
    ema_decay: float
    scaler_interval: int
    scaler_growth: float
    scaler_backoff: float

class Group:
    rule: Rule
    lr: float
    weight_decay: float
    maximize: bool
    momentum: float
    dampening: float
    nesterov: bool
    beta1: float
    beta2: float
    eps: float
    amsgrad: bool

class ParameterMark:
    slots: int
    updates: int

class OnceResult:
    def __init__(self, key: str, round: int, json: str, /) -> None: ...

class Ledger:
    turn: int
    step: int  # as the script counts them
    epoch: int
    batch: int
    applied: list[tuple[int, int]]
    parameters: list[ParameterMark]
    buffers: dict[int, bytes]
    frozen: int
    loss_scale: float
    good_steps: int
    schedule: str
    state: dict[str, str]
    metrics: dict[str, float]
    claims: dict[str, int]
    once: dict[str, str]
    loops_ended: int
    stop_at: int

class Request:
    ask: Ask
    loop: int
    out_of_loop: bool
    completed: bool
    exiting: bool
    veteran: bool
    epoch: int
    step_limit: int
    prefetch: int
    largest_piece: int
    key: str
    round: int
    state: dict[str, str]
    once: list[OnceResult]
    schedule: str
    stop_at: int
    logged: dict[str, float]
    offered: list[int]
    def set_charter(self, charter: Charter, /) -> None: ...
    def set_first_ledger(self, ledger: Ledger, /) -> None: ...

class Sealed:
    weight: float
    unit: float
    seconds: float
    data_seconds: float
    transfer_seconds: float
    touched: list[int]
    touched_groups: list[int]
    groups: list[Group]
    values: dict[str, str]
    schedule: str
    buffers: dict[int, bytes]
    metrics: dict[str, float]
    checksum: int
    def add_teammate(
        self, worker: int, samples: int, seconds: float, data_seconds: float, /
    ) -> None: ...
    def set_batches(self, count: int, /) -> None:
        """Says that the gradient is the drift in a stint's first batches."""

class Stint:
    place: int
    cuts: list[int]
    block_end: int

class Contribution:
    """With Exchanged, as in src/engine/team.h."""

    ends_batch: bool
    def __init__(self, text: str, /) -> None: ...
    def set_step(
        self, weight: float, unit: float, touched: list[int], arrays: dict[int, Array], /
    ) -> None: ...
    def set_parcel(self, parcel: bytes, heirs: list[int], /) -> None: ...

class Exchanged:
    halted: bool
    seals: bool
    touched: list[int]
    norm: float
    texts: list[str]
    parcel: bytes

class Answer:
    reply: Reply
    load: Load
    yes: bool
    text: str
    epoch: int
    share: int
    in_lap: bool
    stint: Stint  # only with sync="block"
    pieces: list[tuple[int, int, int]]  # step, begin, end
    upcoming: list[tuple[int, int, int]]
    parameters: list[int]
    changed: list[int]  # parameters whose bound arrays were written
    leads: bool
    ledger: Ledger  # absent from Reply.Found
    replica: bytes
    def take_slot(self, parameter: int, slot: Slot, /) -> NDArray[np.float32]: ...

class Exit:
    outcome: Outcome
    reason: str

class Array:
    """Room for a gradient, where peers on this host can read it."""

    def numpy(self) -> NDArray[np.float32]: ...
    def mark(self) -> int: ...
    def fill(self, values: torch.Tensor, mark: bool, /) -> int: ...

class Rows:
    """A copy of a matrix, which the members of a coded layer may keep."""

    def __init__(self, values: torch.Tensor, /) -> None: ...
    def numpy(self) -> NDArray[np.float32]: ...

class Sgd:
    rate: float
    momentum: float
    dampening: float
    weight_decay: float
    nesterov: bool
    restart: bool
    def __init__(
        self,
        rate: float,
        momentum: float,
        dampening: float,
        weight_decay: float,
        nesterov: bool,
        restart: bool,
        /,
    ) -> None: ...

class SeatStatus:
    present: bool
    ready: bool
    can_go: bool
    owed: int
    weights: int
    reason: str
    sent: int
    received: int

class DriverStatus:
    seats: list[SeatStatus]

class Pending:
    def wait(self) -> NDArray[np.float32]:
        """The call's matrix, or None if it has none. Raises Error if the call failed."""

class LayerClient:
    """The driver of coded layers; src/layers/driver.h explains each call."""

    def __init__(
        self,
        speeds_and_memory: Sequence[tuple[float, int]],
        codes: int,
        heterogeneous: bool,
        timeout: float,
        reencode_every: int,
        token: str,
        /,
    ) -> None: ...
    def close(self) -> None: ...
    def connect(self, seat: int, member: int, address: str, /) -> None: ...
    def wait_for_vacancy(self, seconds: float, /) -> tuple[int, int, str] | None:
        """The seat, the member that had it, and why it is gone."""
    def status(self) -> DriverStatus: ...
    def create(self, weights: Rows, /) -> tuple[int, Pending]: ...
    def store(self, layer: int, momentum: bool, whole: Rows, /) -> Pending: ...
    def fetch(self, layer: int, momentum: bool, /) -> Pending: ...
    def forward(self, layer: int, input: Rows, keep: bool, /) -> Pending: ...
    def backward(self, layer: int, outputs: Rows, /) -> Pending: ...
    def update(
        self, layer: int, terms: Sequence[tuple[Rows, Rows, float]], dense: Rows | None, sgd: Sgd, /
    ) -> Pending: ...
    def drop(self, layer: int, /) -> Pending: ...

class LayerServer:
    address: str
    def __init__(self, listen: str, token: str, make_tiles: Callable[[], object], /) -> None: ...
    def run(self) -> None: ...

def generate_token() -> str: ...
def parse_bytes(text: str, /) -> int: ...
def resolve(address: str, /) -> str:
    """From "HOST:PORT" to "IP:PORT"."""

def part_at_exit(pipe: int, launcher: int, /) -> None:
    """As this process exits, writes its status to the pipe, and waits for that child."""

def damp_spike(norm: float, part_of_batch: float, usual_norm: float, /) -> tuple[float, float]:
    """The factor of a step's gradient, and the usual norm after it; see src/sync/spikes.h."""

def change_mark(values: torch.Tensor, /) -> int:
    """Tells whether contiguous float32 values on the CPU changed between two moments."""

def fingerprint(values: torch.Tensor, /) -> int:
    """A checksum of a contiguous tensor on the CPU, equal on every host."""

class Format(enum.Enum):
    F32 = ...
    Bf16 = ...
    F16 = ...

class Pipeline:
    """As in src/device. A stream is its handle, and device memory its address."""

    allowance: int
    keeps_gradients: bool
    state_bytes: int
    gradient_bytes_sent: int
    weight_bytes_uploaded: int
    @staticmethod
    def cuda(ordinal: int, /) -> Pipeline: ...
    @staticmethod
    def fake(seed: int, capacity: int, /) -> Pipeline: ...
    def wait_for(self, stream: int, /) -> None: ...
    def begin_share(self, stream: int, keep: bool, /) -> None: ...
    def put(self, stream: int, array: Array, twin: int, send: bool, /) -> None: ...
    def is_home(self, array: Array, /) -> bool: ...
    def seal(self, stream: int, /) -> None: ...
    def bind(self, parameter: int, weights: int, format: Format, size: int, /) -> None: ...
    def set_ranks(self, ranks: list[int], /) -> None: ...
    def hand_over(self, stream: int, /) -> list[int]: ...
    def await_one(self, stream: int, parameter: int, /) -> None: ...
    def await_all(self, stream: int, /) -> None: ...
    def break_down(self) -> None:
        """Only for a fake."""

    def queue_adamw(self, stream: int, arrays: int, size: int, /) -> None:
        """For the benchmark. The gradient, the weights and the two moments follow each other."""

class Engine:
    """A member of a job, on threads of its own. Only wait() and close() block."""

    running_share: int  # 0 once the share that was granted no longer counts
    uses_sockets: bool
    footprint: int  # bytes of tensor memory taken from the system
    def __init__(
        self,
        variables: dict[str, bytes],
        worker: int,
        threads: int,
        leave_signals: list[int],
        pipeline: Pipeline | None,
        /,
    ) -> None: ...
    def ask(self, request: Request, /) -> None: ...
    def wait(self, seconds: float, /) -> Answer | Exchanged | Exit | None: ...
    def enter(self, epoch: int, runs: Sequence[tuple[int, int]], order: int, /) -> None: ...
    def bind(self, parameter: int, values: torch.Tensor, /) -> None: ...
    def offer(self, parameter: int, slot: Slot, values: torch.Tensor, /) -> None: ...
    def donate(self, replica: bytes, /) -> None: ...
    def allocate(self, elements: int, for_device: bool, /) -> Array: ...
    def push(self, share: int, parameter: int, array: Array, /) -> None: ...
    def seal(self, share: int, sealed: Sealed, arrays: list[tuple[Array, bool]], /) -> None:
        """Takes an array for each of `sealed.touched`, and whether it was pushed as it is."""

    def exchange(self, stint: int, contribution: Contribution, /) -> None: ...
    def observe_piece(self, samples: int, seconds: float, /) -> None: ...
    def set_in_piece(self, in_piece: bool, /) -> None: ...
    def notify(self, text: str, warning: bool, /) -> None: ...
    def leave(self) -> None: ...
    def close(self) -> None: ...
