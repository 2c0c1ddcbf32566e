"""Grades a corpus on a separate source-coverage build, so that no fuzzer grades itself."""

import bisect
import json
import math
import os
import subprocess
import tempfile
from functools import partial
from pathlib import Path

from .targets import Target
from .toolchain import HERE, Toolchain, clang


def toolchain(target: Target) -> Toolchain:
    driver = ["-Wl,--wrap=main"] if target.arguments else []
    # The counters are in a shared mapping of the profile, so that forks add to them.
    compile = ["-fprofile-instr-generate", "-fcoverage-mapping", "-mllvm", "-runtime-counter-relocation"]
    return clang(compile, ["-fprofile-instr-generate", *driver], [HERE / "replay.c"])


class Curve:
    """Branches covered over time, by the seeds and the files that a trial saved."""

    def __init__(self, target: Target, folder: Path, saved: list[tuple[float, str]]) -> None:
        self.measure = target.grader or partial(self.branches, toolchain(target).build(target, target.source()))
        self.arguments = target.arguments
        self.seeds = [str(path) for path in (folder / "seeds").iterdir()]
        self.saved = sorted(saved)
        self.cache_file = folder / "branches.json"
        self.cache: dict[str, int] = json.loads(self.cache_file.read_text()) if self.cache_file.exists() else {}

    def final(self) -> int:
        return self.after(len(self.saved))

    def time_to(self, goal: float) -> float:
        """Seconds until `goal` branches were covered; infinite if they never were."""
        if self.final() < goal:
            return math.inf
        count = bisect.bisect_left(range(len(self.saved)), goal, key=self.after)
        return self.saved[max(count - 1, 0)][0]

    def after(self, count: int) -> int:
        if str(count) not in self.cache:
            self.cache[str(count)] = self.measure(self.seeds + [path for _, path in self.saved[:count]])
            self.cache_file.write_text(json.dumps(self.cache))
        return self.cache[str(count)]

    def branches(self, program: Path, inputs: list[str]) -> int:
        with tempfile.TemporaryDirectory() as scratch:
            raw, merged = f"{scratch}/raw", f"{scratch}/merged"
            subprocess.run(
                [program, *self.arguments],
                input="".join(f"{path}\n" for path in inputs).encode(),
                env=os.environ | {"LLVM_PROFILE_FILE": f"{raw}%c"},
                cwd=scratch,
                capture_output=True,
                check=True,
            )
            subprocess.run(["llvm-profdata-19", "merge", "-sparse", raw, "-o", merged], check=True)
            export = ["llvm-cov-19", "export", "-summary-only", "-num-threads=1", "-ignore-filename-regex=replay.c"]
            summary = json.loads(subprocess.check_output([*export, f"-instr-profile={merged}", program]))
        return int(summary["data"][0]["totals"]["branches"]["covered"])
