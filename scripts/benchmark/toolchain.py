"""Builds a target with one compiler and set of flags."""

import hashlib
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from .targets import CLANG, ROOT, WORK, Target

HERE = Path(__file__).parent


class Builder(Protocol):
    def build(self, target: Target, source: Path) -> Path: ...


@dataclass(frozen=True)
class Toolchain:
    cc: list[str]
    cxx: list[str]
    compile: list[str]
    link: list[str]
    support: list[Path] = field(default_factory=list)
    # Change when the compiler would make other objects, or link them differently.
    compile_version: str = ""
    version: str = ""

    def build(self, target: Target, source: Path) -> Path:
        """Builds the target, reusing objects and programs that were made the same way."""
        name = target.shares_objects_with or target.name
        folder = (
            WORK / "builds" / digest(repr((self.cc, self.compile, name, target.flags, source)) + self.compile_version)
        )
        program = folder / digest(repr((self.link, self.version, target.library))) / target.name
        if program.exists():
            return program
        program.parent.mkdir(parents=True, exist_ok=True)

        def compile_one(file: str) -> Path:
            output = folder / f"{Path(file).stem}.o"
            if not output.exists():
                compiler = self.cxx if file.endswith((".cc", ".cpp")) else self.cc
                flags = ["-O2", "-g", "-w", *self.compile, *target.flags]
                subprocess.run([*compiler, *flags, "-c", file, "-o", output], cwd=source, check=True)
            return output

        library = [str(path.relative_to(source)) for name in target.library for path in sorted(source.glob(name))]
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            objects = list(pool.map(compile_one, [target.entry, *library, *map(str, self.support)]))
        linker = self.cxx if target.entry.endswith(".cc") else self.cc
        subprocess.run([*linker, *objects, *self.link, *target.libraries, "-o", program], check=True)
        return program


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def clang(compile: list[str], link: list[str], support: list[Path]) -> Toolchain:
    return Toolchain([CLANG], [CLANG.replace("clang", "clang++")], compile, link, support)


def build_revision(wanted: str | None) -> str:
    """The path of Squall's binary for a git revision, by default the last release. A binary's path is also accepted."""
    command = [str(ROOT / "scripts/build-revision"), *([wanted] if wanted else [])]
    result = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
    if result.returncode:
        raise SystemExit(2)
    return result.stdout.strip()
