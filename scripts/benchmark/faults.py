"""Measures the search over faults: against allocations that fail at random, on correct programs, and for speed."""

import json
import os
import re
import shutil
import statistics
import subprocess
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

from .fuzzers import SQUALL, Command, Squall
from .tables import table
from .targets import (
    CJSON,
    CLANG,
    EXPAT,
    LIBPNG,
    LIBXML2,
    LIBYAML,
    OWN,
    ROOT,
    SQLITE,
    WORK,
    XMLLINT,
    Target,
    c_files,
    files,
    own_seeds,
)
from .toolchain import HERE, clang

SECONDS = int(os.environ.get("FAULT_SECONDS", "30"))
TRIALS = int(os.environ.get("FAULT_TRIALS", "3"))
CORRECT_SECONDS = 600
HARNESS = "LLVMFuzzerTestOneInput"

CJSON_EDIT = replace(
    CJSON,
    name="cjson-edit",
    entry=f"{OWN}/cjson-edit.c",
    seeds=lambda _: [a + b"\0" + b for a in files(ROOT / "corpus/json", "*") for b in files(ROOT / "corpus/json", "*")],
    library=["cJSON.c", "cJSON_Utils.c"],
    flags=["-I."],
)
JSON_C = Target(
    "json-c",
    "json-c",
    f"{OWN}/json-c.c",
    own_seeds("json"),
    library=c_files(
        "arraylist debug json_object json_tokener json_util linkhash printbuf random_seed strerror_override"
    ),
    flags=["-I.", "-Iconfigured", "-D_GNU_SOURCE"],
    libraries=["-lm"],
    configure="cmake -Wno-dev -B configured -DBUILD_TESTING=OFF -DDISABLE_EXTRA_LIBS=ON",
)
CAREFUL = Target("careful", None, "targets/faults/careful.c", lambda _: [b"mslpn", b"tTu"], arguments=["-"])
XML_TOOLS = replace(LIBXML2, name="libxml2-tools", shares_objects_with="libxml2", entry=f"{OWN}/libxml2-tools.c")
LIBRARIES = [CJSON_EDIT, JSON_C, LIBYAML, EXPAT, LIBPNG, LIBXML2, XML_TOOLS]

Stack = list[tuple[str, int]]


def chosen(targets: list[Target], names: list[str] | None) -> list[Target]:
    return [target for target in targets if not names or target.name in names]


def on_each_core(jobs: Iterable[Callable[[str], Any]]) -> list[Any]:
    """Runs jobs that take the same time, a core's worth at once."""
    cores = [str(core) for core in sorted(os.sched_getaffinity(0))]
    jobs = list(jobs)
    results: list[Any] = []
    with ThreadPoolExecutor(len(cores)) as pool:
        for first in range(0, len(jobs), len(cores)):
            results += pool.map(lambda job, core: job(core), jobs[first:], cores)
    return results


def prepare(target: Target, name: str) -> Path:
    folder = WORK / "trials/faults" / target.name / name
    shutil.rmtree(folder, ignore_errors=True)
    target.write_seeds(folder / "seeds")
    return folder


def run(command: Command, folder: Path, core: str) -> None:
    with (folder / "log").open("ab") as log:
        environment = os.environ | {"ASAN_OPTIONS": "symbolize=0:allocator_may_return_null=1"}
        subprocess.run(["taskset", "-c", core, *command], cwd=folder, stdout=log, stderr=log, env=environment)


def with_squall(target: Target, name: str, seconds: int, flags: list[str]) -> Callable[[str], Any]:
    """A job that returns the target's status, with its findings."""
    program, folder = Squall().toolchain(target, True).build(target, target.source()), prepare(target, name)

    def job(core: str) -> Any:
        run(
            [SQUALL, "run", "-i", "seeds", "--time", str(seconds), *flags, "--", program, *target.arguments],
            folder,
            core,
        )
        status, findings = (
            json.loads(subprocess.check_output([SQUALL, what, "--json"], cwd=folder)) for what in ("status", "findings")
        )
        return status["targets"][0] | {"findings": findings}

    return job


def stacks(report: str) -> list[tuple[str, Stack]]:
    """Each with the line above it, and with only the frames that have the target's source."""
    found = re.findall(r"^(.*)\n((?: +#\d+ .*\n)+)", report, re.MULTILINE)
    frames = re.compile(r" in (\w+).* (?!\S*failing\.c)/\S+\.(?:c|cc|h):(\d+)")
    return [(title, [(name, int(line)) for name, line in frames.findall(text)]) for title, text in found]


