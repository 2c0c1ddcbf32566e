"""Runs trials, each with its whole process tree pinned to a core of its own."""

import json
import os
import queue
import random
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass

from .fuzzers import Fuzzer, TrialSetup


@dataclass
class Result:
    seconds: float
    crashed: bool
    peak_megabytes: float
    statistics: dict[str, float]
    saved: list[tuple[float, str]]


@dataclass(frozen=True)
class Trial:
    fuzzer: Fuzzer
    setup: TrialSetup
    seconds: int
    cores: int = 1

    def done(self) -> bool:
        return (self.setup.folder / "result.json").exists()

    def result(self) -> Result:
        return Result(**json.loads((self.setup.folder / "result.json").read_text()))

    def run(self, cores: str) -> None:
        setup = self.setup
        shutil.rmtree(setup.folder, ignore_errors=True)
        setup.target.write_seeds(setup.folder / "seeds")
        if setup.max_len:
            (setup.folder / "seeds/full").write_bytes(random.Random(setup.seed).randbytes(setup.max_len))
        start, peak = time.time(), 0
        # A fuzzer that stops at a crash is started again on its corpus, for the time that is left.
        while (left := round(start + self.seconds - time.time())) > 0:
            with (setup.folder / "log").open("ab") as log:
                command = ["taskset", "-c", cores, *self.fuzzer.command(setup, left)]
                process = subprocess.Popen(command, cwd=setup.folder, stdout=log, stderr=log)
                _, status, usage = os.wait4(process.pid, 0)
            process.returncode = os.waitstatus_to_exitcode(status)
            if process.returncode == 2:
                raise SystemExit(f"{self.fuzzer.name} failed: see {setup.folder}/log")
            peak = max(peak, usage.ru_maxrss)
            seconds = time.time() - start
            if setup.until_crash and any(self.fuzzer.crashes(setup)):
                break
        saved = [(found, str(path)) for found, path in self.fuzzer.saved(setup, start) if found <= self.seconds]
        result = Result(seconds, any(self.fuzzer.crashes(setup)), peak / 1024, self.fuzzer.statistics(setup), saved)
        (setup.folder / "result.json").write_text(json.dumps(asdict(result)))


def run_all(trials: list[Trial], lanes: int) -> None:
    """A trial on several cores needs the machine to itself, which means one lane."""
    cores = sorted(os.sched_getaffinity(0))
    free: queue.SimpleQueue[int] = queue.SimpleQueue()
    for lane in range(lanes):
        free.put(lane)

    def run(trial: Trial) -> None:
        lane = free.get()
        print(trial.setup.folder, file=sys.stderr)
        try:
            trial.run(",".join(map(str, cores[lane : lane + trial.cores])))
        finally:
            free.put(lane)

    with ThreadPoolExecutor(lanes) as pool:
        list(pool.map(run, trials))
