"""The programs that the fuzzers race on, and the bugs planted in them."""

import os
import shutil
import subprocess
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
WORK = ROOT / "work"
CLANG = "clang-19"


def files(folder: Path, pattern: str) -> list[bytes]:
    return [path.read_bytes() for path in sorted(folder.glob(pattern))]


def own_seeds(kind: str) -> Callable[[Path], list[bytes]]:
    return lambda _: files(ROOT / "corpus" / kind, "*")


@dataclass(frozen=True)
class Target:
    """Paths are relative to the Debian source package."""

    name: str
    package: str | None
    entry: str
    seeds: Callable[[Path], list[bytes]]
    library: list[str] = field(default_factory=list)
    flags: list[str] = field(default_factory=list)
    libraries: list[str] = field(default_factory=list)
    configure: str = "true"
    shares_objects_with: str | None = None
    # A whole program has these, and a harness has none.
    arguments: list[str] = field(default_factory=list)
    # Counts what these files cover, where clang's source coverage cannot.
    grader: Callable[[list[str]], int] | None = None

    def source(self) -> Path:
        """Downloads and configures the package, once."""
        if self.package is None:
            return ROOT
        folder = WORK / "sources" / self.package
        stamp = folder / f".configured-{zlib.crc32(self.configure.encode())}"
        if not stamp.exists():
            subprocess.run([ROOT / "scripts/fetch", self.package], check=True)
            environment = os.environ | {"CC": CLANG}
            subprocess.run(
                self.configure, shell=True, cwd=folder, env=environment, check=True, stdout=subprocess.DEVNULL
            )
            stamp.touch()
        return folder

    def write_seeds(self, folder: Path) -> None:
        folder.mkdir(parents=True)
        for number, seed in enumerate(self.seeds(self.source())):
            (folder / f"seed{number}").write_bytes(seed)


def c_files(names: str, folder: str = ".") -> list[str]:
    return [f"{folder}/{name}.c" for name in names.split()]


OWN = ROOT / "targets/harnesses"
# Images of 32 by 32 pixels. Large ones would slow libFuzzer tenfold, since it does not weigh an input's time.
PNG_SEEDS = ["basn0g01.png", "basn2c08.png", "basn3p02.png", "ibasn4a08.png"]

EMPTY = Target("empty", None, f"{OWN}/empty.c", lambda _: [])
CJSON = Target(
    "cjson",
    "cjson",
    "fuzzing/cjson_read_fuzzer.c",
    # The harness wants four option characters in front and a NUL behind.
    lambda _: [b"1010" + seed + b"\0" for seed in files(ROOT / "corpus/json", "*")],
    library=["cJSON.c"],
    libraries=["-lm"],
)
LIBYAML = Target(
    "libyaml",
    "libyaml",
    f"{OWN}/libyaml.c",
    own_seeds("yaml"),
    library=c_files("api reader scanner parser loader", "src"),
    flags=["-Iinclude", "-Iconfigured/include", "-DHAVE_CONFIG_H"],
    configure="cmake -Wno-dev -B configured",
)
EXPAT = Target(
    "expat",
    "expat",
    "expat/fuzz/xml_parse_fuzzer.c",
    own_seeds("xml"),
    library=c_files("xmlparse xmlrole xmltok", "expat/lib"),
    flags=["-Iexpat/lib", "-Iconfigured", "-DENCODING_FOR_FUZZING=UTF-8"],
    configure="cmake -Wno-dev -S expat -B configured -DEXPAT_BUILD_DOCS=OFF && "
    "sed -i 's/^#define XML_DTD$/#define XML_DTD 1/' configured/expat_config.h",
)
LIBPNG = Target(
    "libpng",
    "libpng1.6",
    "contrib/oss-fuzz/libpng_read_fuzzer.cc",
    lambda source: [(source / "contrib/pngsuite" / name).read_bytes() for name in PNG_SEEDS],
    library=c_files(
        "png pngerror pngget pngmem pngread pngrio pngrtran pngrutil pngset pngtrans pngwio pngwrite pngwtran pngwutil"
    ),
    flags=["-I.", "-include", "stdlib.h"],
    libraries=["-lz"],
    # As in libpng's own fuzzing build, warnings are not printed.
    configure="grep -v PNG_CONSOLE_IO_SUPPORTED scripts/pnglibconf.h.prebuilt >pnglibconf.h",
)
LIBXML2 = Target(
    "libxml2",
    "libxml2",
    f"{OWN}/libxml2.c",
    own_seeds("xml"),
    library=c_files(
        "SAX entities encoding error parserInternals parser tree hash list xmlIO xmlmemory uri valid xlink "
        "HTMLparser HTMLtree debugXML xpath xpointer xinclude catalog globals threads c14n xmlstring buf xmlregexp "
        "xmlschemas xmlschemastypes xmlunicode xmlreader relaxng dict SAX2 xmlwriter legacy chvalid pattern xmlsave "
        "xmlmodule schematron"
    ),
    flags=["-I.", "-Iinclude", "-DHAVE_CONFIG_H", "-D_REENTRANT"],
    libraries=["-lm"],
    configure="./configure --without-python --without-zlib --without-lzma --without-http --without-ftp",
)
HARNESSES = [CJSON, LIBYAML, EXPAT, LIBPNG, LIBXML2]

