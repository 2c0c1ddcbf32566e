"""Crashing inputs for bugs planted in real parsers. Each input is labelled with the patch that makes it pass."""

import random
import shutil
import subprocess
from collections.abc import Iterable
from dataclasses import dataclass, replace
from hashlib import sha1
from pathlib import Path

from .fuzzers import SQUALL, Squall
from .targets import CJSON, CMARK, EXPAT, LIBYAML, LUA, WORK, Target
from .toolchain import HERE, clang, digest

MOST_FOR_A_BUG = 80
EDITS_FOR_A_BUG = 100
RUNS = 400_000
RUNS_WITH_BUGS = 60_000

# The file, the line, what is there, and what takes its place. BUG is 1, or 0 once the bug is patched.
Edit = tuple[str, int, str, str]


@dataclass(frozen=True)
class Parser:
    clean: Target
    edits: list[Edit]

    @property
    def target(self) -> Target:
        return replace(self.clean, flags=[*self.clean.flags, "-include", str(HERE / "planted.h")])

    @property
    def folder(self) -> Path:
        return WORK / "planted" / f"{self.clean.name}-{digest(repr(self.edits))}"

    def source(self) -> Path:
        folder = self.folder / "source"
        if not folder.exists():
            shutil.copytree(self.clean.source(), folder, symlinks=True)
            for number, (file, line, old, new) in enumerate(self.edits):
                lines = (folder / file).read_text().split("\n")
                if old not in lines[line - 1]:
                    shutil.rmtree(folder)
                    raise SystemExit(f"cannot plant a bug: line {line} of {file} has changed")
                lines[line - 1] = lines[line - 1].replace(old, new.replace("BUG", f"PLANTED({number})"), 1)
                (folder / file).write_text("\n".join(lines))
        return folder

    def with_asan(self, driver: bool = False) -> Path:
        """A plain libFuzzer build, or the program that labels inputs."""
        link = "-fsanitize=address," + ("fuzzer-no-link" if driver else "fuzzer")
        toolchain = clang(["-fsanitize=address,fuzzer-no-link"], [link], [HERE / "label.c"] if driver else [])
        return toolchain.build(self.target, self.source())

    def with_squall(self) -> Path:
        return Squall().toolchain(self.target, True).build(self.target, self.source())

    def label_into(self, folder: Path, candidates: Iterable[Path]) -> None:
        paths = "".join(f"{path}\n" for path in sorted(candidates))
        command: list[str | Path] = [self.with_asan(driver=True), str(len(self.edits))]
        for line in subprocess.check_output(command, input=paths, text=True).splitlines():
            bug, path = line.split(" ", 1)
            if len(list(folder.glob(f"crash-{bug}-*"))) < MOST_FOR_A_BUG:
                shutil.copy(path, folder / f"crash-{bug}-{sha1(Path(path).read_bytes()).hexdigest()}")

    def crashes(self) -> Path:
        """A folder of files, each named crash-BUG-HASH.

        They come from fuzzing the parser without its bugs and with them, and from random edits of those.
        """
        folder, partial, edited = (self.folder / name for name in ("crashes", "partial", "edited"))
        if folder.exists():
            return folder
        if not partial.exists():
            partial.mkdir(parents=True)
            self.label_into(partial, corpus(self.clean).iterdir())
        fuzz(self.target, self.with_squall(), self.folder / "campaign", RUNS_WITH_BUGS, corpus(self.clean))
        self.label_into(partial, self.folder.glob("campaign/squall-out/*/findings/*/" + "?" * 40))
        edited.mkdir(exist_ok=True)
        chance, others = random.Random(1), [path.read_bytes() for path in sorted(corpus(self.clean).iterdir())]
        for bug in range(len(self.edits)):
            parents = [path.read_bytes() for path in sorted(partial.glob(f"crash-{bug}-*"))]
            for number in range(EDITS_FOR_A_BUG if 0 < len(parents) < MOST_FOR_A_BUG // 2 else 0):
                parent, other = chance.choice(parents), chance.choice(others)
                at, start = chance.randint(0, len(parent)), chance.randint(0, len(other))
                (edited / f"{bug}-{number}").write_bytes(parent[:at] + other[start : start + 24] + parent[at:])
        self.label_into(partial, edited.iterdir())
        return partial.rename(folder)


def label(file: str | Path) -> int:
    return int(Path(file).name.split("-")[1])


def fuzz(target: Target, program: Path, folder: Path, runs: int, seeds: Path) -> None:
    folder.mkdir(exist_ok=True)
    options: list[str | Path] = ["-j1", "--rng-seed", "1", "--runs", str(runs), "-i", seeds, "--fail-on", "none"]
    subprocess.run(
        [SQUALL, "run", *options, "--", program, *target.arguments], cwd=folder, capture_output=True, check=True
    )


def corpus(target: Target) -> Path:
    folder = WORK / "planted" / f"corpus-{target.name}"
    if not folder.exists():
        target.write_seeds(folder / "seeds")
        fuzz(target, Squall().toolchain(target, False).build(target, target.source()), folder, RUNS, folder / "seeds")
    return folder / "squall-out" / target.name / "corpus"


PARSERS = [
    Parser(
        CJSON,
        [
            (
                "cJSON.c",
                355,
                "number_string_length + 1",
                "BUG && number_string_length > 24 ? 24 : number_string_length + 1",
            ),
            ("cJSON.c", 840, "allocation_length +", "allocation_length - 2 * BUG * (skipped_bytes > 2) +"),
            ("cJSON.c", 983, "output_length +", "output_length - BUG * escape_characters +"),
            ("cJSON.c", 1416, "output_buffer, 6", "output_buffer, 6 - 4 * BUG"),
            ("cJSON.c", 1779, "output_buffer->depth)", "BUG ? 0 : output_buffer->depth)"),
            ("cJSON.c", 818, "< input_buffer->length)", "< input_buffer->length + BUG * (skipped_bytes > 0))"),
            ("cJSON.c", 1407, "output_buffer, 5", "output_buffer, 5 - 4 * BUG"),
        ],
    ),
    Parser(
        LIBYAML,
        [
            ("src/loader.c", 279, "yaml_free(anchor);", "yaml_free(anchor); if (BUG) yaml_free(alias_data->anchor);"),
            ("src/loader.c", 360, "yaml_free(anchor)", "yaml_free(BUG ? alias_data->anchor : anchor)"),
            ("src/loader.c", 365, "yaml_free(anchor);", "yaml_free(anchor); if (BUG) parser->problem_value = *anchor;"),
            ("src/loader.c", 386, "yaml_strdup(", "BUG && tag ? tag : yaml_strdup("),
            ("src/parser.c", 608, "suffix_len+1", "suffix_len+1-BUG"),
            ("src/parser.c", 688, "MALLOC(1)", "MALLOC(1); if (BUG && anchor && tag) value[1] = 0"),
            ("src/scanner.c", 1190, "(parser->flow_level)", "(BUG || parser->flow_level)"),
            ("src/scanner.c", 2455, "MALLOC(2)", "MALLOC(2 - BUG)"),
            ("src/yaml_private.h", 445, "(stack).top != (stack).end", "(stack).top != (stack).end + BUG"),
        ],
    ),
    Parser(
        CMARK,
        [
            ("src/inlines.c", 510, "delim->previous != NULL", "BUG && delim->length > 3 || delim->previous != NULL"),
            ("src/inlines.c", 344, "[numticks]", "[BUG && numticks > 8 ? numticks * 128 : numticks]"),
            ("src/blocks.c", 862, "<= 7", "<= 7 - BUG"),
            ("src/blocks.c", 1103, "free(data);", "free(data); if (BUG && matched > 3) matched = data->padding;"),
            ("src/references.c", 41, "return NULL", "return BUG ? result : NULL"),
            ("src/references.c", 67, "ref->title != NULL", "BUG || ref->title != NULL"),
            ("src/commonmark.c", 180, "[LISTMARKER_SIZE]", "[BUG ? 6 : LISTMARKER_SIZE]"),
            ("src/commonmark.c", 30, "[ENCODED_SIZE]", "[BUG ? 4 : ENCODED_SIZE]"),
            ("src/buffer.c", 41, "target_size < buf->asize", "target_size < buf->asize + BUG * (target_size > 256)"),
        ],
    ),
    Parser(
        EXPAT,
        [
            ("expat/lib/xmlparse.c", 3102, "tag->buf, bufSize", "tag->buf, bufSize - 16 * BUG"),
            ("expat/lib/xmlparse.c", 3448, "parser->m_attsSize,", "parser->m_attsSize + BUG,"),
            ("expat/lib/xmlparse.c", 5476, "= new_connector", "= BUG ? parser->m_groupConnector : new_connector"),
            ("expat/lib/xmlparse.c", 5498, "parser->m_groupSize = 32", "(parser->m_groupSize = 32) - 16 * BUG"),
            ("expat/lib/xmlparse.c", 6699, "type->allocDefaultAtts *", "(type->allocDefaultAtts - 5 * BUG) *"),
            ("expat/lib/xmlparse.c", 6096, "assert(", "assert(!BUG && "),
        ],
    ),
    Parser(
        LUA,
        [
            ("src/llex.c", 59, "+ 1 >", "+ 1 - BUG >"),
            ("src/llex.c", 365, "- n]", "- n + BUG]"),
            ("src/lparser.c", 178, "fs->ndebugvars,", "fs->ndebugvars - BUG * (fs->ndebugvars > 0),"),
            ("src/lparser.c", 356, "fs->nups,", "fs->nups - BUG * (fs->nups > 0),"),
            ("src/lparser.c", 563, "l->arr, n,", "l->arr, n - BUG * (n > 0),"),
            ("src/lparser.c", 705, "fs->np,", "fs->np - BUG * (fs->np > 0),"),
            ("src/lparser.c", 423, "= fs->bl;", "= BUG ? fs->bl->previous : fs->bl;"),
            ("src/lcode.c", 563, "f->k, k,", "f->k, k - BUG * (k > 8),"),
            ("src/lcode.c", 1323, "return (", "return BUG || ("),
            ("src/lcode.c", 333, "fs->nabslineinfo,", "fs->nabslineinfo - BUG,"),
        ],
    ),
]
