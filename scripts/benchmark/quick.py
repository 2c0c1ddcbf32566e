"""Compares this checkout's Squall with an earlier one, on runs per second and on branches covered.

Each trial runs both binaries on one target with one random seed, at the same time and on the same core. The speed of a
virtual core can halve and recover within seconds, and only two programs that share it are slowed down alike.
The exit status is 1 if the new binary is clearly more than 3% behind on any row.
"""

import argparse
import hashlib
import math
import os
import queue
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean, variance

from . import coverage, tables
from .fuzzers import SQUALL, Squall, TrialSetup
from .targets import HARNESSES, PROGRAMS, ROOT, WORK, Target
from .toolchain import Toolchain, build_revision
from .trials import Trial

TARGETS = {target.name: target for target in [*HARNESSES, *PROGRAMS]}
TOLERANCE = 0.03
# Student's t for a 95% interval, by the number of trials. A number in between takes the next lower entry.
STUDENTS_T = {2: 12.71, 4: 3.18, 6: 2.57, 8: 2.36, 12: 2.20, 16: 2.13, 30: 2.05}


class Side(Squall):
    """One of the two binaries. It runs from a copy, so rebuilding the original cannot disturb a comparison."""

    def __init__(self, name: str, original: str) -> None:
        self.name = name
        self.checksum = hashlib.sha256(Path(original).read_bytes()).hexdigest()[:12]
        copy = WORK / "binaries" / self.checksum / "squall"
        if not copy.exists():
            copy.parent.mkdir(parents=True, exist_ok=True)
            Path(shutil.copy(original, copy.with_suffix(".partial"))).rename(copy)
        self.binary = str(copy)

    def toolchain(self, target: Target, sanitizers: bool) -> Toolchain:
        """Any change to the binary has every target compiled and linked again."""
        return replace(super().toolchain(target, sanitizers), compile_version=self.checksum, version=self.checksum)


@dataclass(frozen=True)
class Ratio:
    """The new binary's figure over the old one's, as the mean of the trials' logarithms and that mean's variance."""

    mean: float
    variance: float
    trials: int

    @staticmethod
    def of_pairs(old: list[float], new: list[float]) -> "Ratio":
        logarithms = [math.log(after / before) for before, after in zip(old, new, strict=True)]
        return Ratio(fmean(logarithms), variance(logarithms) / len(logarithms), len(logarithms))

    @staticmethod
    def combined(ratios: list["Ratio"]) -> "Ratio":
        """The geometric mean over several targets."""
        of_mean = fmean(each.variance for each in ratios) / len(ratios)
        return Ratio(fmean(each.mean for each in ratios), of_mean, ratios[0].trials)

    def interval(self) -> tuple[float, float]:
        """The 95% confidence interval."""
        margin = min(t for trials, t in STUDENTS_T.items() if trials <= self.trials) * math.sqrt(self.variance)
        return math.exp(self.mean - margin), math.exp(self.mean + margin)

    def is_behind(self) -> bool:
        return self.interval()[1] < 1 - TOLERANCE

    def cells(self) -> list[str]:
        low, high = self.interval()
        verdict = "BEHIND" if self.is_behind() else "holds" if low >= 1 - TOLERANCE else "unclear"
        return [f"{math.exp(self.mean):.3f} ({low:.3f} to {high:.3f})", verdict]


def prepare(target: Target, side: Side, seeds: range, seconds: int) -> list[Trial]:
    """Builds the target with the side's own compiler wrapper, and lists the side's trials."""
    print(f"Building {target.name} with the {side.name} binary", file=sys.stderr)
    program = side.toolchain(target, sanitizers=False).build(target, target.source())
    folder = WORK / "trials/quick" / target.name / side.name
    return [Trial(side, TrialSetup(target, [program], folder / str(seed), seed), seconds) for seed in seeds]


