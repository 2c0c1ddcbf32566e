"""How each fuzzer builds a target, is started, and reports its runs."""

import json
import math
import os
import re
import subprocess
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from .targets import ROOT, WORK, Target
from .toolchain import HERE, Builder, Toolchain, clang

SQUALL = os.environ.get("SQUALL", str(ROOT / "target/release/squall"))
PEERS = WORK / "peers"
Command = list[str | Path]


@dataclass(frozen=True)
class TrialSetup:
    """What one fuzzer is given for one trial. The folder holds `seeds`, and gets everything that the fuzzer writes."""

    target: Target
    programs: list[Path]
    folder: Path
    seed: int
    until_crash: bool = False
    max_len: int | None = None

    def log(self) -> str:
        return (self.folder / "log").read_text(errors="replace")


class Fuzzer:
    name: str

    def toolchains(self, target: Target, sanitizers: bool) -> list[Builder]:
        raise NotImplementedError

    def command(self, setup: TrialSetup, seconds: int) -> Command:
        raise NotImplementedError

    def corpus(self, setup: TrialSetup) -> Path:
        return setup.folder / "corpus"

    def saved(self, setup: TrialSetup, start: float) -> list[tuple[float, Path]]:
        """Each corpus file, with the seconds from `start` until it was found."""
        return [(path.stat().st_mtime - start, path) for path in self.corpus(setup).iterdir()]

    def statistics(self, setup: TrialSetup) -> dict[str, float]:
        """At least `runs`."""
        raise NotImplementedError

    def crashes(self, setup: TrialSetup) -> Iterable[Path]:
        """What it has made for each crash."""
        raise NotImplementedError

    def seconds_to_crash(self, setup: TrialSetup) -> float:
        """From the trial's start, which follows the writing of its seeds, until a crash was saved."""
        births = subprocess.check_output(["stat", "--format=%.9W", setup.folder / "seeds", *self.crashes(setup)])
        start, *saved = map(float, births.split())
        return min(saved, default=math.inf) - start


class LibFuzzer(Fuzzer):
    name = "libFuzzer"

    def toolchains(self, target: Target, sanitizers: bool) -> list[Builder]:
        extra = ",address" if sanitizers else ""
        link = [f"-fsanitize=fuzzer{extra}", "-Wl,--wrap=unlink"]
        return [clang([f"-fsanitize=fuzzer-no-link{extra}"], link, [HERE / "keep_corpus.c"])]

    def command(self, setup: TrialSetup, seconds: int) -> Command:
        self.corpus(setup).mkdir(exist_ok=True)
        flags = [f"-max_total_time={seconds}", f"-seed={setup.seed}", "-print_final_stats=1"]
        if setup.max_len:
            flags += [f"-max_len={setup.max_len}", "-len_control=0", "-reduce_inputs=0"]
        return [setup.programs[0], *flags, self.corpus(setup), "seeds"]

    def statistics(self, setup: TrialSetup) -> dict[str, float]:
        figures = {"runs": float(sum(map(int, re.findall(r"number_of_executed_units: (\d+)", setup.log()))))}
        if length := re.search(r"mean length: (\S+)", setup.log()):
            figures["length"] = float(length[1])
        return figures

    def crashes(self, setup: TrialSetup) -> Iterable[Path]:
        return setup.folder.glob("crash-*")


class Honggfuzz(Fuzzer):
    name = "honggfuzz"

    def toolchains(self, target: Target, sanitizers: bool) -> list[Builder]:
        """The flags that its compiler wrapper would pass."""
        subprocess.run([HERE / "build-peers"], check=True)
        archives = [str(PEERS / "honggfuzz" / name / f"{name}.a") for name in ("libhfuzz", "libhfcommon")]
        symbols = subprocess.check_output(["nm", "--defined-only", archives[0]], text=True)
        wrapped = sorted(set(re.findall(r" __wrap_(\w+)", symbols)))
        compile = ["-fsanitize-coverage=trace-pc-guard,trace-cmp,trace-div,indirect-calls", "-fno-builtin"]
        link = [f"-Wl,--wrap={name}" for name in wrapped]
        link += ["-Wl,--whole-archive", archives[0], "-Wl,--no-whole-archive", archives[1], "-pthread"]
        return [clang(compile, link, [])]

    def command(self, setup: TrialSetup, seconds: int) -> Command:
        self.corpus(setup).mkdir(exist_ok=True)
        flags = ["-n1", "-P", "-v", "--run_time", str(seconds), "-i", "seeds", "-o", "corpus"]
        return [PEERS / "honggfuzz/honggfuzz", *flags, "--", setup.programs[0]]

    def statistics(self, setup: TrialSetup) -> dict[str, float]:
        return {"runs": sum(map(int, re.findall(r"Summary iterations:(\d+)", setup.log())))}

    def crashes(self, setup: TrialSetup) -> Iterable[Path]:
        return setup.folder.glob("SIG*")


