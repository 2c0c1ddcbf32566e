"""Builds real programs with their own build systems, and shows how each runs and whether rewinding changes it."""

import json
import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from .fuzzers import SQUALL
from .tables import table
from .targets import ROOT, WORK

SECONDS = 5
CMAKE = "cmake -Wno-dev -B built -DCMAKE_BUILD_TYPE=RelWithDebInfo"
TEXT = f"{ROOT}/corpus/markdown/forecast.md"


@dataclass(frozen=True)
class Program:
    package: str
    nature: str
    build: str
    command: str
    # Writes one seed to standard output.
    seed: str


PROGRAMS = [
    Program(
        "expat",
        "C, writes a file",
        f"{CMAKE} -S expat -DEXPAT_BUILD_DOCS=OFF && sed -i 's/^#define XML_DTD$/& 1/' built/expat_config.h "
        "&& make -C built xmlwf",
        "built/xmlwf/xmlwf -d . @@",
        f"cat {ROOT}/corpus/xml/doctype.xml",
    ),
    Program("libyaml", "C", f"{CMAKE} && make -C built run-dumper", "built/run-dumper @@", f"cat {ROOT}/corpus/yaml/*"),
    Program(
        "cmark", "C", f"{CMAKE} -DCMARK_TESTS=OFF -DCMARK_SHARED=OFF && make -C built", "built/src/cmark", f"cat {TEXT}"
    ),
    Program("original-awk", "C, an interpreter", "make", "./a.out {print$2,length}", f"cat {TEXT}"),
    Program("jhead", "C", "make", "./jhead -v @@", r"printf '\377\330\377\341\0\20Exif\0\0II*\0\10\0\0\0\377\332\0\2'"),
    Program("giflib", "C", "make giftext", "./giftext -c -r @@", "cat pic/x-trans.gif"),
    Program(
        "pngcheck",
        "C",
        "make -f Makefile.unx pngcheck",
        "./pngcheck -vt @@",
        f"cat {WORK}/sources/libpng1.6/contrib/pngsuite/basn0g01.png",
    ),
    Program("figlet", "C, loads a font first", "make figlet", "./figlet -d fonts", "echo gale"),
    Program("bzip2", "C, writes a file", "make bzip2", "./bzip2 -dk @@.bz2", f"./bzip2 <{TEXT}"),
    Program("unzip", "C, writes files", "make -f unix/Makefile unzips", "./unzip -o @@.zip", "cat testmake.zip"),
    Program("tinyxml2", "C++", "make xmltest", "./xmltest @@", f"cat {ROOT}/corpus/xml/elements.xml"),
    Program("pbzip2", "C++, threads", "make CXX='c++ -std=gnu++98'", "./pbzip2 -p2 -dc @@.bz2", f"./pbzip2 -c {TEXT}"),
    Program("moreutils", "C, forks", "make ifne", "./ifne cat", "echo gale"),
]


def row(program: Program) -> list[str]:
    folder = WORK / "survey" / program.package
    subprocess.run([ROOT / "scripts/fetch", "libpng1.6", program.package], check=True)
    shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(WORK / "sources" / program.package, folder, symlinks=True)

    def squall(*arguments: str | Path) -> str:
        environment = os.environ | {"MAKEFLAGS": f"-j{os.cpu_count()}"}
        ran = subprocess.run([SQUALL, *arguments], cwd=folder, env=environment, capture_output=True, text=True)
        if ran.returncode > 1:
            raise SystemExit(f"{program.package}: {ran.stderr}")
        return ran.stdout

    squall("build", "--", "sh", "-c", f"{program.build} && {program.seed} >seed")

    def fuzz(campaign: str, *options: str) -> dict[str, object]:
        squall("run", "-C", campaign, "-j1", "--rng-seed", "1", "-i", "seed", *options, "--", *program.command.split())
        return dict(json.loads(squall("status", "--json", "-C", campaign))["targets"][0])

    chosen = fuzz("chosen", "--time", str(SECONDS))
    forked = fuzz("forked", "--time", str(SECONDS), "--mode", "fork")
    audit = json.loads(squall("corpus", "audit", "--json", "-C", "chosen"))[0]
    same = audit["reused"] - audit["varying"] - len(audit["differences"])
    return [
        f"`{program.command.split('/')[-1].replace('a.out', 'awk')}`",
        program.nature,
        f"{chosen['mode']}" + (f": {chosen['mode_reason']}" if chosen["mode_reason"] else ""),
        *(f"{status['executions_per_second']:,.0f}" for status in (chosen, forked)),
        *(f"{count:,}" for count in (audit["entries"], audit["reused"], same, audit["varying"])),
    ]


def run(names: list[str] | None) -> str:
    header = ["Program", "Kind", "Mode", "Runs/s", "With `--mode fork`", "Corpus", "Rewound", "Same", "Vary anyway"]
    return table(header, [row(program) for program in PROGRAMS if not names or program.package in names])