def beyond(stack: Stack, helpers: str) -> list[str]:
    return [name for name, _ in stack if not re.search(helpers, name, re.IGNORECASE)]


def crash_in(report: str) -> str | None:
    """A crash goes by its line, and a stale pointer by the function that freed it. The harness's own are left out."""
    blocks = stacks(report[report.find("ERROR: ") :])
    if (
        not blocks
        or not blocks[0][1]
        or blocks[0][1][0][0] == HARNESS
        or re.search("out-of-memory|timeout after", report)
    ):
        return None
    if freed := [stack for title, stack in blocks if "freed by" in title]:
        return f"stale pointer from {(beyond(freed[0], 'free|delete|destroy|realloc|_put') or [HARNESS])[0]}"
    return "crash in {}:{}".format(*blocks[0][1][0])


def leaks_in(report: str) -> list[Stack]:
    blocks = stacks(report)
    return [stack for title, stack in blocks if "Direct leak" in title] or [
        stack for title, stack in blocks if " leak of" in title
    ]


def owner(leaks: list[Stack], fault: Stack) -> str:
    """Squall's rule for a leak: the function that got both the block and the error."""

    def calls(stack: Stack) -> list[tuple[str, Stack]]:
        return [
            (name, stack[at + 1 : at + 2])
            for at, (name, _) in enumerate(stack)
            if beyond([(name, 0)], f"alloc|dup|{HARNESS}")
        ]

    fallback = (beyond(fault, "alloc|dup|new|create") or [HARNESS])[0]
    owners = [next((call[0] for call in calls(leak) if call in calls(fault)), fallback) for leak in leaks]
    return min(owners, key=[*(name for name, _ in fault), HARNESS].index)


def bugs_of_squall(status: Any) -> set[str]:
    bugs = set()
    for finding in (finding for finding in status["findings"] if finding["faults"]):
        if finding["kind"] == "leak":
            bugs.add(finding["title"].removeprefix("memory-"))
        elif finding["kind"] == "crash":
            bugs.add(crash_in((Path(finding["input"]).parent / "sanitizer.log").read_text()))
    return {bug for bug in bugs if bug}


def bugs_of_baseline(program: Path, folder: Path) -> set[str]:
    """Those that need a failure, each with as few as it can do with."""

    def replay(file: Path, allowed: int, symbolize: bool = False) -> str:
        variables = {
            "ALLOWED": str(allowed),
            "ASAN_OPTIONS": f"symbolize={symbolize:d}:allocator_may_return_null=1",
            "ASAN_SYMBOLIZER_PATH": f"/usr/lib/llvm-{CLANG.split('-')[1]}/bin/llvm-symbolizer",
        }
        command: Command = [program, "-timeout=5", "-detect_leaks=0", file]
        return subprocess.run(
            command, cwd=folder, env=os.environ | variables, capture_output=True, errors="replace"
        ).stderr

    def addresses(report: str) -> frozenset[tuple[str, ...]]:
        blocks = report[report.find("ERROR: ") :].split("\n\n") if "ERROR: " in report else []
        return frozenset(filter(None, (tuple(re.findall(r"\+0x\w+", block)[:6]) for block in blocks)))

    def cause(file: Path) -> tuple[object, tuple[Path, int]] | None:
        without, report = addresses(replay(file, 0)), replay(file, -1)
        if not addresses(report) - without:
            return None
        failures = min(report.count("FAILED"), 24)
        allowed = (1 << failures) - 1
        for bit in reversed(range(failures)):
            if addresses(fewer := replay(file, allowed & ~(1 << bit))) - without:
                allowed, report = allowed & ~(1 << bit), fewer
        return (addresses(report), addresses("ERROR: " + report.rpartition("FAILED")[2])), (file, allowed)

    def name(file: Path, allowed: int) -> str | None:
        report = replay(file, allowed, True)
        if "LeakSanitizer" not in report:
            return crash_in(report)
        without = leaks_in(replay(file, 0, True))
        leaks = [leak for leak in leaks_in(report) if leak not in without]
        faults = [stack for title, stack in stacks(report) if title == "FAILED"]
        return f"leak in {owner(leaks, faults[-1])}" if leaks and faults else None

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        distinct = dict(filter(None, pool.map(cause, sorted([*folder.glob("crash-*"), *folder.glob("leak-*")]))))
        return set(filter(None, pool.map(lambda found: name(*found), distinct.values())))


