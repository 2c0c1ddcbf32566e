//! Turns addresses into functions, files and lines.

use crate::model::Frame;
use gimli::{AttributeValue, EndianArcSlice, LittleEndian, UnitOffset, UnitRef};
use object::{Object, ObjectSection, ObjectSymbol, SymbolKind};
use std::collections::HashMap;
use std::path::{Path, PathBuf};

type Reader = EndianArcSlice<LittleEndian>;

#[derive(Clone, PartialEq, Debug)]
pub struct Symbol {
    pub frame: Frame,
    /// How far the line is below the function's first. Edits elsewhere in the file leave it alone.
    pub line_in_function: Option<u32>,
}

/// Reads each file once, when it is first asked about.
#[derive(Default)]
pub struct Symbolizer {
    modules: HashMap<PathBuf, Option<Module>>,
}

struct Module {
    debug: addr2line::Context<Reader>,
    /// Start, end and name of each function, in order.
    functions: Vec<(u64, u64, String)>,
}

impl Symbolizer {
    /// The functions at an address in a file, innermost inlined one first. There is always at least one.
    pub fn resolve(&mut self, file: &Path, address: u64) -> Vec<Symbol> {
        let module = self.modules.entry(file.into()).or_insert_with(|| Module::load(file)).as_ref();
        let symbols = module.and_then(|module| module.source_frames(address).ok()).unwrap_or_default();
        if !symbols.is_empty() {
            return symbols;
        }
        let unnamed = || format!("{}+{address:#x}", file.file_name().unwrap_or_default().display());
        let function = module.and_then(|module| module.function_at(address)).unwrap_or_else(unnamed);
        vec![Symbol { frame: Frame { function, file: None, line: None }, line_in_function: None }]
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
        Some(Self { debug, functions })
    }

    fn function_at(&self, address: u64) -> Option<String> {
        let (_, end, name) =
            self.functions[..self.functions.partition_point(|(start, ..)| *start <= address)].last()?;
        (address < *end).then(|| addr2line::demangle_auto(name.into(), None).into())
    }

    fn source_frames(&self, address: u64) -> gimli::Result<Vec<Symbol>> {
        let unit = self.debug.find_dwarf_and_unit(address).skip_all_loads();
        let mut frames = self.debug.find_frames(address).skip_all_loads()?;
        let mut symbols = Vec::new();
        while let Some(frame) = frames.next()? {
            let Some(function) = frame.function.as_ref().and_then(|name| name.demangle().ok()) else { continue };
            let file = frame.location.as_ref().and_then(|location| location.file).map(|file| file.replace("/./", "/"));
            let line = frame.location.as_ref().and_then(|location| location.line).filter(|&line| line > 0);
            let first_line = unit.zip(frame.dw_die_offset).and_then(|(unit, offset)| first_line(unit, offset));
            symbols.push(Symbol {
                frame: Frame { function: function.into(), file, line },
                line_in_function: line.zip(first_line).and_then(|(line, first)| line.checked_sub(first)),
            });
        }
        Ok(symbols)
    }
}

/// An inlined or out-of-class function has its line on the entry that it refers to.
fn first_line(unit: UnitRef<Reader>, mut offset: UnitOffset) -> Option<u32> {
    for _ in 0..4 {
        let entry = unit.entry(offset).ok()?;
        let attribute = |name| entry.attr_value(name).ok().flatten();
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
