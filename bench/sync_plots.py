"""Draws the plots of the comparison of synchronisation modes."""

import matplotlib.pyplot as plt
from sync_results import ALLOWANCE
from sync_setups import CLUSTERS, OTHER_RECIPES, ROWS, SCALED, SCALING_STEPS, Trial, usual

COLOURS = dict(
    zip(
        ROWS,
        [
            "black",
            "grey",
            "#9ecae1",
            "#1f77b4",
            "#17becf",
            "#2ca02c",
            "#bcbd22",
            "#9467bd",
            "#ff7f0e",
            "red",
        ],
        strict=True,
    )
)
NAMES = {"cnn": "CNN", "lstm": "LSTM", "adamw": "AdamW", "sgd": "SGD with momentum"}


def accuracy_over_time(results):
    figure, axes = plt.subplots(2, 2, figsize=(9, 6), layout="constrained")
    for plot, recipe in zip(axes.flat, [("cnn", "adamw"), *OTHER_RECIPES], strict=True):
        for name, row in ROWS.items():
            # The first seed, since it is the only one that every row has.
            result = results.of.get(Trial("far", name, 0, *recipe))
            if result is None:
                continue
            _, seconds, accuracy = zip(*result["curve"], strict=True)
            plot.plot(seconds, accuracy, ".-", color=COLOURS[name], label=row.label, markersize=3)
            if name == "exact":
                plot.axhline(accuracy[-1] - ALLOWANCE, color="grey", linestyle=":", linewidth=1)
                plot.set_ylim(accuracy[-1] - 8, accuracy[-1] + 2)
        plot.set(title=", ".join(map(NAMES.get, recipe)), xlabel="seconds", ylabel="accuracy, %")
        plot.set_xlim(left=0)
    figure.legend(*axes.flat[0].get_legend_handles_labels(), loc="outside right upper")
    return figure


def costs_by_cluster(results):
    from_nvml = all(result["energy_from"] == "NVML" for result in results.of.values())
    measures = [
        ("seconds for all samples", "seconds", 1),
        ("last host's link, MB", results.link_bytes, 1e-6),
        (f"kJ, {'from NVML' if from_nvml else 'modelled'}", "joules", 1e-3),
    ]
    figure, axes = plt.subplots(
        len(measures),
        len(CLUSTERS),
        figsize=(10, 6),
        sharey=True,
        sharex="row",
        layout="constrained",
    )
    for plots, (label, measure, scale) in zip(axes, measures, strict=True):
        for plot, cluster in zip(plots, CLUSTERS, strict=True):
            for position, name in enumerate(ROWS):
                trial = usual(cluster, name)
                # Without the slow workers, the last host is another.
                if results.seeds(trial) and not (name == "fast" and callable(measure)):
                    plot.barh(-position, scale * results.mean(trial, measure), color=COLOURS[name])
            plot.set_yticks(range(0, -len(ROWS), -1), [row.label for row in ROWS.values()])
            plot.set(
                xlabel=label,
                title=f"{cluster}, {trial.steps} steps" if measure == "seconds" else "",
            )
    return figure


def scaling(results):
    figure, plot = plt.subplots(figsize=(6, 3), layout="constrained")
    for name, row in ROWS.items():
        trials = [Trial(cluster, name, steps=SCALING_STEPS) for cluster in SCALED]
        if trials := [trial for trial in trials if trial in results.of]:
            workers = [len(trial.workers) for trial in trials]
            speeds = [trial.steps / results.of[trial]["seconds"] for trial in trials]
            plot.plot(workers, speeds, "o-", color=COLOURS[name], label=row.label, markersize=4)
            plot.set_xticks(workers)
    plot.set(xlabel="workers, half of them far", ylabel="steps a second")
    plot.set_ylim(bottom=0)
    figure.legend(loc="outside right upper")
    return figure


def draw(results, folder):
    plt.rcParams.update({"font.size": 8, "axes.spines.top": False, "axes.spines.right": False})
    folder.mkdir(parents=True, exist_ok=True)
    for plot in (accuracy_over_time, costs_by_cluster, scaling):
        plot(results).savefig(folder / f"sync-{plot.__name__.replace('_', '-')}.png", dpi=90)
