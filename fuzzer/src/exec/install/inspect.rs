//! Questions that are answered by reading the ELF files of an installed build.

use super::Build;
use super::libraries::is_instrumented;
use crate::model::{Recipe, Variant};
use crate::sys::elf;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::OsStrExt;

impl Build {
    /// Whether more than one source file went into the build.
    pub fn has_several_sources(&self) -> bool {
        let files = self.objects(Variant::Fast).into_iter().flat_map(|path| elf::map(&path));
        // An object has a recipe for each source file, and a last one for its link.
        let sources = |file: memmap2::Mmap| {
            Recipe::all(elf::section(&file, Recipe::SECTION).unwrap_or_default()).len().saturating_sub(1)
        };
        files.map(sources).sum::<usize>() > 1
    }

    /// How many counters no code uses. An object that gcc built has a table of a fixed size, whatever its number of blocks.
    pub fn spare_counters(&self) -> usize {
        const TABLE: usize = 1 << 16;
        let objects =
            self.objects(Variant::Fast).into_iter().filter(|path| !path.starts_with(self.plugins(Variant::Fast)));
        let has_table = |file: &memmap2::Mmap| elf::section(file, ".squall.gcc").is_some();
        let blocks = objects
            .flat_map(|path| elf::map(&path))
            .filter(has_table)
            .flat_map(|file| elf::count_calls(&file, "__sanitizer_cov_trace_pc"));
        blocks.map(|blocks| TABLE.saturating_sub(blocks)).sum()
    }

    /// Whether an external binary seems to have been built with a sanitizer.
    pub(in crate::exec) fn mentions_sanitizer(&self) -> bool {
        let has = |program: &[u8], name: &&str| memchr::memmem::find(program, name.as_bytes()).is_some();
        let names = ["__asan_init", "__msan_init", "__tsan_init", "__ubsan_handle", "AddressSanitizer"];
        elf::map(&self.program(Variant::Fast)).is_ok_and(|program| names.iter().any(|name| has(&program, name)))
    }

    /// Finds a library that was instrumented in the `earlier` build, and that this build needs but has no instrumented
    /// copy of.
    pub fn lost_library(&self, earlier: &Self) -> Option<OsString> {
        let program = elf::map(&self.program(Variant::Fast)).ok()?;
        let names = fs::read_dir(earlier.libraries(Variant::Fast)).ok()?.flatten().map(|entry| entry.file_name());
        let has = |build: &Self, name: &OsStr| is_instrumented(&build.libraries(Variant::Fast).join(name));
        let is_needed = |name: &OsStr| {
            elf::section(&program, ".dynstr")
                .is_some_and(|names| memchr::memmem::find(names, name.as_bytes()).is_some())
        };
        names.into_iter().find(|name| has(earlier, name) && !has(self, name) && is_needed(name))
    }
}
