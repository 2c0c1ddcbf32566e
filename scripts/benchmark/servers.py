"""Network programs: rewinding against the same engine with a new process and real sockets for each case."""

import json
import os
import shutil
import statistics
import subprocess
from pathlib import Path

from .fuzzers import SQUALL
from .targets import WORK

ROOT = Path(__file__).parents[2]
SECONDS = 30
TRIALS = 3
NAMES = ["--address=/test/10.0.0.1", "--txt-record=a.test,hello", "--mx-host=test,mail.test"]
PROGRAMS = {
    "lighttpd": ("--serve=tcp:8080", ["-D", "-f", str(ROOT / "targets/servers/lighttpd.conf")]),
    "dnsmasq": ("--serve=udp:53", ["-d", "-R", "-h", "-8", "-", "-C", "/dev/null", *NAMES]),
    "memcached": ("--serve=tcp:11211", ["-u", "root", "-t", "1", "-m", "16"]),
    "tnftp": ("--connect=tcp:8080", ["-o", "-", "http://127.0.0.1:8080/page"]),
}
Record = dict[str, float]


def trial(name: str, seed: int) -> list[list[Record]]:
    """The progress of the default mode and of the baseline, which run at once, each on a core."""
    option, arguments = PROGRAMS[name]
    folders = [WORK / "trials/servers" / f"{name}-{mode}-{seed}" for mode in ("default", "fork")]
    cores, runs = sorted(os.sched_getaffinity(0)), []
    for index, (folder, mode) in enumerate(zip(folders, ([], ["--mode=fork"]), strict=True)):
        shutil.rmtree(folder, ignore_errors=True)
        flags = [option, *mode, "-j1", f"--time={SECONDS}", f"--rng-seed={seed}", "--fail-on=none", f"-C{folder}"]
        command = [str(SQUALL), "run", *flags, f"-i{ROOT}/corpus/servers/{name}", "--", f"{ROOT}/work/servers/{name}"]
        pinned = ["taskset", "-c", str(cores[(index + seed) % len(cores)]), *command, *arguments]
        variables = os.environ | {"SITE": str(ROOT / "targets/servers/site")}
        runs.append(subprocess.Popen(pinned, env=variables, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL))
    if any([run.wait() for run in runs]):
        raise SystemExit(f"{name} did not run")
    logs = [(folder / name / "progress.log").read_text().splitlines() for folder in folders]
    records = [[json.loads(line.split(" ", 1)[1]) for line in log] for log in logs]
    return [[record for record in log if record["elapsed_seconds"] <= SECONDS] for log in records]


def run(names: list[str] | None) -> str:
    subprocess.run([ROOT / "scripts/build-servers"], check=True, stdout=subprocess.DEVNULL)
    lines = ["| Program | Runs/s | Baseline | Ratio | Edges | Baseline | Seconds to the baseline's edges |"]
    lines.append("| --- " * 7 + "|")
    for name in [name for name in PROGRAMS if not names or name in names]:
        rows = []
        for own, baseline in (trial(name, seed) for seed in range(1, TRIALS + 1)):
            speeds = [log[-1]["executions_per_second"] for log in (own, baseline)]
            reached = (record["elapsed_seconds"] for record in own if record["edges"] >= baseline[-1]["edges"])
            rows.append([*speeds, speeds[0] / speeds[1], own[-1]["edges"], baseline[-1]["edges"], next(reached, 1e999)])
        *counts, seconds = (statistics.median(column) for column in zip(*rows, strict=True))
        lines.append(f"| {name} | " + " | ".join(f"{count:,.0f}" for count in counts) + f" | {seconds:.1f} |")
    return "\n".join(lines)
