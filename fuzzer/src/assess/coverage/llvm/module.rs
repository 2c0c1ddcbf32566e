//! Reads the coverage sections of a program or a shared library: which functions it has, and where each one counts.

use super::mapping::{Bytes, Dialect, Mapping, length, number};
use anyhow::{Context, Result, ensure};
use gimli::{LittleEndian, Reader};
use object::{Object, ObjectSection};
use std::collections::hash_map::{Entry, HashMap};
use std::ffi::OsStr;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

/// The version of the mapping that LLVM 13 writes. Later versions have only added kinds of region, and an unknown kind
/// is an error, so no version is refused for being new.
const OLDEST_VERSION: u32 = 5;

#[derive(Default)]
pub struct Module {
    pub(super) records: Vec<Record>,
    pub(super) storage: Vec<Storage>,
}

/// A function as the coverage mapping describes it.
pub(super) struct Record {
    pub name: String,
    pub name_hash: u64,
    /// A hash of the function's control flow, which tells apart different functions with the same name.
    pub structure_hash: u64,
    pub mapping: Mapping,
}

/// Where a compiled function counts. A function that the compiler or the linker has dropped has no storage.
pub(super) struct Storage {
    pub name_hash: u64,
    pub structure_hash: u64,
    /// An offset into the module's counters, in bytes.
    pub counters: usize,
    /// An offset into the module's MC/DC bitmaps, in bytes.
    pub bitmap: Option<usize>,
}

impl Module {
    /// A file that was built without coverage has no functions.
    pub fn read(elf: &[u8], dialect: Dialect) -> Result<Self> {
        let file = object::File::parse(elf)?;
        let section = |name| -> Result<_> {
            let data = file.section_by_name(name).map(|section| section.data()).transpose()?;
            Ok(Bytes::new(data.unwrap_or_default(), LittleEndian))
        };
        let names = function_names(section("__llvm_prf_names")?).context("the functions' names are damaged")?;
        let tables = file_tables(section("__llvm_covmap")?).context("the files' names are damaged")?;
        Ok(Self {
            records: records(section("__llvm_covfun")?, &names, &tables, dialect)?,
            storage: storage(&file, &names)?,
        })
    }
}

/// LLVM refers to a name, or to a table of names, by the first half of its MD5.
fn hash(bytes: &[u8]) -> u64 {
    u128::from_le_bytes(md5::compute(bytes).0) as u64
}

/// Reads a block that starts with its plain size and its compressed size. The latter is 0 if it is not compressed.
fn inflate(bytes: &mut Bytes) -> Result<Vec<u8>> {
    let (plain_len, compressed_len) = (number(bytes)?, number(bytes)?);
    if compressed_len == 0 {
        return Ok(bytes.split(plain_len)?.to_vec());
    }
    let mut plain = Vec::new();
    flate2::read::ZlibDecoder::new(bytes.split(compressed_len)?.slice())
        .take(plain_len as u64)
        .read_to_end(&mut plain)?;
    Ok(plain)
}

/// Takes `len` bytes that end a record, and skips the padding that aligns the next record in a section of `total` bytes.
fn end_record<'a>(section: &mut Bytes<'a>, len: u32, total: usize) -> Result<Bytes<'a>> {
    let contents = section.split(len as usize)?;
    let offset = total - section.len();
    section.skip((offset.next_multiple_of(8) - offset).min(section.len()))?;
    Ok(contents)
}

fn function_names(mut section: Bytes) -> Result<HashMap<u64, String>> {
    let mut names = HashMap::new();
    while let Some(&first) = section.first() {
        if first == 0 {
            section.skip(1)?;
            continue;
        }
        let block = inflate(&mut section)?;
        names.extend(block.split(|&byte| byte == 1).map(|name| (hash(name), String::from_utf8_lossy(name).into())));
    }
    Ok(names)
}

