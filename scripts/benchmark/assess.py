"""Checks `squall coverage` and `squall mutants` against builds that Squall has no part in."""

import json
import os
import random
import shutil
import subprocess
import time
from collections import Counter
from pathlib import Path
from typing import Any

from .fuzzers import SQUALL, Squall
from .targets import CJSON, CLANG, EXPAT, LIBYAML, WORK, Target
from .toolchain import HERE, clang

KINDS = ["functions", "lines", "regions", "branches", "mcdc"]
SAMPLE = 100


def campaign(target: Target) -> tuple[Path, str]:
    """Fuzzes for a moment. Returns the folder, and the corpus's paths as lines."""
    folder = WORK / "assess" / target.name
    shutil.rmtree(folder, ignore_errors=True)
    target.write_seeds(folder / "seeds")
    program = Squall().toolchain(target, True).build(target, target.source())
    run = ["run", "-j", "1", "--rng-seed", "1", "--runs", "200000", "-i", "seeds", "--", str(program)]
    subprocess.run([SQUALL, *run], cwd=folder, capture_output=True, check=False)
    return folder, "".join(f"{path}\n" for path in sorted(folder.glob("squall-out/*/corpus/*")))


def ask(folder: Path, *command: str) -> tuple[Any, float]:
    start = time.monotonic()
    return json.loads(subprocess.check_output([SQUALL, *command, "--json"], cwd=folder)), time.monotonic() - start


def coverage(names: list[str] | None) -> str:
    rows = ["| Target | Inputs | Seconds | " + " | ".join(KINDS) + " |", "| --- " * 8 + "|"]
    for target in (target for target in (CJSON, LIBYAML, EXPAT) if not names or target.name in names):
        folder, inputs = campaign(target)
        own, seconds = ask(folder, "coverage")
        flags = ["-fprofile-instr-generate", "-fcoverage-mapping", "-fcoverage-mcdc"]
        program = clang(flags, flags, [HERE / "replay.c"]).build(target, target.source())
        subprocess.run([program], input=inputs, text=True, cwd=folder, check=True)
        subprocess.run(["llvm-profdata-19", "merge", "default.profraw", "-o", "merged"], cwd=folder, check=True)
        export = ["llvm-cov-19", "export", "-summary-only", "-ignore-filename-regex=replay.c", "-instr-profile=merged"]
        theirs = json.loads(subprocess.check_output([*export, program], cwd=folder))["data"][0]["totals"]
        pairs = [
            ["{covered:,} of {count:,}".format(**side[kind]) for side in (own["totals"], theirs)] for kind in KINDS
        ]
        cells = [mine if mine == other else f"{mine}, but llvm-cov has {other}" for mine, other in pairs]
        rows.append(f"| {target.name} | {own['inputs']:,} | {seconds:.1f} | {' | '.join(cells)} |")
    return "\n".join(rows)


def is_killed(folder: Path, mutant: dict[str, Any], inputs: str) -> bool:
    """Builds cJSON with this one mutant, and runs the whole corpus on it."""
    source, start = CJSON.source(), mutant["line"] - 1
    lines = (source / "cJSON.c").read_text().split("\n")
    rest = "\n".join(lines[start:]).replace(mutant["before"], mutant["after"], 1)
    (folder / "mutant.c").write_text("\n".join([*lines[:start], rest]))
    files = ["mutant.c", str(source / CJSON.entry), str(HERE / "replay.c")]
    # The optimiser would otherwise take out a write through a pointer that a mutant has just found to be null.
    flags = ["-w", "-O1", "-fsanitize=address", "-fno-delete-null-pointer-checks", f"-I{source}"]
    subprocess.run([CLANG, *flags, *files, "-lm"], cwd=folder, check=True)
    environment = os.environ | {"ASAN_OPTIONS": "detect_leaks=0:symbolize=0:hard_rss_limit_mb=2048"}
    try:
        ran = subprocess.run(
            ["./a.out"], input=inputs.encode(), cwd=folder, env=environment, capture_output=True, timeout=2, check=False
        )
    except subprocess.TimeoutExpired:
        return True
    return ran.returncode != 0


def mutants(_: list[str] | None) -> str:
    folder, inputs = campaign(CJSON)
    tested, seconds = ask(folder, "mutants", "-j", "1")
    start, verdicts = time.monotonic(), Counter[str]()
    for mutant in random.Random(1).sample(tested["mutants"], SAMPLE):
        own, theirs = mutant["verdict"] in ("crash", "hang", "status", "output"), is_killed(folder, mutant, inputs)
        verdicts[("killed" if own else "alive") if own == theirs else f"differs: {mutant}"] += 1
    each, own_each = (time.monotonic() - start) / SAMPLE, seconds / len(tested["mutants"])
    return (
        f"{tested['counts']}\n\nSquall took {seconds:.1f} s, and a rebuild {each:.2f} s for each mutant: "
        f"{each / own_each:.0f} times as long. The sample: {dict(verdicts)}"
    )