def with_baseline(target: Target, seed: int) -> Callable[[str], tuple[Path, Path]]:
    flags = ["-fsanitize=fuzzer-no-link,address", "-fno-omit-frame-pointer", "-fno-optimize-sibling-calls"]
    plain = WORK / "builds/failing.o"
    subprocess.run(
        [CLANG, "-O2", "-g", "-fno-omit-frame-pointer", "-fno-builtin", "-c", HERE / "failing.c", "-o", plain],
        check=True,
    )
    toolchain = clang(flags, ["-fsanitize=fuzzer,address", f"-Wl,--wrap={HARNESS}", str(plain)], [])
    program = replace(toolchain, version=(HERE / "failing.c").read_text()).build(target, target.source())
    folder = prepare(target, f"baseline-{seed}")

    def job(core: str) -> tuple[Path, Path]:
        # It stops at each bug, and is started again on its corpus. A seed that fails would stop it every time.
        loop = 'mkdir corpus; for f in seeds/*; do to=corpus/; "$0" "$f" || to=crash-; cp "$f" "$to${f##*/}"; done; '
        loop += 'n=$1; while :; do "$0" -timeout=2 -seed=$((n += 1000)) corpus; done'
        run(["timeout", "-s", "KILL", str(SECONDS), "bash", "-c", loop, program, str(seed)], folder, core)
        return program, folder

    return job


def race(names: list[str] | None) -> str:
    rows, seeds, totals = [], range(1, TRIALS + 1), [0.0, 0.0]
    for target in chosen(LIBRARIES, names):
        own = [
            with_squall(target, f"squall-{seed}", SECONDS, ["--faults", "memory", "--rng-seed", str(seed)])
            for seed in seeds
        ]
        results = on_each_core(job for seed in seeds for job in (own[seed - 1], with_baseline(target, seed)))
        ours, theirs = list(map(bugs_of_squall, results[::2])), [bugs_of_baseline(*result) for result in results[1::2]]
        (WORK / "trials/faults" / target.name / "bugs.json").write_text(
            json.dumps([list(map(sorted, side)) for side in (ours, theirs)], indent=1)
        )
        medians = [statistics.median(map(len, side)) for side in (ours, theirs)]
        totals = [total + median for total, median in zip(totals, medians, strict=True)]
        cells = [
            f"{median:g} ({min(map(len, side))} to {max(map(len, side))})"
            for median, side in zip(medians, (ours, theirs), strict=True)
        ]
        rows.append([target.name, *cells, "; ".join(sorted(set().union(*theirs) - set().union(*ours))) or "none"])
    return table(
        ["Library", "Squall", "Baseline", "Only the baseline's"],
        [*rows, ["all", *(f"{total:g}" for total in totals), ""]],
    )


def correct(names: list[str] | None) -> str:
    targets = chosen([CAREFUL, SQLITE], names)
    results = on_each_core(with_squall(target, "correct", CORRECT_SECONDS, ["--faults", "all"]) for target in targets)
    rows = (
        [
            target.name,
            f"{status['executions']:,}",
            "{tried:,} of {reached:,}".format(**status["fault_sites"]),
            "; ".join(finding["title"] for finding in status["findings"]) or "none",
        ]
        for target, status in zip(targets, results, strict=True)
    )
    return table(["Program", "Runs", "Fault sites tried", "Findings"], rows)


def speed(names: list[str] | None) -> str:
    rows = []
    for target in chosen([*LIBRARIES, XMLLINT], names):
        flags = (
            ["--rng-seed", str(seed), "--faults", kinds] for seed in range(1, TRIALS + 1) for kinds in ("none", "all")
        )
        results = on_each_core(
            with_squall(target, f"speed-{index}", SECONDS // 3, each) for index, each in enumerate(flags)
        )
        without, faulted = (
            statistics.median(status["executions_per_second"] for status in results[first::2]) for first in (0, 1)
        )
        rows.append([target.name, f"{without:,.0f}", f"{faulted:,.0f}", f"{faulted / without:.2f}"])
    return table(["Target", "Runs a second without faults", "With `--faults all`", "Ratio"], rows)