/// The source files of each translation unit, by the hash of their encoded table.
fn file_tables(mut section: Bytes) -> Result<HashMap<u64, Vec<Arc<Path>>>> {
    let (total, mut tables) = (section.len(), HashMap::new());
    while !section.is_empty() {
        let (_, len, _, version) = (section.read_u32()?, section.read_u32()?, section.read_u32()?, section.read_u32()?);
        ensure!(version >= OLDEST_VERSION, "they are from a compiler older than LLVM 13");
        let mut encoded = end_record(&mut section, len, total)?;
        let key = hash(&encoded);
        let (count, plain) = (number(&mut encoded)?, inflate(&mut encoded)?);
        let (mut plain, mut paths) = (Bytes::new(&plain, LittleEndian), Vec::<Arc<Path>>::new());
        for _ in 0..count {
            let len = length(&mut plain)?;
            let path = Path::new(OsStr::from_bytes(plain.split(len)?.slice()));
            // The first entry is the compiler's working folder.
            paths.push(match paths.first() {
                Some(folder) if path.is_relative() => without_dots(&folder.join(path)).into(),
                _ => path.into(),
            });
        }
        tables.insert(key, paths);
    }
    Ok(tables)
}

fn without_dots(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for component in path.components() {
        if component != Component::ParentDir || !plain.pop() {
            plain.push(component);
        }
    }
    plain
}

/// Keeps one record for each name: the first, unless that is a placeholder and another unit has the real function.
fn records(
    mut section: Bytes,
    names: &HashMap<u64, String>,
    tables: &HashMap<u64, Vec<Arc<Path>>>,
    dialect: Dialect,
) -> Result<Vec<Record>> {
    let (total, mut records, mut indices) = (section.len(), Vec::<Record>::new(), HashMap::new());
    while !section.is_empty() {
        let (name_hash, len, structure_hash, table) =
            (section.read_u64()?, section.read_u32()?, section.read_u64()?, section.read_u64()?);
        let encoded = end_record(&mut section, len, total)?;
        // rustc can keep the record of a function that the optimiser has removed along with its name.
        let Some(name) = names.get(&name_hash) else { continue };
        let paths = tables.get(&table).with_context(|| format!("{name} has no table of files"))?;
        let mapping = Mapping::decode(encoded, paths, dialect).with_context(|| format!("cannot decode {name}"))?;
        let record = Record { name: name.clone(), name_hash, structure_hash, mapping };
        let is_placeholder = |record: &Record| record.structure_hash == 0 && record.mapping.is_placeholder();
        match indices.entry(name_hash) {
            Entry::Vacant(entry) => {
                entry.insert(records.len());
                records.push(record);
            }
            Entry::Occupied(entry) if is_placeholder(&records[*entry.get()]) && !is_placeholder(&record) => {
                records[*entry.get()] = record;
            }
            Entry::Occupied(_) => {}
        }
    }
    Ok(records)
}

/// Reads `__llvm_prf_data`, which has an entry for each compiled function.
///
/// An entry's size and most of its fields change between LLVM's releases, so entries are found by what they have begun
/// with since LLVM 14: the hash of a known name, the hash of the structure, and the distance from the entry to its
/// counters. The distance to the bitmap is the fourth word, or the fifth in LLVM 23, and is known by where it leads.
fn storage(file: &object::File, names: &HashMap<u64, String>) -> Result<Vec<Storage>> {
    let Some(data) = file.section_by_name("__llvm_prf_data") else { return Ok(Vec::new()) };
    let [counters, bitmaps] = ["__llvm_prf_cnts", "__llvm_prf_bits"].map(|name| file.section_by_name(name));
    let words = Vec::from_iter(data.data()?.as_chunks().0.iter().copied().map(u64::from_le_bytes));
    let mut storage = Vec::new();
    for (index, &[name_hash, structure_hash, to_counters, fourth, fifth]) in words.array_windows().enumerate() {
        if !names.contains_key(&name_hash) {
            continue;
        }
        let offset_in = |section: &Option<object::Section>, distance: u64| {
            let address = data.address().wrapping_add(8 * index as u64).wrapping_add(distance);
            let section = section.as_ref()?;
            address.checked_sub(section.address()).filter(|&offset| offset < section.size()).map(|at| at as usize)
        };
        storage.push(Storage {
            name_hash,
            structure_hash,
            counters: offset_in(&counters, to_counters).context("a function's counters cannot be found")?,
            bitmap: offset_in(&bitmaps, fourth).or(offset_in(&bitmaps, fifth)),
        });
    }
    Ok(storage)
}
