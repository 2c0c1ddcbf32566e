"""Bugs that are planted in the targets, for races to the first crash."""

import shutil
from dataclasses import dataclass, replace
from pathlib import Path

from .targets import CJSON, EXPAT, LIBPNG, LIBYAML, PROGRAMS, RUN_LOADER, WORK, Target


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
