//! Keeps the tables of program counters and of control flow from costing time when a target starts.
//!
//! Nearly every word of those tables is an address, so the loader would have to relocate about five words for each edge,
//! and would refuse a library that names a missing function which it never calls. No process reads the tables, though.
//! Their relocations are therefore moved to the end of `.rela.dyn`, and the loader is told that the section ends before
//! them. `symbols` still finds them through the section's header.

use crate::symbols::{CONTROL_FLOW_SECTION, PC_SECTION};
use crate::sys::elf;
use anyhow::{Context, Result};
use object::elf::{DT_RELA, DT_RELACOUNT, DT_RELASZ, Dyn64, Rela64};
use object::read::elf::{Dyn, ElfFile64};
use object::{LittleEndian, Object, ObjectSection};
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

/// Changes a program or a shared library that has just been linked.
pub(super) fn hide_relocations(path: &Path) -> Result<()> {
    let write = || -> std::io::Result<()> {
        for (offset, bytes) in patches(&elf::map(path)?).unwrap_or_default() {
            File::options().write(true).open(path)?.write_all_at(&bytes, offset)?;
        }
        Ok(())
    };
    write().with_context(|| format!("cannot change {}", path.display()))
}

/// The bytes to write, each with its offset in the file. Returns `None` if the loader does not take its relocations from
/// exactly that section, as in a static program. Such a file works as it is.
fn patches(contents: &[u8]) -> Option<Vec<(u64, Vec<u8>)>> {
    let file = ElfFile64::<LittleEndian>::parse(contents).ok()?;
    let (section, dynamic) = (file.section_by_name(".rela.dyn")?, file.section_by_name(".dynamic")?);
    let relocations: &[Rela64<LittleEndian>] = object::slice_from_all_bytes(section.data().ok()?).ok()?;
    let entries: &[Dyn64<LittleEndian>] = object::slice_from_all_bytes(dynamic.data().ok()?).ok()?;
    // The offset of an entry's value in the file, and the value.
    let entry = |tag| {
        let index = entries.iter().position(|entry| entry.tag(LittleEndian) == tag)?;
        let offset = dynamic.file_range()?.0 + size_of_val(&entries[..index]) as u64 + 8;
        Some((offset, entries[index].d_val(LittleEndian)))
    };
    let ((_, address), (size_offset, size)) = (entry(DT_RELA)?, entry(DT_RELASZ)?);
    if (address, size) != (section.address(), section.size()) {
        return None;
    }
    let tables = [PC_SECTION, CONTROL_FLOW_SECTION].into_iter().filter_map(|name| file.section_by_name(name));
    let tables = Vec::from_iter(tables.map(|table| table.address()..table.address() + table.size()));
    let is_needed = |relocation: &&Rela64<LittleEndian>| {
        !tables.iter().any(|table| table.contains(&relocation.r_offset.get(LittleEndian)))
    };
    let (needed, hidden): (Vec<Rela64<_>>, Vec<_>) = relocations.iter().partition(is_needed);
    let number = |value: usize| value.to_le_bytes().to_vec();
    let mut patches = vec![(size_offset, number(size_of_val(&needed[..])))];
    // This entry says how many of the first relocations need no symbol.
    if let Some((offset, count)) = entry(DT_RELACOUNT) {
        patches.push((offset, number(relocations.iter().take(count as usize).filter(is_needed).count())));
    }
    patches.push((section.file_range()?.0, object::bytes_of_slice(&[needed, hidden].concat()).to_vec()));
    Some(patches)
}
