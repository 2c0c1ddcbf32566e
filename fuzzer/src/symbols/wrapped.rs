//! Names the unnamed functions of a stripped library. An exported function such as `fopen` ends by jumping to an internal
//! function, which is then known by the exported name.

use object::{Object, ObjectSection, ObjectSymbol, SymbolKind};
use std::ops::Range;
use std::path::Path;

const JUMP: u8 = 0xe9;

/// Returns the addresses of each internal function that an exported function jumps to, with the exported name.
pub(super) fn wrapped_functions(path: &Path) -> Option<Vec<(Range<u64>, String)>> {
    let contents = crate::sys::elf::map(path).ok()?;
    let file = object::File::parse(&*contents).ok()?;
    let (text, index) = (file.section_by_name(".text")?, file.section_by_name(".eh_frame_hdr")?);
    // The unwinding tables list where every function starts.
    let bases = gimli::BaseAddresses::default().set_eh_frame_hdr(index.address());
    let index = gimli::EhFrameHdr::new(index.data().ok()?, gimli::LittleEndian).parse(&bases, 8).ok()?;
    let table = index.table()?;
    let mut entries = table.iter(&bases);
    let starts: Vec<_> = std::iter::from_fn(|| entries.next().ok()??.0.direct().ok()).collect();
    let wrapped = |symbol: object::Symbol| {
        let end = symbol.address() + symbol.size();
        let &[JUMP, a, b, c, d] = text.data_range(end.checked_sub(5)?, 5).ok()?? else { return None };
        let place = starts.binary_search(&end.wrapping_add_signed(i32::from_le_bytes([a, b, c, d]).into())).ok()?;
        Some((starts[place]..*starts.get(place + 1)?, symbol.name().ok()?.into()))
    };
    Some(file.dynamic_symbols().filter(|symbol| symbol.kind() == SymbolKind::Text).filter_map(wrapped).collect())
}
