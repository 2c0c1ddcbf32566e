"""Times each command on a small library and a large one, at the usual size and at ten times that."""

import itertools
import json
import random
import resource
import shutil
import subprocess
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from .fuzzers import SQUALL, Squall
from .tables import table
from .targets import CLANG, GLSLANG, WORK, ZSTD, Target
from .toolchain import HERE

MARK = b"<<the mark>>"
# Each with its largest source file.
SUBJECTS = [(ZSTD, "lib/decompress/zstd_decompress_block.c"), (GLSLANG, "glslang/MachineIndependent/ParseHelper.cpp")]
Row = tuple[str, str]


def seconds(folder: Path, *words: str | Path) -> str:
    start = time.monotonic()
    ran = subprocess.run([SQUALL, *words], cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if ran.returncode not in (0, 1):
        raise SystemExit(f"squall {words[0]} failed in {folder}: {ran.stderr}")
    return f"{time.monotonic() - start:.2f}"


def processor_seconds(command: list[str], folder: Path) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(command, cwd=folder, check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def fresh(name: str) -> Path:
    folder = WORK / "trials/commands" / name
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    return folder


def copies(inputs: list[bytes], count: int, folder: Path, ending: bytes = b"") -> Path:
    """Files that differ only after the end of their format."""
    folder.mkdir(parents=True, exist_ok=True)
    for number, contents in zip(range(count), itertools.cycle(inputs)):
        (folder / f"copy{number}").write_bytes(contents + b"%d" % number + ending)
    return folder


def on_library(target: Target, largest: str) -> Iterator[Row]:
    folder, source = fresh(target.name), target.source()
    flags = ["-O2", "-g", "-w", *target.flags, "-c", largest, "-o", str(folder / "largest.o")]
    own, plain = (processor_seconds([*compiler, *flags], source) for compiler in ([SQUALL, "cc"], [CLANG]))
    yield "`cc` on the largest file, in processor time; clang", f"{own:.1f}; {plain:.1f}"

    toolchain = Squall().toolchain(target, True)
    link = [*toolchain.link, "-Wl,--wrap=LLVMFuzzerTestOneInput"]
    program = replace(toolchain, link=link, support=[HERE / "marked.c"]).build(target, source)
    target.write_seeds(folder / "seeds")
    yield "`run`, to the end of the seeds", seconds(folder, "run", "--runs", "0", "-i", "seeds", "--", program)
    seconds(folder, "run", "--time", "5s", "--fail-on", "none")
    corpus = folder / "squall-out" / target.name / "corpus"
    inputs = [contents for contents in (path.read_bytes() for path in sorted(corpus.iterdir())) if MARK not in contents]
    status = json.loads(subprocess.check_output([SQUALL, "status", "--json"], cwd=folder))["targets"][0]
    yield "Edges; mean bytes of an input", f"{status['total_edges']:,}; {sum(map(len, inputs)) // len(inputs):,}"

    times: dict[str, list[str]] = {}
    for scale in (1, 10):
        shutil.rmtree(corpus)
        copies(inputs, 1000 * scale, corpus)
        crashes = copies(inputs, 100 * scale, folder / f"crashes{scale}", MARK)
        padding = random.Random(1).randbytes(50_000 * scale)
        (folder / "long").write_bytes(max(inputs, key=len) + padding + MARK + padding)
        if scale == 1:
            yield "`coverage`, with its build", seconds(folder, "coverage")
        for name, words in {
            "Resuming 1,000 inputs; 10,000": ["run", "--runs", "0"],
            "`corpus minimize`, the same": ["corpus", "minimize", "--to", f"few{scale}"],
            "`coverage`, the same": ["coverage", "--html", "coverage.html"],
            "`report`, the same": ["report", "--to", "report.html"],
            "`watch`, the same": ["watch"],
            "`triage` of 100 files; 1,000": ["triage", "-C", f"sorted{scale}", str(crashes), "--", str(program)],
            "`minimize` of 100 kB; 1 MB": ["minimize", "long", "--to", f"short{scale}", "--", str(program)],
        }.items():
            times.setdefault(name, []).append(seconds(folder, *words))
        if scale == 1:
            mutants = ["mutants", "--only", Path(largest).name, "--time", "10s"]
            yield "`mutants --time 10s` of the largest file, with its build", seconds(folder, *mutants)
    yield from ((name, "; ".join(pair)) for name, pair in times.items())


def stressing() -> Iterator[Row]:
    for what, command, sizes in [
        ("`stress -- tar`, on 100 files; 1,000", ["tar", "-cf", "all.tar", "files"], [(100, 2000), (1000, 2000)]),
        ("`stress -- zstd --rm`, on 2 MB; 20 MB", ["zstd", "-q", "--rm", "files/copy0"], [(1, 2 << 20), (1, 20 << 20)]),
    ]:
        times = []
        for count, size in sizes:
            folder = fresh("stress")
            copies([random.Random(1).randbytes(size // 2).hex().encode()], count, folder / "data/files")
            times.append(seconds(folder, "stress", "--data", "data", "--", *command))
        yield what, "; ".join(times)


def run(names: list[str] | None) -> str:
    subjects = [subject for subject in SUBJECTS if not names or subject[0].name in names]
    columns = [dict(on_library(*subject)) for subject in subjects]
    rows = ([name, *(column[name] for column in columns)] for name in next(iter(columns), {}))
    tables = [table(["Seconds", *(target.name for target, _ in subjects)], rows)]
    if not names or "stress" in names:
        tables.append(table(["Command", "Seconds"], stressing()))
    return "\n\n".join(tables)
