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

from .fuzzers import Fuzzer, Job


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
    job: Job
    seconds: int
    cores: int = 1

    def done(self) -> bool:
        return (self.job.folder / "result.json").exists()

    def result(self) -> Result:
        return Result(**json.loads((self.job.folder / "result.json").read_text()))

    def run(self, cores: str) -> None:
        job = self.job
        shutil.rmtree(job.folder, ignore_errors=True)
        job.target.write_seeds(job.folder / "seeds")
        if job.max_len:
            (job.folder / "seeds/full").write_bytes(random.Random(job.seed).randbytes(job.max_len))
        start, peak = time.time(), 0
        # A fuzzer that stops at a crash is started again on its corpus, for the time that is left.
        while (left := round(start + self.seconds - time.time())) > 0:
            with (job.folder / "log").open("ab") as log:
                command = ["taskset", "-c", cores, *self.fuzzer.command(job, left)]
                process = subprocess.Popen(command, cwd=job.folder, stdout=log, stderr=log)
                _, status, usage = os.wait4(process.pid, 0)
            process.returncode = os.waitstatus_to_exitcode(status)
            if process.returncode == 2:
                raise SystemExit(f"{self.fuzzer.name} failed: see {job.folder}/log")
            peak = max(peak, usage.ru_maxrss)
            seconds = time.time() - start
            if job.until_crash and any(self.fuzzer.crashes(job)):
                break
        saved = [(found, str(path)) for found, path in self.fuzzer.saved(job, start) if found <= self.seconds]
        result = Result(seconds, any(self.fuzzer.crashes(job)), peak / 1024, self.fuzzer.statistics(job), saved)
        (job.folder / "result.json").write_text(json.dumps(asdict(result)))


def run_all(trials: list[Trial], lanes: int) -> None:
    """A trial on several cores needs the machine to itself, which means one lane."""
    cores = sorted(os.sched_getaffinity(0))
    free: queue.SimpleQueue[int] = queue.SimpleQueue()
    for lane in range(lanes):
        free.put(lane)

    def run(trial: Trial) -> None:
        lane = free.get()
        print(trial.job.folder, file=sys.stderr)
        try:
            trial.run(",".join(map(str, cores[lane : lane + trial.cores])))
        finally:
            free.put(lane)

    with ThreadPoolExecutor(lanes) as pool:
        list(pool.map(run, trials))
