"""Shows where a worker's processor time goes, by sampling with perf."""

import json
import re
import shutil
import subprocess
from collections import Counter
from pathlib import Path

from .fuzzers import SQUALL, Squall
from .tables import table
from .targets import HARNESSES, OTHER_HARNESSES, OTHER_PROGRAMS, PROGRAMS, WORK, Target

SECONDS = 10
PARTS = ["The target and its libraries", "The runtime", "The kernel, for those", "The twin", "The engine"]
TARGET, RUNTIME, KERNEL, TWIN, ENGINE = PARTS


def shares(data: Path) -> Counter[str]:
    """A process counts as the twin's if it was ever seen in the twin's files, and so for the fast variant."""
    fields = ["perf", "script", "--input", str(data), "--fields", "pid,ip,sym,dso"]
    lines = subprocess.check_output(fields, text=True, errors="replace", stderr=subprocess.DEVNULL)
    samples = re.findall(r"^ *(\d+) +(\w+) (.*) \((.*)\)$", lines, re.MULTILINE)
    twins = {pid for pid, _, _, file in samples if "/twin/" in file or "libclang_rt" in file}
    engines = {pid for pid, _, _, file in samples if Path(file).name == Path(SQUALL).name}

    def part(pid: str, address: str, symbol: str, _: str) -> str:
        if pid in twins or pid in engines:
            return TWIN if pid in twins else ENGINE
        if len(address) == 16 and address.startswith("ffff"):
            return KERNEL
        return RUNTIME if "squall" in symbol or symbol.startswith(("core::", "<core::")) else TARGET

    return Counter(part(*sample) for sample in samples)


def row(target: Target) -> list[str]:
    folder = WORK / "trials/split" / target.name
    shutil.rmtree(folder, ignore_errors=True)
    target.write_seeds(folder / "seeds")
    program = Squall().toolchain(target, False).build(target, target.source())
    record = "taskset -c 0 perf record --event cpu-clock --freq 997 --no-buildid --output perf.data --".split()
    fuzz = [SQUALL, "run", "--time", f"{SECONDS}s", "--rng-seed", "1", "--fail-on", "none", "-i", "seeds"]
    subprocess.run([*record, *fuzz, "--", program, *target.arguments], cwd=folder, capture_output=True, check=True)
    counts = shares(folder / "perf.data")
    status = json.loads(subprocess.check_output([SQUALL, "status", "--json"], cwd=folder))["targets"][0]
    cells = [f"{counts[part] / counts.total():.0%}" for part in PARTS]
    return [target.name, f"{status['executions_per_second']:,.0f}", *cells]


def run(names: list[str] | None) -> str:
    targets = HARNESSES + OTHER_HARNESSES + PROGRAMS + OTHER_PROGRAMS
    return table(["Target", "Runs/s", *PARTS], (row(target) for target in targets if not names or target.name in names))