class Afl(Fuzzer):
    """With CmpLog. With sanitizers, either the main binary has ASan, or in SAND mode a third one does."""

    def __init__(self, sand: bool = False) -> None:
        self.sand = sand
        self.name = "AFL++ SAND" if sand else "AFL++"

    def toolchains(self, target: Target, sanitizers: bool) -> list[Builder]:
        subprocess.run([HERE / "build-peers"], check=True)

        def toolchain(*settings: str) -> Toolchain:
            cc = ["env", "AFL_QUIET=1", *settings, str(PEERS / "AFLplusplus/afl-clang-fast")]
            return Toolchain(cc, [*cc[:-1], f"{cc[-1]}++"], [], [] if target.arguments else ["-fsanitize=fuzzer"])

        main = toolchain("AFL_USE_ASAN=1") if sanitizers and not self.sand else toolchain()
        sand = [toolchain("AFL_USE_ASAN=1", "AFL_LLVM_ONLY_FSRV=1")] if self.sand else []
        return [main, toolchain("AFL_LLVM_CMPLOG=1"), *sand]

    def command(self, setup: TrialSetup, seconds: int) -> Command:
        settings = ["AFL_NO_UI", "AFL_NO_AFFINITY", "AFL_SKIP_CPUFREQ", "AFL_I_DONT_CARE_ABOUT_MISSING_CRASHES"]
        settings += ["AFL_AUTORESUME", *(["AFL_BENCH_UNTIL_CRASH"] if setup.until_crash else [])]
        # Its input file is in memory, as its manual advises.
        memory = Path("/dev/shm") / f"squall-bench-{os.getpid()}-{abs(hash(setup.folder))}"
        script = 'mkdir "$AFL_TMPDIR" && "$@"; status=$?; rm -r "$AFL_TMPDIR"; exit $status'
        main, *others = setup.programs
        flags: Command = ["-V", str(seconds), "-s", str(setup.seed), "-i", "seeds", "-o", "out"]
        flags += [word for pair in zip(["-c", "-w"], others, strict=False) for word in pair]
        environment = [f"AFL_TMPDIR={memory}", *(f"{setting}=1" for setting in settings)]
        fuzz = [PEERS / "AFLplusplus/afl-fuzz", *flags, "--", main, *setup.target.arguments]
        return ["env", *environment, "sh", "-c", script, "sh", *fuzz]

    def saved(self, setup: TrialSetup, start: float) -> list[tuple[float, Path]]:
        """Trimming rewrites a file, so its time is read from its name."""
        files = (setup.folder / "out/default/queue").glob("id*")
        return [(int(re.findall(r"time:(\d+)", path.name)[0]) / 1000, path) for path in files]

    def statistics(self, setup: TrialSetup) -> dict[str, float]:
        text = (setup.folder / "out/default/fuzzer_stats").read_text()
        return {"runs": int(re.findall(r"execs_done +: (\d+)", text)[0])}

    def crashes(self, setup: TrialSetup) -> Iterable[Path]:
        return setup.folder.glob("out/default/crashes/id*")


class Squall(Fuzzer):
    name = "Squall"
    binary = SQUALL

    def toolchains(self, target: Target, sanitizers: bool) -> list[Builder]:
        return [self.toolchain(target, sanitizers)]

    def toolchain(self, target: Target, sanitizers: bool) -> Toolchain:
        flags = [] if sanitizers else ["-fno-sanitize=all"]
        link = flags if target.arguments else [*flags, "-fsanitize=fuzzer"]
        version = str(Path(self.binary).stat().st_mtime_ns)
        compile_version = "".join(path.read_text() for path in sorted(ROOT.glob("fuzzer/src/toolchain/*.rs")))
        return Toolchain([self.binary, "cc"], [self.binary, "c++"], flags, link, [], compile_version, version)

    def command(self, setup: TrialSetup, seconds: int) -> Command:
        flags = ["--time", f"{seconds}s", "--rng-seed", str(setup.seed), "-i", "seeds"]
        if setup.until_crash:
            flags.append("--until-finding")
        if setup.max_len:
            flags += ["--max-len", str(setup.max_len)]
        return [self.binary, "run", *flags, "--", setup.programs[0], *setup.target.arguments]

    def corpus(self, setup: TrialSetup) -> Path:
        return setup.folder / "squall-out" / setup.target.name / "corpus"

    def statistics(self, setup: TrialSetup) -> dict[str, float]:
        target = json.loads(subprocess.check_output([self.binary, "status", "--json"], cwd=setup.folder))["targets"][0]
        fields = {"runs": "executions", "length": "mean_length", "twin": "twin_share", "twin speed": "twin_speed"}
        return {name: target[field] for name, field in fields.items()}

    def crashes(self, setup: TrialSetup) -> Iterable[Path]:
        findings = json.loads(subprocess.check_output([self.binary, "findings", "--json"], cwd=setup.folder))
        return [Path(finding["input"]).parent for finding in findings if finding["kind"] == "crash"]


class AflAlone(Afl):
    """On one binary, with no CmpLog."""

    def toolchains(self, target: Target, sanitizers: bool) -> list[Builder]:
        return super().toolchains(target, sanitizers)[:1]


class SquallOnAfl(Squall):
    def toolchains(self, target: Target, sanitizers: bool) -> list[Builder]:
        return AflAlone().toolchains(target, sanitizers)
