"""Prints the tables of the comparison of synchronisation modes, and judges its targets."""

import math
import statistics
from dataclasses import replace

from rows import Figure
from sync_setups import (
    CLUSTERS,
    DDP_ROWS,
    EXACT_ROWS,
    EXAMPLES,
    OTHER_CLUSTERS,
    OTHER_RECIPES,
    PUSH_STEPS,
    ROWS,
    SCALED,
    SCALING_STEPS,
    VARIANT_TRIALS,
    VARIANTS,
    Trial,
    usual,
)
from table import print_table


def print_markdown(title, header, lines):
    if lines:
        print(f"\n{title}\n")
        for line in [header, ["---"] * len(header), *lines]:
            print(f"| {' | '.join(map(str, line))} |")


def in_words(seconds):
    return "never" if math.isinf(seconds) else "" if math.isnan(seconds) else f"{seconds:.1f}"


def line_of(results, trial):
    seeds = results.seeds(trial)
    reached = sum(math.isfinite(results.seconds_to_target(each)) for each in seeds)
    some = f" ({reached} of {len(seeds)})" if 0 < reached < len(seeds) else ""

    def mean(measure, scale=1):
        return scale * results.mean(trial, measure)

    has_slow_host = trial.row != "fast"
    megabytes = f"{mean('sent_bytes', 1e-6):.0f}, {mean('received_bytes', 1e-6):.0f}"
    return [
        ROWS[trial.row].label,
        len(seeds),
        in_words(results.median_to_target(trial)) + some,
        f"{mean('seconds'):.1f}",
        f"{mean(results.accuracy):.2f}",
        f"{mean('median_step_s', 1e3):.0f}, {mean('slow_step_s', 1e3):.0f}",
        megabytes if has_slow_host else "",
        f"{mean(results.slow_part):.0%}",
        f"{mean('joules', 1e-3):.0f}",
    ]


def print_tables(results):
    rows = [(row.label, row.follows) for row in (ROWS | VARIANTS).values()]
    print_markdown("Rows", ["Row", "Follows"], rows)
    sources = sorted({result["energy_from"] for result in results.of.values()})
    header = ["Row", "Seeds", "To target, s", "All samples, s", "Accuracy, %"]
    header += ["Step, ms: median, 95%", "Last host, MB: out, in", "By slow workers"]
    header += [f"kJ ({', '.join(sources)})"]
    cases = [usual(cluster, "") for cluster in CLUSTERS]
    cases += [Trial("far", "", 0, *recipe) for recipe in [*OTHER_RECIPES, ("cnn", "gentle")]]
    for case in cases:
        trials = [replace(case, row=row) for row in ROWS]
        lines = [line_of(results, trial) for trial in trials if results.seeds(trial)]
        print_markdown(
            f"{case.cluster}: {case.model}, {case.optimizer}, {case.steps} steps", header, lines
        )

    lines = []
    for name, row in ROWS.items():
        found = [results.of.get(Trial(cluster, name, steps=SCALING_STEPS)) for cluster in SCALED]
        if any(found):
            cells = [f"{SCALING_STEPS / each['seconds']:.1f}" if each else "" for each in found]
            lines.append([row.label, *cells])
    print_markdown("Steps a second", ["Row", *SCALED], lines)

    for field, words in [("load", "CPU load"), ("overrun", "Real compute beyond the emulated")]:
        values = [result[field] for result in results.of.values()]
        print(f"\n{words}: median {statistics.median(values):.1%}, at most {max(values):.1%}")


def others(results, trial, rows):
    return [each for row in rows if (each := replace(trial, row=row)) in results.of]


def accuracy_over_exact(results, trial, at_least=None):
    name = f"{trial.cluster}, {trial.model}, {trial.optimizer}: {trial.row}'s accuracy less exact's"
    for ours, exact in results.pairs(trial, "exact"):
        mine, theirs = results.accuracy(ours), results.accuracy(exact)
        yield Figure(name, mine - theirs, f"{mine:.2f} against {theirs:.2f}", at_least=at_least)


def targets(results):
    """One figure for each seed."""
    far = Trial("far", "community")
    for ours, _ in results.pairs(far, "exact"):
        if len(rivals := others(results, ours, [*DDP_ROWS, "stale", "async"])) == 4:
            best = min(rivals, key=results.seconds_to_target)
            mine, theirs = results.seconds_to_target(ours), results.seconds_to_target(best)
            yield Figure(
                "far: sooner to the target than DDP, stale and async",
                theirs / mine if math.isfinite(mine) else 0,
                f"{in_words(mine)} against {best.row}'s {in_words(theirs)}",
                at_least=1.87,
            )
    for cluster in CLUSTERS:
        for ours, _ in results.pairs(usual(cluster, "community"), "exact"):
            seconds = {
                each.row: results.of[each]["seconds"] for each in others(results, ours, ROWS)
            }
            best = min(seconds.keys() & EXACT_ROWS, key=seconds.get)
            yield Figure(
                f"{cluster}: sooner through the samples than any exact row",
                seconds[best] / seconds["community"],
                f"{seconds['community']:.1f} s against {best}'s {seconds[best]:.1f} s",
                at_least=1.1 if cluster == "far" else round(1 / 1.05, 3),
            )
    for ours, _ in results.pairs(far, "ddp"):
        mine = results.link_bytes(ours)
        theirs = min(map(results.link_bytes, others(results, ours, DDP_ROWS)))
        detail = f"{mine / 1e6:.0f} MB against {theirs / 1e6:.0f} MB"
        yield Figure("far: slow link's bytes, below DDP's", 1 - mine / theirs, detail, 0.27)
        yield Figure("far: samples by the far workers", results.slow_part(ours), "", 0.15)
    pusher = Trial("pusher", "1bit", model="example", steps=PUSH_STEPS)
    for pair in results.pairs(pusher, "exact"):
        counted = PUSH_STEPS - 1  # from the first commit
        mine, theirs = (results.of[each]["steady_payload_bytes"] / counted for each in pair)
        detail = f"{mine:.0f} against {theirs:.0f} bytes a step"
        yield Figure("1-bit: pushes, times smaller", theirs / mine, detail, at_least=25)
    for recipe in [("cnn", "adamw"), *OTHER_RECIPES]:
        for row, allowed in [("community", -0.5), ("1bit", -1)]:
            yield from accuracy_over_exact(results, Trial("far", row, 0, *recipe), allowed)
        yield from accuracy_over_exact(results, Trial("two-site", "block", 0, *recipe), -1)
    for recipe in EXAMPLES:
        yield from accuracy_over_exact(results, Trial("two-site", "block", 0, *recipe), -1)
    for cluster in OTHER_CLUSTERS:
        yield from accuracy_over_exact(results, usual(cluster, "community"))
    for trial in VARIANT_TRIALS:
        yield from accuracy_over_exact(results, trial)


def report(results, wanted):
    """Returns whether a target was missed, or a wanted trial has no result."""
    missed = False
    if results.of:
        print_tables(results)
        figures = {}
        for figure in targets(results):
            figures.setdefault(figure.name, []).append(figure)
        print("\nTargets, where a round is a seed\n")
        missed = print_table(figures)
    if missing := [trial.name for trial in wanted if trial not in results.of]:
        print(f"\nNot run: {' '.join(missing)}")
    return missed or bool(missing)
