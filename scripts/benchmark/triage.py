"""Races `triage`, `minimize` and `corpus minimize` against CASR, afl-tmin and afl-cmin."""

import json
import os
import shutil
import subprocess
import time
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from . import planted
from .fuzzers import PEERS, SQUALL, Afl, Command, Squall
from .planted import PARSERS, Parser, label
from .tables import table
from .targets import PROGRAMS, WORK

CASR = WORK / "casr/bin"
SCRATCH = WORK / "triage"


def timed(command: Command, **variables: str) -> tuple[float, str]:
    """Runs a command in an empty scratch folder. Returns its seconds and its output."""
    shutil.rmtree(SCRATCH, ignore_errors=True)
    SCRATCH.mkdir(parents=True)
    start = time.monotonic()
    ran = subprocess.run(
        command, cwd=SCRATCH, env=os.environ | variables, capture_output=True, text=True, errors="replace"
    )
    if ran.returncode > 1:
        raise SystemExit(f"{command[0]} failed: {ran.stderr}")
    return time.monotonic() - start, ran.stdout


def chosen(names: list[str] | None) -> list[Parser]:
    return [parser for parser in PARSERS if not names or parser.clean.name in names]


def score(seconds: float, groups: Iterable[set[int]], bugs: set[int]) -> list[float]:
    """Findings, bugs that share a finding with another or have none, and seconds."""
    groups = list(groups)
    merged = {bug for group in groups if len(group) > 1 for bug in group} | bugs.difference(*groups)
    return [len(groups), len(merged), seconds]


def by_squall(program: Path, crashes: Path, bugs: set[int]) -> list[float]:
    seconds, output = timed([SQUALL, "triage", "--json", crashes, "--", program])
    groups = defaultdict(set)
    for file in json.loads(output):
        groups[file["finding"]].add(label(file["file"]))
    # A file that does not fail on this build is in no finding.
    return score(seconds, (group for finding, group in groups.items() if finding), bugs)


def by_casr(program: Path, crashes: Path, bugs: set[int]) -> list[float]:
    if not CASR.exists():
        subprocess.run(
            ["cargo", "install", "--quiet", "--locked", "--root", CASR.parent, "casr@2.13.1"], cwd="/", check=True
        )
    command: Command = [CASR / "casr-libfuzzer", "-j", str(os.cpu_count()), "-i", crashes, "-o", "out", "--", program]
    seconds, _ = timed(
        command, PATH=f"{CASR}:{os.environ['PATH']}", ASAN_SYMBOLIZER_PATH="/usr/lib/llvm-19/bin/llvm-symbolizer"
    )
    return score(
        seconds, ({label(file) for file in cluster.glob("*.casrep")} for cluster in SCRATCH.glob("out/cl*")), bugs
    )


def grouping(names: list[str] | None) -> str:
    rows, totals = [], [0.0] * 11
    for parser in chosen(names):
        crashes, plain = parser.crashes(), parser.with_asan()
        own = parser.with_squall()
        labels = [label(file) for file in crashes.iterdir()]
        bugs = set(labels)
        row = [
            len(labels),
            len(bugs),
            *by_squall(own, crashes, bugs),
            *by_squall(plain, crashes, bugs),
            *by_casr(plain, crashes, bugs),
        ]
        totals = [total + figure for total, figure in zip(totals, row, strict=True)]
        rows.append((parser.clean.name, row))

    def cells(row: list[float]) -> list[str]:
        return [
            f"{row[0]:,.0f}",
            f"{row[1]:.0f}",
            *(f"{row[at]:.0f}, {row[at + 1]:.0f}, {row[at + 2]:.1f} s" for at in (2, 5, 8)),
        ]

    header = ["Parser", "Inputs", "Bugs", "Squall, own build", "Squall, libFuzzer build", "CASR, libFuzzer build"]
    return table(header, ([name, *cells(row)] for name, row in [*rows, ("all", totals)]))


def minimizing(names: list[str] | None) -> str:
    """Each bug's longest input, with the other bugs patched, since afl-tmin keeps any crash."""
    rows = []
    for parser in chosen(names or ["cjson", "libyaml"]):
        own = parser.with_squall()
        theirs = Afl().toolchains(parser.target, True)[0].build(parser.target, parser.source())
        longest = {
            label(file): file for file in sorted(parser.crashes().iterdir(), key=lambda file: file.stat().st_size)
        }
        results = []
        for bug, file in longest.items():
            patched = str((1 << len(parser.edits)) - 1 - (1 << bug))
            result = [float(file.stat().st_size)]
            commands: list[Command] = [
                [SQUALL, "minimize", file, "--to", "small", "--", own],
                [PEERS / "AFLplusplus/afl-tmin", "-i", file, "-o", "small", "--", theirs],
            ]
            for command in commands:
                result += [timed(command, PATCHED=patched)[0], (SCRATCH / "small").stat().st_size]
            results.append(result)
        before, seconds, size, their_seconds, their_size = map(sum, zip(*results, strict=True))
        longer = sum(result[2] > result[4] for result in results)
        rows.append(
            [
                parser.clean.name,
                f"{len(results)}, {before:,.0f} bytes",
                f"{size:,.0f} bytes, {seconds:.1f} s",
                f"{their_size:,.0f} bytes, {their_seconds:.1f} s",
                f"{their_seconds / seconds:.1f}x",
                str(longer),
            ]
        )
    return table(["Parser", "Inputs", "Squall", "afl-tmin", "Speed-up", "Results longer than afl-tmin's"], rows)


def covering(names: list[str] | None) -> str:
    rows = []
    for target in (target for target in PROGRAMS if not names or target.name in names):
        corpus = planted.corpus(target)
        own, theirs = (
            fuzzer.toolchains(target, False)[0].build(target, target.source()) for fuzzer in (Squall(), Afl())
        )
        commands: list[Command] = [
            [SQUALL, "corpus", "minimize", corpus, "--to", "few", "--", own],
            [PEERS / "AFLplusplus/afl-cmin", "-i", corpus, "-o", "few", "--", theirs],
        ]
        (seconds, files), (their_seconds, their_files) = (
            (
                timed([*command, *target.arguments], AFL_PATH=str(PEERS / "AFLplusplus"), AFL_ALLOW_TMP="1")[0],
                len(os.listdir(SCRATCH / "few")),
            )
            for command in commands
        )
        results = [f"{files:,}, {seconds:.2f} s", f"{their_files:,}, {their_seconds:.2f} s"]
        rows.append([target.name, f"{len(os.listdir(corpus)):,}", *results, f"{their_seconds / seconds:.1f}x"])
    return table(["Program", "Inputs", "Squall", "afl-cmin", "Speed-up"], rows)
