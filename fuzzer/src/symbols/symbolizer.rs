//! Looks addresses up in the debug information and the symbol tables of ELF files.

use super::{Symbol, wrapped};
use crate::model::Frame;
use gimli::{AttributeValue, EndianArcSlice, LittleEndian, UnitOffset, UnitRef};
use object::{Object, ObjectSection, ObjectSymbol, SymbolKind};
use std::collections::HashMap;
use std::ops::Range;
use std::path::{Path, PathBuf};

type Reader = EndianArcSlice<LittleEndian>;

/// Reads each file once, when it is first asked about.
#[derive(Default)]
pub struct Symbolizer {
    modules: HashMap<PathBuf, Option<Module>>,
    wrapped: HashMap<PathBuf, Vec<(Range<u64>, String)>>,
}

struct Module {
    debug: addr2line::Context<Reader>,
    /// Start, end and name of each function, in order.
    functions: Vec<(u64, u64, String)>,
    runtime_section: Range<u64>,
    resolved: HashMap<u64, Vec<Symbol>>,
}

impl Symbolizer {
    /// Like [`Symbolizer::resolve`], but a function in libc also gets the names of the exported functions that jump to it.
    pub fn resolve_entry(&mut self, file: &Path, address: u64) -> Vec<Symbol> {
        let mut symbols = self.resolve(file, address);
        if file.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"libc.so")) {
            let wrapped =
                self.wrapped.entry(file.into()).or_insert_with(|| wrapped::wrapped_functions(file).unwrap_or_default());
            let names = wrapped.iter().filter(|(range, _)| range.contains(&address)).map(|(_, name)| name.clone());
            symbols.iter_mut().for_each(|symbol| symbol.aliases.extend(names.clone()));
        }
        symbols
    }

    /// The functions at an address in a file, innermost inlined one first. There is always at least one.
    pub fn resolve(&mut self, file: &Path, address: u64) -> Vec<Symbol> {
        let unnamed = || Symbol {
            frame: Frame {
                function: format!("{}+{address:#x}", file.file_name().unwrap_or_default().display()),
                ..Frame::default()
            },
            module: file.into(),
            ..Symbol::default()
        };
        let Some(module) = self.modules.entry(file.into()).or_insert_with(|| Module::load(file)) else {
            return vec![unnamed()];
        };
        if let Some(symbols) = module.resolved.get(&address) {
            return symbols.clone();
        }
        let mut bare = Symbol { is_in_runtime_section: module.runtime_section.contains(&address), ..unnamed() };
        if let Some((offset, aliases)) = module.function_at(address) {
            bare.frame.function = aliases.iter().min_by_key(|name| name.len()).cloned().unwrap_or_default();
            (bare.offset_in_function, bare.aliases) = (Some(offset), aliases);
        }
        let symbols = module.source_frames(address, &bare).ok().filter(|symbols| !symbols.is_empty());
        module.resolved.entry(address).or_insert(symbols.unwrap_or_else(|| vec![bare])).clone()
    }
}

impl Module {
    fn load(path: &Path) -> Option<Self> {
        let contents = crate::sys::elf::map(path).ok()?;
        let file = object::File::parse(&*contents).ok()?;
        let section = |id: gimli::SectionId| {
            let data = file.section_by_name(id.name()).and_then(|section| section.uncompressed_data().ok());
            Ok::<_, gimli::Error>(Reader::new(data.unwrap_or_default().into(), LittleEndian))
        };
        let debug = addr2line::Context::from_dwarf(gimli::Dwarf::load(section).ok()?).ok()?;
        let functions = file.symbols().chain(file.dynamic_symbols()).filter(|symbol| symbol.kind() == SymbolKind::Text);
        let mut functions: Vec<_> = functions
            .filter_map(|symbol| Some((symbol.address(), symbol.address() + symbol.size(), symbol.name().ok()?.into())))
            .collect();
        functions.sort();
        let runtime = file.section_by_name(crate::abi::RUNTIME_SECTION);
        let runtime_section = runtime.map_or(0..0, |section| section.address()..section.address() + section.size());
        Some(Self { debug, functions, runtime_section, resolved: HashMap::new() })
    }

    /// How far the address is into its function, and that function's names.
    fn function_at(&self, address: u64) -> Option<(u64, Vec<String>)> {
        let before = &self.functions[..self.functions.partition_point(|(start, ..)| *start <= address)];
        let (first, ..) = before.last().filter(|(_, end, _)| address < *end)?;
        let names = before.iter().rev().take_while(|(start, ..)| start == first);
        Some((address - first, names.map(|(.., name)| addr2line::demangle_auto(name.into(), None).into()).collect()))
    }

    fn source_frames(&self, address: u64, bare: &Symbol) -> gimli::Result<Vec<Symbol>> {
        let unit = self.debug.find_dwarf_and_unit(address).skip_all_loads();
        let mut frames = self.debug.find_frames(address).skip_all_loads()?;
        let mut symbols = Vec::new();
        while let Some(frame) = frames.next()? {
            let Some(function) = frame.function.as_ref().and_then(|name| name.demangle().ok()) else { continue };
            let file = frame.location.as_ref().and_then(|location| location.file).map(|file| file.replace("/./", "/"));
            let line = frame.location.as_ref().and_then(|location| location.line).filter(|&line| line > 0);
            let first_line = unit.zip(frame.dw_die_offset).and_then(|(unit, offset)| first_line(unit, offset));
            symbols.push(Symbol {
                checksum: unit.zip(file.as_ref()).and_then(|(unit, file)| checksum(unit, file)),
                frame: Frame { function: function.into(), file, line },
                line_in_function: line.zip(first_line).and_then(|(line, first)| line.checked_sub(first)),
                ..bare.clone()
            });
        }
        Ok(symbols)
    }
}

/// The line on which a function is declared. For an inlined function, or a method that is defined outside its class, that
/// line is on another entry that this one refers to.
fn first_line(unit: UnitRef<Reader>, mut offset: UnitOffset) -> Option<u32> {
    for _ in 0..4 {
        let entry = unit.entry(offset).ok()?;
        let attribute = |name| entry.attr_value(name);
        if let Some(line) = attribute(gimli::DW_AT_decl_line) {
            return line.udata_value()?.try_into().ok();
        }
        match attribute(gimli::DW_AT_abstract_origin).or_else(|| attribute(gimli::DW_AT_specification))? {
            AttributeValue::UnitRef(next) => offset = next,
            _ => return None,
        }
    }
    None
}

/// The MD5 that a unit's line table has for a source file.
fn checksum(unit: UnitRef<Reader>, path: &str) -> Option<[u8; 16]> {
    let header = unit.line_program.as_ref().map(|program| program.header()).filter(|header| header.file_has_md5())?;
    let name = |file: &gimli::FileEntry<Reader>| {
        Some(gimli::Reader::to_string_lossy(&unit.attr_string(file.path_name()).ok()?).ok()?.replace("./", ""))
    };
    let named = header.file_names().iter().filter_map(|file| Some((name(file)?, file)));
    let matching = named.filter(|(name, _)| Path::new(&path.replace("./", "")).ends_with(name));
    matching.max_by_key(|(name, _)| name.len()).map(|(_, file)| *file.md5())
}
