"""What the comparison of synchronisation modes compares: its clusters, rows and trials."""

from dataclasses import dataclass, field, replace

# How long a worker of time 1 takes for a whole batch.
BATCH_S = 0.4
STEPS = 400
# On all clusters but "far", and in the measurements of scaling and of pushes.
SHORT_STEPS, SCALING_STEPS, PUSH_STEPS = 200, 80, 60
# On the slow link, the model's round trip takes as long as a worker of time 4 does for an eighth
# of the batch.
ROUND_TRIP_S = 4 * BATCH_S / 8
FAST_OVER_SLOW = 15
# An erratic worker takes STALL times as long for this part of its pieces.
STALL_CHANCE, STALL = 0.2, 4


@dataclass(frozen=True)
class Machine:
    """A host: its workers' times for a sample, and its link."""

    times: tuple[float, ...]
    slow_link: bool = False
    erratic: bool = False
    site: str = ""

    @property
    def is_slow(self):
        return self.slow_link or self.erratic or max(self.times) > 1


FAST = Machine((1, 1, 1, 1))
CLUSTERS = {
    "far": (Machine((1, 1)), Machine((1, 1)), Machine((2, 2, 4, 4), slow_link=True)),
    "equal": (FAST, FAST),
    "mixed": (FAST, Machine((2, 2, 4, 4))),
    "erratic": (FAST, replace(FAST, erratic=True)),
    "two-site": (replace(FAST, site="cloud"), Machine((2, 2, 2, 2), slow_link=True, site="edge")),
}
# The far cluster, with other numbers of workers.
SCALED = {
    "far-4": (Machine((1,)), Machine((1,)), Machine((2, 4), slow_link=True)),
    "far-8": CLUSTERS["far"],
    "far-16": (FAST, FAST, Machine((2, 2, 4, 4) * 2, slow_link=True)),
}
# The second host holds nothing, being another site, so what it sends is its pushes.
PUSHER = (Machine((1,), site="cloud"), Machine((1,), site="edge"))


@dataclass(frozen=True)
class Row:
    label: str
    follows: str
    keywords: dict = field(default_factory=dict)


ROWS = {
    "ddp": Row("DDP", "PyTorch's own, over gloo: equal shares and a ring all-reduce"),
    "ddp-cubic": Row("DDP, CUBIC", "The same, with the congestion control that Shoal asks for"),
    "flat": Row("exact, no host sums", "A plain parameter server, with shares by speed"),
    "exact": Row("exact, host sums", "IBM's Nexus: one sum leaves each host"),
    "fast": Row("exact, no slow workers", "The same, with the slow workers never started"),
    "stale": Row("stale", "Bounded staleness, as in GeePS", {"sync": "stale"}),
    "async": Row("async", "An asynchronous parameter server", {"sync": "async"}),
    "1bit": Row("1-bit", "CNTK's 1-bit SGD, with error feedback", {"compression": "1bit"}),
    "block": Row("block", "CNTK's block momentum", {"sync": "block"}),
    "community": Row("community", "Our reading of Petrel", {"sync": "community"}),
}
# Run on one cluster alone.
VARIANTS = {
    "bf16": Row("bf16", "Rounded transfers", {"compression": "bf16"}),
    "diloco": Row("block, DiLoCo", "DiLoCo's constants", {"sync": "block", "block_rule": "diloco"}),
}
DDP_ROWS = ("ddp", "ddp-cubic")
EXACT_ROWS = ("flat", "exact", "fast")


@dataclass(frozen=True)
class Trial:
    cluster: str
    row: str
    seed: int = 0
    model: str = "cnn"
    optimizer: str = "adamw"
    steps: int = STEPS

    @property
    def name(self):
        return f"{self.cluster}_{self.row}_{self.model}_{self.optimizer}_{self.steps}_{self.seed}"

    @property
    def machines(self):
        machines = (CLUSTERS | SCALED | {"pusher": PUSHER})[self.cluster]
        return [each for each in machines if not (self.row == "fast" and each.is_slow)]

    @property
    def workers(self):
        """Each one's machine, by its index, and time."""
        return [(index, time) for index, each in enumerate(self.machines) for time in each.times]

    @property
    def rough_seconds(self):
        """Enough to tell whether it fits in the time that is left."""
        times = [time for _, time in self.workers]
        crossing = ROUND_TRIP_S * any(each.slow_link for each in self.machines)
        stalls = 2.5 if any(each.erratic for each in self.machines) else 1
        if self.row in DDP_ROWS:
            step = stalls * BATCH_S * max(times) / len(times) + crossing
        elif self.row == "stale" and crossing:
            step = crossing * len(times) / 8
        else:
            step = stalls * BATCH_S / sum(time == 1 for time in times) + 0.02
        if self.row == "flat":
            step += 0.08 if crossing else 0.35
        return 10 + self.steps * (step + 0.02)


def usual(cluster, row):
    return Trial(cluster, row, steps=STEPS if cluster == "far" else SHORT_STEPS)


def grid(clusters, rows, seeds, **settings):
    return [
        replace(usual(cluster, row), seed=seed, **settings)
        for seed in seeds
        for cluster in clusters
        for row in rows
        # Without slow workers, it would be `exact` again.
        if (cluster, row) != ("equal", "fast")
    ]


# On two-site, exact steps cross no link at all, so there would be nothing to round.
VARIANT_TRIALS = [Trial("far", "bf16"), Trial("two-site", "diloco")]
OTHER_CLUSTERS = [name for name in CLUSTERS if name != "far"]
OTHER_RECIPES = [("cnn", "sgd"), ("lstm", "adamw"), ("lstm", "sgd")]
EXAMPLES = [("example", "adamw"), ("example-lstm", "adamw")]
SCALING_ROWS = ("ddp", "exact", "stale", "async", "block", "community")


def recipes(rows, seeds, cluster="far", among=OTHER_RECIPES):
    return [
        trial
        for model, optimizer in among
        for trial in grid([cluster], rows, seeds, model=model, optimizer=optimizer, steps=STEPS)
    ]


# In the order in which they run.
PARTS = {
    "targets": [
        *grid(["far"], [row for row in ROWS if row not in ("flat", "block")], range(5)),
        *grid(["two-site"], ["exact", "block"], range(5), steps=STEPS),
        *grid(["pusher"], ["exact", "1bit"], [0], model="example", steps=PUSH_STEPS),
        *grid(OTHER_CLUSTERS, ["exact", "fast", "community"], range(5)),
    ],
    "clusters": grid(CLUSTERS, ROWS, [0]),
    "recipes": [*recipes(ROWS, [0]), *recipes(["exact", "block"], [0], "two-site")],
    "scaling": grid(SCALED, SCALING_ROWS, [0], steps=SCALING_STEPS),
    "gentle": grid(["far"], ["exact", "stale", "async", "community"], [0], optimizer="gentle"),
    "examples": recipes(["exact", "block"], range(3), "two-site", EXAMPLES),
    "variants": [replace(trial, seed=seed) for seed in range(3) for trial in VARIANT_TRIALS],
    "more-seeds": [
        *recipes(["exact", "1bit", "community"], range(1, 5)),
        *recipes(["exact", "block"], range(1, 5), "two-site"),
        # This recipe is close to unstable, so its seeds differ most.
        *grid(["far"], ["exact", "community"], range(5, 10), optimizer="sgd"),
        *grid(["two-site"], ["exact", "block"], range(5, 10), optimizer="sgd", steps=STEPS),
    ],
}
