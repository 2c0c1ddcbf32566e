"""Crates with cargo-fuzz targets, and how cargo-fuzz and Squall build them."""

import os
import re
import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from .fuzzers import PEERS, SQUALL, LibFuzzer, Squall
from .targets import CLANG, WORK, Target, own_seeds
from .toolchain import HERE, Builder

PROJECT = WORK / "crates"
CARGO_FUZZ = "0.13.1"
# For each crate: its version, and what is done with a `text`.
HARNESSES = {
    "pulldown-cmark": (
        "0.13.0",
        "let parser = pulldown_cmark::Parser::new_ext(text, pulldown_cmark::Options::all());"
        "pulldown_cmark::html::push_html(&mut String::new(), parser);",
    ),
    "toml_edit": ("0.22.27", "let _ = text.parse::<toml_edit::DocumentMut>().map(|document| document.to_string());"),
    "regex-syntax": ("0.8.5", "let _ = regex_syntax::parse(text);"),
}


def write_project() -> None:
    package = '[package]\nname = "{}"\nversion = "0.0.0"\nedition = "2021"\n'
    fuzz = (
        package.format("crates-fuzz")
        + '[package.metadata]\ncargo-fuzz = true\n[workspace]\n[dependencies]\nlibfuzzer-sys = "0.4"\n'
    )
    fuzz += "".join(f'{name} = "={version}"\n' for name, (version, _) in HARNESSES.items())
    fuzz += "".join(f'[[bin]]\nname = "{name}"\npath = "{name}.rs"\n' for name in HARNESSES)
    contents = {"Cargo.toml": package.format("crates") + "[workspace]\n", "src/lib.rs": "", "fuzz/Cargo.toml": fuzz}
    for name, (_, body) in HARNESSES.items():
        contents[f"fuzz/{name}.rs"] = f"#![no_main]\nlibfuzzer_sys::fuzz_target!(|text: &str| {{ {body} }});\n"
    for name, text in contents.items():
        path = PROJECT / name
        if not path.exists() or path.read_text() != text:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)


@dataclass(frozen=True)
class WithCargoFuzz:
    sanitizer: str

    def build(self, target: Target, source: Path) -> Path:
        write_project()
        if not (PEERS / "bin/cargo-fuzz").exists():
            subprocess.run(["cargo", "install", "--debug", "--root", PEERS, f"cargo-fuzz@{CARGO_FUZZ}"], check=True)
        keeper, folder = PROJECT / "keep_corpus.o", PROJECT / self.sanitizer
        subprocess.run([CLANG, "-fPIC", "-c", HERE / "keep_corpus.c", "-o", keeper], check=True)
        variables = {"RUSTC_BOOTSTRAP": "1", "RUSTFLAGS": f"-Clink-arg=-Wl,--wrap=unlink,{keeper}"}
        flags = ["--sanitizer", self.sanitizer, "--target-dir", str(folder), target.name]
        subprocess.run([PEERS / "bin/cargo-fuzz", "build", *flags], cwd=PROJECT, env=os.environ | variables, check=True)
        return folder / "x86_64-unknown-linux-gnu/release" / target.name


class WithSquall:
    def build(self, target: Target, source: Path) -> Path:
        write_project()
        subprocess.run([SQUALL, "build"], cwd=PROJECT, check=True, stdout=subprocess.DEVNULL)
        return PROJECT / "fuzz/target/squall" / target.name


class CargoFuzz(LibFuzzer):
    def __init__(self, sanitizer: str) -> None:
        self.sanitizer = sanitizer
        self.name = f"cargo-fuzz -s {sanitizer}"

    def toolchains(self, target: Target, sanitizers: bool) -> list[Builder]:
        return [WithCargoFuzz(self.sanitizer)]


class CargoSquall(Squall):
    def toolchains(self, target: Target, sanitizers: bool) -> list[Builder]:
        return [WithSquall()]


def grader(name: str) -> Callable[[list[str]], int]:
    """Counts edges as cargo-fuzz does, on its own build."""

    def count(inputs: list[str]) -> int:
        with tempfile.TemporaryDirectory() as folder:
            for number, path in enumerate(inputs):
                (Path(folder) / str(number)).symlink_to(path)
            program = PROJECT / "none/x86_64-unknown-linux-gnu/release" / name
            log = subprocess.run(
                [program, "-runs=0", folder], cwd=PROJECT, capture_output=True, text=True, check=True
            ).stderr
        return int(re.findall(r"INITED cov: (\d+)", log)[0])

    return count


SEEDS = {
    "pulldown-cmark": own_seeds("markdown"),
    "toml_edit": lambda _: [b'[wind]\nspeed = 12.5\ngusts = [14, 19]\nname = "gale"\n'],
    "regex-syntax": lambda _: [rb"^(wind|gust)[0-9]{1,3}\s*$"],
}
CRATES = [Target(name, None, "", SEEDS[name], grader=grader(name)) for name in HARNESSES]