def run_in_pairs(race: tables.Race) -> None:
    """Runs every target's first trial, then every target's second, and so on."""
    rounds = zip(*(zip(*sides, strict=True) for sides in race.values()), strict=True)
    # The two sides take turns to start first.
    pairs = [pair[:: -1 if number % 2 else 1] for number, pairs in enumerate(rounds) for pair in pairs]
    cores: queue.SimpleQueue[str] = queue.SimpleQueue()
    for core in os.sched_getaffinity(0):
        cores.put(str(core))

    def run(pair: tuple[Trial, ...]) -> None:
        core = cores.get()
        print(f"Trial {pair[0].setup.seed} of {pair[0].setup.target.name}", file=sys.stderr)
        try:
            with ThreadPoolExecutor(len(pair)) as sides:
                list(sides.map(lambda trial: trial.run(core), pair))
        finally:
            cores.put(core)

    with ThreadPoolExecutor(cores.qsize()) as lanes:
        list(lanes.map(run, pairs))


def branches(trials: list[Trial]) -> list[float]:
    curves = [coverage.Curve(trial.setup.target, trial.setup.folder, trial.result().saved) for trial in trials]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return list(pool.map(coverage.Curve.final, curves))


def print_table(title: str, figures: dict[str, list[list[float]]]) -> list[Ratio]:
    """`figures` has the old and the new binary's values for each target. Returns the ratios of all the rows."""
    ratios = {name: Ratio.of_pairs(*sides) for name, sides in figures.items()}
    overall = Ratio.combined(list(ratios.values()))
    rows = [[name, *map(tables.spread, figures[name]), *ratio.cells()] for name, ratio in ratios.items()]
    rows.append(["Geometric mean", "", "", *overall.cells()])
    print(f"### {title}\n\n{tables.table(['Target', 'Old', 'New', 'New / old', 'Verdict'], rows)}\n", flush=True)
    return [*ratios.values(), overall]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/bench quick", description=__doc__)
    parser.add_argument("--old", metavar="REVISION|BINARY", help="what to compare with (default: the last release)")
    parser.add_argument(
        "--new",
        metavar="REVISION|BINARY",
        default=os.environ.get("SQUALL"),
        help="what to measure (default: $SQUALL, or else a build of this checkout)",
    )
    parser.add_argument("--target", action="append", choices=TARGETS, help="use only this target; may be repeated")
    parser.add_argument("--trials", type=int, default=16, help="for each target; an even number (default: 16)")
    parser.add_argument("--seconds", type=int, default=6, help="the length of a trial (default: 6)")
    parser.add_argument("--first-seed", type=int, default=1, help="the random seed of the first trial (default: 1)")
    parser.add_argument("--build-only", action="store_true", help="build the targets, and run no trials")
    options = parser.parse_args()
    if options.trials < 2 or options.trials % 2:
        parser.error("--trials has to be even and at least 2, so that each binary starts first equally often")
    if options.seconds < 1:
        parser.error("--seconds has to be at least 1")
    return options


def main() -> int:
    options = parse_options()
    if not options.new:
        subprocess.run([ROOT / "scripts/setup"], check=True)
    sides = [Side("old", build_revision(options.old)), Side("new", build_revision(options.new or SQUALL))]
    seeds = range(options.first_seed, options.first_seed + options.trials)
    race: tables.Race = {}
    for name in options.target or TARGETS:
        target = TARGETS[name]
        coverage.toolchain(target).build(target, target.source())
        race[name] = [prepare(target, side, seeds, options.seconds) for side in sides]
    if options.build_only:
        return 0

    run_in_pairs(race)
    ratios = []
    for title, measure in [("Runs per second", tables.speeds), ("Branches", branches)]:
        ratios += print_table(title, {name: [measure(trials) for trials in both] for name, both in race.items()})
    print(
        f"Old and New are medians of {options.trials} trials of {options.seconds} s, with the lowest and the highest.\n"
        "New / old is the geometric mean over the pairs of trials, with its 95% confidence interval.\n"
        f"A row holds if all of that interval is above {1 - TOLERANCE}, and is BEHIND if all of it is below.\n"
        "To settle a row that is unclear, run its --target with more --trials."
    )
    return int(any(ratio.is_behind() for ratio in ratios))


if __name__ == "__main__":
    sys.exit(main())
