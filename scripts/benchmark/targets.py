"""The programs that the fuzzers race on."""

import io
import os
import subprocess
import tarfile
import zipfile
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
    """Paths are relative to the Debian source package. Those of the library may be patterns."""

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


def compressed(_: Path) -> list[bytes]:
    texts = files(ROOT / "corpus/xml", "*") + files(ROOT / "corpus/sql", "*")
    return [subprocess.check_output(["zstd", "--no-check", "-19"], input=text) for text in texts]


# Only its test fonts are used.
HARFBUZZ = Target("harfbuzz", "harfbuzz", "", lambda _: [])


def fonts(_: Path) -> list[bytes]:
    folder = HARFBUZZ.source() / "test/api/fonts"
    return [(folder / name).read_bytes() for name in ("Roboto-Regular.abc.ttf", "SourceSansPro-Regular.abc.otf")]


def archives(_: Path) -> list[bytes]:
    text, tar, zipped = files(ROOT / "corpus/yaml", "*")[0], io.BytesIO(), io.BytesIO()
    with tarfile.open(fileobj=tar, mode="w") as archive:
        entry = tarfile.TarInfo("notes/a.yaml")
        entry.size = len(text)
        archive.addfile(entry, io.BytesIO(text))
    with zipfile.ZipFile(zipped, "w") as other:
        other.writestr(zipfile.ZipInfo("notes/a.yaml"), text)
    # The rest of the tar file is padding.
    return [tar.getvalue()[:2048], zipped.getvalue()]


# Other kinds of code than parsers of text: a decompressor, two interpreters, a font engine and an archive reader.
ZSTD = Target(
    "zstd",
    "libzstd",
    f"{OWN}/zstd.c",
    compressed,
    library=["lib/common/*.c", "lib/decompress/*.c"],
    flags=["-Ilib", "-DZSTD_DISABLE_ASM"],
)
SQLITE = Target(
    "sqlite",
    "sqlite3",
    f"{OWN}/sqlite.c",
    own_seeds("sql"),
    library=["sqlite3.c"],
    # Without this limit, one `printf` in SQL can ask for gigabytes, which is a hang with or without faults.
    flags=["-I.", "-O1", "-DSQLITE_PRINTF_PRECISION_LIMIT=1048576"],
    libraries=["-lm"],
    configure="./configure --disable-tcl && make sqlite3.c",
)
SQLITE_IN_MEMORY = replace(SQLITE, name="sqlite-memory", flags=[*SQLITE.flags, '-DDATABASE=":memory:"'])
FREETYPE = Target(
    "freetype",
    "freetype",
    f"{OWN}/freetype.c",
    fonts,
    library=c_files("ftsystem ftinit ftdebug ftbase ftbitmap ftglyph ftmm", "src/base")
    + c_files(
        "autofit/autofit bdf/bdf cff/cff cid/type1cid gzip/ftgzip lzw/ftlzw pcf/pcf pfr/pfr psaux/psaux "
        "pshinter/pshinter psnames/psnames raster/raster sdf/sdf sfnt/sfnt smooth/smooth svg/svg truetype/truetype "
        "type1/type1 type42/type42 winfonts/winfnt",
        "src",
    ),
    flags=["-Iinclude", "-DFT2_BUILD_LIBRARY"],
)
BSDTAR = Target(
    "bsdtar",
    "libarchive",
    "tar/bsdtar.c",
    archives,
    library=["libarchive/archive_*.c", "libarchive/xxhash.c", "libarchive/filter_fork_posix.c", "libarchive_fe/*.c"]
    + c_files("cmdline creation_set read subst util write", "tar"),
    flags=["-Ilibarchive", "-Ilibarchive_fe", "-Iconfigured", "-DHAVE_CONFIG_H"],
    libraries=["-lz", "-llzma", "-lbz2"],
    configure="cmake -Wno-dev -B configured -DENABLE_TEST=OFF "
    + " ".join(f"-DENABLE_{name}=OFF" for name in "OPENSSL LIBB2 LZ4 ZSTD LIBXML2 EXPAT ACL XATTR".split()),
    arguments=["-tvf", "@@"],
)
MUJS = Target("mujs", "mujs", "main.c", own_seeds("javascript"), ["one.c"], libraries=["-lm"], arguments=["@@"])
OTHER_HARNESSES = [ZSTD, SQLITE_IN_MEMORY, FREETYPE]
OTHER_PROGRAMS = [BSDTAR, MUJS]

# What a fuzzer's own work grows with: edges, the length of inputs, and the time of a run.
GLSLANG = Target(
    "glslang",
    "glslang",
    f"{OWN}/glslang.cc",
    own_seeds("shaders"),
    library=[f"glslang/{folder}/*.cpp" for folder in ("GenericCodeGen", "HLSL", "OSDependent/Unix")]
    + ["glslang/MachineIndependent/**/*.cpp", "OGLCompilersDLL/*.cpp", "SPIRV/*.cpp", "StandAlone/ResourceLimits.cpp"]
    + [f"../spirv-cross/spirv_{name}.cpp" for name in "cfg cross cross_parsed_ir parser glsl hlsl msl".split()],
    flags=["-I.", "-Iconfigured/include", "-DENABLE_HLSL", "-DENABLE_OPT=0", "-DNDEBUG"],
    configure="../../../scripts/fetch spirv-cross && cmake -Wno-dev -B configured -DENABLE_OPT=OFF -DENABLE_CTEST=OFF",
)
LARGE_FONT = "test/subset/data/expected/math/STIXTwoMath-Regular.default.retain-all-codepoint.ttf"
EXTREMES = [
    GLSLANG,
    replace(
        FREETYPE,
        name="freetype-1MB",
        shares_objects_with="freetype",
        seeds=lambda _: [(HARFBUZZ.source() / LARGE_FONT).read_bytes()],
    ),
    replace(SQLITE_IN_MEMORY, name="sqlite-50ms", shares_objects_with="sqlite-memory", entry=f"{OWN}/sqlite-slow.c"),
]
