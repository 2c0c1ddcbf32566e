"""Races Squall against other fuzzers, and prints the results as Markdown.

To compare this checkout with an earlier Squall instead, see `scripts/bench quick --help`.
"""

import argparse
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from . import assess, commands, faults, servers, split, survey, tables, triage
from .bugs import HARNESS_BUGS, PROGRAM_BUGS, Bug
from .fuzzers import Afl, AflAlone, Fuzzer, Honggfuzz, LibFuzzer, Squall, SquallOnAfl, TrialSetup
from .rust import CRATES, CargoFuzz, CargoSquall
from .targets import (
    CJSON,
    EMPTY,
    EXTREMES,
    HARNESSES,
    LIBXML2,
    LIBYAML,
    OTHER_HARNESSES,
    OTHER_PROGRAMS,
    PROGRAMS,
    UNTUNED,
    WORK,
    XMLWF,
    Target,
)
from .trials import Trial, run_all


@dataclass(frozen=True)
class Row:
    name: str
    target: Target
    bug: Bug | None = None
    max_len: int | None = None
    cores: int = 1
    # In place of the race's peers.
    peer: Fuzzer | None = None


@dataclass(frozen=True)
class Race:
    title: str
    rows: list[Row]
    peers: Sequence[Fuzzer]
    sanitizers: bool
    tabulate: Callable[[tables.Race], str]
    seconds: int | None = None
    own: Fuzzer = field(default_factory=Squall)
    trials: int | None = None


def whole(targets: list[Target]) -> list[Row]:
    return [Row(target.name, target) for target in targets]


def planted(bugs: list[Bug]) -> list[Row]:
    return [Row(bug.name, bug.target, bug) for bug in bugs]


LENGTHS = [Row(f"at most {length} bytes", EMPTY, max_len=length) for length in (8, 64, 1024)]
WORKERS = [Row(f"{target.name} -j {cores}", target, cores=cores) for target in (LIBYAML, LIBXML2) for cores in (1, 2)]
BOTH_AFLS = [Afl(), Afl(sand=True)]
ALL_PEERS = [LibFuzzer(), Afl(), Honggfuzz()]
# The peer that ends with the most branches in the short races. Elsewhere AFL++ does, or ties within the spread.
BEST_PEERS = dict.fromkeys(["libyaml", "expat", "libpng", "zstd"], ALL_PEERS[0]) | {"freetype": ALL_PEERS[2]}
DUELS = [
    Row(target.name, target, peer=BEST_PEERS.get(target.name, Afl()))
    for target in [*HARNESSES, *OTHER_HARNESSES, *PROGRAMS, *OTHER_PROGRAMS]
]
RACES = {
    "plain": Race("Harnesses", whole(HARNESSES), ALL_PEERS, False, tables.coverage),
    "untuned": Race("Harnesses that the search was not tuned on", whole(UNTUNED), ALL_PEERS, False, tables.coverage),
    "others": Race("Harnesses of other kinds", whole(OTHER_HARNESSES), ALL_PEERS, False, tables.coverage),
    "extremes": Race("Many edges, long inputs, slow runs", whole(EXTREMES), [LibFuzzer()], False, tables.coverage),
    "asan": Race("Harnesses with sanitizers", whole(HARNESSES), [LibFuzzer()], True, tables.coverage),
    "bugs": Race("Bugs planted in harnesses", planted(HARNESS_BUGS), [LibFuzzer()], True, tables.bugs),
    "programs": Race("Programs", whole(PROGRAMS), [Afl()], False, tables.coverage),
    "programs-others": Race("Programs of other kinds", whole(OTHER_PROGRAMS), [Afl()], False, tables.coverage),
    "programs-asan": Race("Programs with sanitizers", whole(PROGRAMS), BOTH_AFLS, True, tables.coverage),
    "programs-bugs": Race("Bugs planted in programs", planted(PROGRAM_BUGS), BOTH_AFLS, True, tables.bugs),
    "long": Race("Ten minutes", DUELS, [], False, tables.coverage, seconds=600, trials=1),
    "rust": Race(
        "Rust", whole(CRATES), [CargoFuzz("address"), CargoFuzz("none")], True, tables.coverage, own=CargoSquall()
    ),
    "afl": Race(
        "AFL++'s binaries", whole([CJSON, LIBXML2, XMLWF]), [AflAlone()], False, tables.coverage, own=SquallOnAfl()
    ),
    "empty": Race("An empty harness", LENGTHS, [LibFuzzer()], False, tables.throughput, seconds=2),
    "workers": Race("One worker and two", WORKERS, [], True, tables.throughput, seconds=5),
}
# These race nobody on coverage. Each takes the names from --target, and returns its tables.
STUDIES = {
    "commands": ("Every command", commands.run),
    "split": ("Where a worker's time goes", split.run),
    "survey": ("Real programs", survey.run),
    "triage": ("Triage", triage.grouping),
    "minimize": ("Minimising an input", triage.minimizing),
    "cover": ("Minimising a corpus", triage.covering),
    "faults": ("Bugs in error handling", faults.race),
    "faults-correct": ("Faults in correct programs", faults.correct),
    "faults-speed": ("The cost of faults", faults.speed),
    "servers": ("Servers and clients", servers.run),
    "coverage": ("Coverage against llvm-cov", assess.coverage),
    "mutants": ("Mutants against rebuilding", assess.mutants),
}


