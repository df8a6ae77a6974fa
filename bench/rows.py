"""The comparisons. Each row is a function that measures one round and yields its figures."""

import math
from dataclasses import dataclass, replace

from trial import Trial

SLOWNESS = (1, 1, 2, 4)
DDP_STEP_S = 0.5


@dataclass(frozen=True)
class Figure:
    name: str
    value: float
    detail: str
    at_least: float | None = None
    at_most: float | None = None


def milliseconds(result):
    return f"{result.step_s * 1e3:.0f} ms"


def mebibytes(result):
    return f"{result.memory_bytes / 2**20:.0f} MiB"


def samples(result):
    return "samples by worker " + "/".join(map(str, result.samples))


def speed_over_ddp(name, ours, ddp, target):
    detail = f"{milliseconds(ours)} against {milliseconds(ddp)}; {samples(ours)}"
    return Figure(f"{name}: speed over DDP's", ddp.step_s / ours.step_s, detail, at_least=target)


def unequal_trial(side, slowest_equal_share_s, **settings):
    batch = 128
    unit = slowest_equal_share_s / (batch / len(SLOWNESS)) / max(SLOWNESS)
    return Trial(
        side,
        workers=len(SLOWNESS),
        model="smooth",
        global_batch=batch,
        largest_piece=batch,
        sleep=tuple(unit * slowness for slowness in SLOWNESS),
        **settings,
    )


def equal_trial(side, workers=4, **settings):
    return Trial(side, workers, global_batch=workers, memory_steps=3, **settings)


def unequal(measure, redundancy):
    # DDP has no shares to learn, and its steps are all alike, so it needs fewer.
    ddp = measure(unequal_trial("ddp", DDP_STEP_S, warm_up_steps=2, timed_steps=6))
    ours = measure(unequal_trial("shoal", DDP_STEP_S, warm_up_steps=12, redundancy=redundancy))
    yield speed_over_ddp("4 unequal workers (emulated)", ours, ddp, 2.4)


def one_host(measure, redundancy):
    ddp = measure(equal_trial("ddp"))
    ours = measure(equal_trial("shoal", redundancy=redundancy))
    yield speed_over_ddp("25M, 4 workers", ours, ddp, {0: 2.0, 1: 1.7}.get(redundancy))


def tcp(measure, redundancy):
    ddp = measure(equal_trial("ddp"))
    ours = measure(equal_trial("shoal", transport="tcp", redundancy=redundancy))
    yield speed_over_ddp("25M, 4 workers, TCP", ours, ddp, {0: 1.2}.get(redundancy))


def one_worker(measure, _redundancy):
    for threads, words in [(1, "1 thread"), (None, "default threads")]:
        trial = Trial("plain", threads=threads, timed_steps=20)
        plain = measure(trial)
        for side, command in [("shoal-direct", "python"), ("shoal", "shoal run")]:
            ours = measure(replace(trial, side=side))
            yield Figure(
                f"25M, 1 worker, {command}, {words}: time over plain",
                ours.step_s / plain.step_s,
                f"{milliseconds(ours)} against {milliseconds(plain)}",
                at_most=1.1,
            )


def memory(measure, redundancy):
    ddp = measure(equal_trial("ddp"))
    ours = measure(equal_trial("shoal", redundancy=redundancy))
    yield Figure(
        "25M, 4 workers: memory over DDP's",
        ours.memory_bytes / ddp.memory_bytes,
        f"{mebibytes(ours)} against {mebibytes(ddp)}",
        at_most={0: 1.0}.get(redundancy),
    )


def scale(measure, redundancy):
    trial = equal_trial("shoal", workers=2, redundancy=min(redundancy, 1))
    small = measure(trial)
    large = measure(replace(trial, layers=250, warm_up_steps=3, timed_steps=4))
    yield Figure(
        "250M over 25M, 2 workers: time a parameter",
        large.step_s / small.step_s / 10,
        f"{milliseconds(large)} against {milliseconds(small)}; {samples(large)}",
        at_most=1.2,
    )
    # Python and PyTorch weigh as much as the small model does, which would flatter the large one.
    bare = measure(replace(trial, model="smooth"))
    yield Figure(
        "250M over 25M, 2 workers: memory a parameter",
        (large.memory_bytes - bare.memory_bytes) / (small.memory_bytes - bare.memory_bytes) / 10,
        f"{mebibytes(large)} against {mebibytes(small)}, each less a tiny job's {mebibytes(bare)}",
        at_most=1.2,
    )


def distance(measure, redundancy):
    trial = unequal_trial(
        "shoal", 0.05, warm_up_steps=0, timed_steps=49, keep_weights=True, redundancy=redundancy
    )
    plain = measure(replace(trial, side="plain", workers=1, sleep=()))
    ours = measure(trial)
    trained = math.dist(plain.last_weights, plain.first_weights)
    yield Figure(
        f"distance from plain after {trial.steps} steps, over that trained",
        math.dist(ours.last_weights, plain.last_weights) / trained,
        samples(ours),
        at_most=1e-4,
    )


ROWS = {
    row.__name__.replace("_", "-"): row
    for row in (unequal, one_host, tcp, memory, one_worker, scale, distance)
}