# The search is not tuned on these.
CMARK = Target(
    "cmark",
    "cmark",
    "test/cmark-fuzz.c",
    # The harness wants its options and a width in front.
    lambda _: [bytes(8) + seed for seed in files(ROOT / "corpus/markdown", "*")],
    library=c_files(
        "blocks buffer cmark cmark_ctype commonmark houdini_href_e houdini_html_e houdini_html_u html inlines "
        "iterator latex man node references render scanners utf8 xml",
        "src",
    ),
    flags=["-Isrc", "-Iconfigured/src"],
    configure="cmake -Wno-dev -B configured -DCMARK_TESTS=OFF",
)
LUA = Target(
    "lua",
    "lua5.4",
    f"{OWN}/lua.c",
    own_seeds("lua"),
    library=c_files(
        "lapi lauxlib lcode lctype ldebug ldo ldump lfunc lgc llex lmem lobject lopcodes lparser lstate lstring "
        "ltable ltm lundump lvm lzio",
        "src",
    ),
    flags=["-Isrc"],
    libraries=["-lm"],
    configure="touch src/lua5.4-deb-multiarch.h",
)
PNG_CRC = replace(
    LIBPNG,
    name="libpng-crc",
    entry="with-crc.cc",
    configure=f"{LIBPNG.configure} && grep -v png_set_crc_action {LIBPNG.entry} >with-crc.cc",
)
UNTUNED = [CMARK, LUA, PNG_CRC]

XMLWF = replace(
    EXPAT,
    name="xmlwf",
    entry="expat/xmlwf/xmlwf.c",
    library=EXPAT.library + c_files("xmlfile codepage unixfilemap", "expat/xmlwf"),
    arguments=["@@"],
)
XMLLINT = replace(LIBXML2, name="xmllint", entry="xmllint.c", arguments=["--noout", "@@"])
RUN_LOADER = replace(LIBYAML, name="run-loader", entry="tests/run-loader.c", arguments=["@@"])
PROGRAMS = [XMLWF, XMLLINT, RUN_LOADER]


@dataclass(frozen=True)
class Bug:
    """One edit that gives a target a memory error which only AddressSanitizer sees."""

    name: str
    target: Target
    file: str
    old: str
    new: str

    def source(self) -> Path:
        folder = WORK / "sources" / f"planted-{self.name}"
        if not folder.exists():
            text = (self.target.source() / self.file).read_text()
            if self.old not in text:
                raise SystemExit(f"cannot plant {self.name}: {self.file} has changed")
            shutil.copytree(self.target.source(), folder, symlinks=True)
            (folder / self.file).write_text(text.replace(self.old, self.new, 1))
        return folder


HARNESS_BUGS = [
    # No new edge: the first two need only a longer number.
    Bug("json-long-number", CJSON, "cJSON.c", "allocate(number_string_length + 1)", "allocate(64)"),
    Bug("json-print-buffer", CJSON, "cJSON.c", "number_buffer[26]", "number_buffer[22]"),
    Bug("yaml-wide-character", LIBYAML, "src/yaml_private.h", "(string).pointer+5 <", "(string).pointer+1 <"),
    Bug("png-palette", LIBPNG, "pngrutil.c", "png_color palette[PNG_MAX_PALETTE_LENGTH]", "png_color palette[64]"),
    Bug("png-time", LIBPNG, "pngrutil.c", "png_byte buf[7];", "png_byte buf[6];"),
    Bug(
        "expat-group-depth",
        EXPAT,
        "expat/lib/xmlparse.c",
        "if (parser->m_prologState.level >= parser->m_groupSize) {",
        "if (parser->m_prologState.level > parser->m_groupSize || ! parser->m_groupSize) {",
    ),
]
PROGRAM_BUGS = [
    replace(bug, target=program)
    for bug in HARNESS_BUGS
    for program in PROGRAMS
    if program.package == bug.target.package
] + [
    Bug("yaml-deep-stack", RUN_LOADER, "src/yaml_private.h", "(stack).top != (stack).end", "(stack).top <= (stack).end")
]