def plan(name: str, options: argparse.Namespace) -> tables.Race:
    """Builds what a race needs, and lists its trials."""
    race = RACES[name]
    seeds = range(options.first_seed, options.first_seed + (race.trials or options.trials))

    def fuzzers(row: Row) -> list[Fuzzer]:
        peers = [row.peer] if row.peer else race.peers
        return [peer for peer in peers if not options.peer or peer.name in options.peer] + [race.own]

    def trials(row: Row, fuzzer: Fuzzer) -> list[Trial]:
        source = (row.bug or row.target).source()
        programs = [each.build(row.target, source) for each in fuzzer.toolchains(row.target, race.sanitizers)]
        folder = WORK / "trials" / f"{name}/{row.name}/{fuzzer.name}".replace(" ", "-")
        setups = [
            TrialSetup(row.target, programs, folder / str(seed), seed, bool(row.bug), row.max_len) for seed in seeds
        ]
        return [Trial(fuzzer, setup, race.seconds or options.seconds, row.cores) for setup in setups]

    rows = [row for row in race.rows if not options.target or row.target.name in options.target]
    return {row.name: [trials(row, fuzzer) for fuzzer in fuzzers(row)] for row in rows}


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("races", nargs="*", metavar="RACE", help=f"from {', '.join([*RACES, *STUDIES])} (default: all)")
    parser.add_argument("--target", action="append", help="use only this target")
    parser.add_argument("--peer", action="append", help="race only this peer")
    parser.add_argument("--trials", type=int, default=5)
    parser.add_argument("--seconds", type=int, default=30)
    parser.add_argument("--first-seed", type=int, default=1)
    parser.add_argument("--lanes", type=int, default=1, help="trials at a time, each on its own core")
    parser.add_argument("--reuse", action="store_true", help="reuse the peers' earlier trials, for tuning")
    options = parser.parse_args()
    if unknown := set(options.races) - set(RACES) - set(STUDIES):
        parser.error(f"no such race: {', '.join(unknown)}")

    names = options.races or [*RACES, *STUDIES]
    for name, race in {name: plan(name, options) for name in names if name in RACES}.items():
        # Fuzzers alternate, so that a slow spell on the machine falls on all of them.
        trials = [trial for row in race.values() for turn in zip(*row, strict=True) for trial in turn]
        trials = [trial for trial in trials if not (options.reuse and trial.fuzzer.name != "Squall" and trial.done())]
        run_all(trials, 1 if name == "workers" else min(options.lanes, len(os.sched_getaffinity(0))))
        if race:
            print(f"### {RACES[name].title}\n\n{RACES[name].tabulate(race)}\n", flush=True)
    for title, study in (STUDIES[name] for name in names if name in STUDIES):
        print(f"### {title}\n\n{study(options.target)}\n", flush=True)


if __name__ == "__main__":
    main()
