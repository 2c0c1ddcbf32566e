"""Turns finished trials into Markdown tables."""

import math
import os
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from statistics import geometric_mean, median

from .coverage import Curve
from .trials import Trial

# For each row of a race, the trials of each fuzzer. Squall's come last.
Race = dict[str, list[list[Trial]]]


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def spread(values: Sequence[float], digits: int = 0) -> str:
    def show(value: float) -> str:
        return "never" if math.isinf(value) else f"{value:,.{digits}f}"

    if len(values) == 1:
        return show(values[0])
    return f"{show(median(values))} ({show(min(values))} to {show(max(values))})"


def speeds(trials: list[Trial]) -> list[float]:
    return [result.statistics["runs"] / result.seconds for result in map(Trial.result, trials)]


def optional(trials: list[Trial], name: str, form: str) -> str:
    values = [result.statistics[name] for result in map(Trial.result, trials) if name in result.statistics]
    return format(median(values), form) if values else ""


def coverage(race: Race) -> str:
    header = ["Target", "Fuzzer", "Branches", "Seconds to goal", "Speed-up", "Runs/s", "Length"]
    header += ["Twin", "Twin runs/s", "Peak MB"]
    rows, gains = [], []
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for name, entrants in race.items():
            curves = [[Curve(t.setup.target, t.setup.folder, t.result().saved) for t in trials] for trials in entrants]
            finals = [list(pool.map(Curve.final, group)) for group in curves]
            best = max(range(len(entrants) - 1), key=lambda index: median(finals[index]))
            goal = median(finals[best])
            times = [list(pool.map(Curve.time_to, group, [goal] * len(group))) for group in curves]
            gains.append(median(times[best]) / median(times[-1]))
            for trials, final, seconds in zip(entrants, finals, times, strict=True):
                rows.append(
                    [
                        name,
                        trials[0].fuzzer.name,
                        spread(final),
                        spread(seconds, 1),
                        f"{gains[-1]:.1f}x" if trials is entrants[-1] else "",
                        f"{median(speeds(trials)):,.0f}",
                        optional(trials, "length", ".0f"),
                        optional(trials, "twin", ".0%"),
                        optional(trials, "twin speed", ",.0f"),
                        f"{median(trial.result().peak_megabytes for trial in trials):.0f}",
                    ]
                )
    mean = f"{geometric_mean(gains):.1f}x" if all(gains) else "none, since a goal was missed"
    return f"{table(header, rows)}\n\nGeometric mean of the speed-ups: {mean}."


def bugs(race: Race) -> str:
    def cell(trials: list[Trial]) -> str:
        seconds = [trial.fuzzer.seconds_to_crash(trial.setup) for trial in trials]
        return f"{sum(trial.result().crashed for trial in trials)} of {len(trials)}: {spread(seconds, 2)}"

    header = ["Bug", *(f"{trials[0].fuzzer.name}: found, seconds" for trials in next(iter(race.values())))]
    return table(header, ([name, *map(cell, entrants)] for name, entrants in race.items()))


def throughput(race: Race) -> str:
    rows = (
        [name, trials[0].fuzzer.name, spread(speeds(trials)), optional(trials, "length", ".0f")]
        for name, entrants in race.items()
        for trials in entrants
    )
    return table(["Target", "Fuzzer", "Runs/s", "Length"], rows)
