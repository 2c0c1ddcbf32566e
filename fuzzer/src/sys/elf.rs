//! Reads ELF files.

use memmap2::Mmap;
use object::elf::{DT_NEEDED, DT_RPATH, DT_RUNPATH, Dyn64};
use object::read::elf::{Dyn, ElfFile64, ProgramHeader};
use object::{LittleEndian, Object, ObjectSection, ObjectSymbol};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

type Elf<'a> = ElfFile64<'a, LittleEndian>;

pub fn map(path: &Path) -> std::io::Result<Mmap> {
    // SAFETY: linkers and editors replace such files, and do not change them in place.
    unsafe { Mmap::map(&std::fs::File::open(path)?) }
}

pub fn section<'a>(file: &'a [u8], name: &str) -> Option<&'a [u8]> {
    Elf::parse(file).ok()?.section_by_name(name)?.data().ok()
}

/// Whether this is an object file, and not a program or library.
pub fn is_object(file: &[u8]) -> bool {
    Elf::parse(file).is_ok_and(|elf| elf.kind() == object::ObjectKind::Relocatable)
}

pub fn defines(file: &[u8], symbol: &str) -> bool {
    Elf::parse(file).is_ok_and(|elf| elf.symbol_by_name(symbol).is_some_and(|symbol| !symbol.is_undefined()))
}

/// Counts the direct calls and jumps that lead to a function. Returns None if the file has no such function.
pub fn count_calls(file: &[u8], symbol: &str) -> Option<usize> {
    let elf = Elf::parse(file).ok()?;
    let (callee, text) = (elf.symbol_by_name(symbol)?.address(), elf.section_by_name(".text")?);
    let code = text.data().ok()?;
    let leads_there = |&at: &usize| {
        let distance = code[at + 1..].first_chunk().map(|bytes| i64::from(i32::from_le_bytes(*bytes)));
        distance.is_some_and(|distance| (text.address() + at as u64 + 5).wrapping_add_signed(distance) == callee)
    };
    Some(memchr::memchr2_iter(0xe8, 0xe9, code).filter(leads_there).count())
}

/// The dynamic loader that a program asks for.
pub fn interpreter(file: &[u8]) -> Option<&Path> {
    let headers = Elf::parse(file).ok()?.elf_program_headers();
    let name = headers.iter().find_map(|header| header.interpreter(LittleEndian, file).ok()?)?;
    Some(Path::new(OsStr::from_bytes(name)))
}

/// Edits a file so that the loader looks for all of its libraries in `LD_LIBRARY_PATH` first. Otherwise the loader would
/// skip that variable for a library that is named by a path, or that is found through an old-style `DT_RPATH`.
pub fn prefer_library_path(file: &mut [u8]) {
    let changes = |file: &[u8]| -> Option<Vec<(usize, u32)>> {
        let table = Elf::parse(file).ok()?.section_by_name(".dynamic")?.file_range()?.0 as usize;
        let entries: &[Dyn64<LittleEndian>] = object::slice_from_all_bytes(section(file, ".dynamic")?).ok()?;
        let strings = section(file, ".dynstr")?;
        let file_name = |offset: u64| {
            let path = strings.get(offset as usize..)?.split(|&byte| byte == 0).next()?;
            Some(offset + memchr::memrchr(b'/', path)? as u64 + 1)
        };
        let mut changes = Vec::from_iter(entries.iter().enumerate().filter_map(|(index, entry)| {
            let at = table + index * size_of_val(entry);
            match entry.tag(LittleEndian) {
                DT_RPATH => Some((at, DT_RUNPATH.0 as u32)),
                DT_NEEDED => Some((at + 8, file_name(entry.d_val(LittleEndian))? as u32)),
                _ => None,
            }
        }));
        // The table of required symbol versions names the libraries a second time.
        let elf = Elf::parse(file).ok()?;
        if let Some((mut needs, _)) = elf.elf_section_table().gnu_verneed(LittleEndian, file).ok()? {
            while let Ok(Some((need, _))) = needs.next() {
                let at = (&raw const need.vn_file).addr() - file.as_ptr().addr();
                changes.extend(file_name(need.vn_file.get(LittleEndian).into()).map(|name| (at, name as u32)));
            }
        }
        Some(changes)
    };
    for (at, value) in changes(file).unwrap_or_default() {
        file[at..at + 4].copy_from_slice(&value.to_le_bytes());
    }
}
