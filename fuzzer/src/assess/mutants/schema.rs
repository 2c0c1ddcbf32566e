//! Makes one build that holds every mutant, which is known as a mutant schema. Each mutant becomes an expression that
//! chooses at run time between its replacement and the original code.

use super::sites::{self, Cast, Site};
use crate::assess::Assessment;
use crate::assess::rebuilt::Original;
use crate::exec::Launch;
use crate::model::{Recipe, Variant};
use crate::toolchain::Rebuilder;
use anyhow::{Result, bail};
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::ops::Range;
use std::path::{Path, PathBuf};

/// The shared memory starts with the number of the active mutant. From this offset on it has a byte for each mutant,
/// which is set when a run reaches that mutant.
pub const FIRST_FLAG: usize = 4;
/// A file that still has compile errors after this many rounds of dropping mutants loses all of its mutants.
const MAX_ROUNDS: usize = 12;
const SWITCH: &str = "#ifndef __ASSEMBLER__
extern unsigned char __squall_switches[] __attribute__((visibility(\"default\")));
__attribute__((no_sanitize(\"address\"), noinline, unused)) static int __squall_is(unsigned mutant) {
    __squall_switches[4 + mutant] = 1;
    return *(volatile unsigned *)(void *)__squall_switches == mutant;
}
#endif
";

pub struct Source {
    pub path: PathBuf,
    pub text: Vec<u8>,
    /// The file's mutants by their numbers, which start at 1.
    pub sites: BTreeMap<usize, Site>,
    /// Whether the file has lost all of its mutants, because its compile errors could not be traced to particular ones.
    pub is_given_up: bool,
}

/// The text of a source file with all of its mutants in it.
struct Schema {
    text: Vec<u8>,
    /// For each mutant: its number, the range of its test and replacement, and the range of its whole expression.
    places: Vec<(usize, Range<usize>, Range<usize>)>,
}

impl Source {
    /// The text with these mutants always active. They must not overlap.
    pub fn with<'a>(&self, sites: impl IntoIterator<Item = &'a Site>) -> Vec<u8> {
        let (mut text, mut sites) = (self.text.clone(), Vec::from_iter(sites));
        sites.sort_by_key(|site| std::cmp::Reverse(site.range.start));
        for site in sites {
            let lines = b"\n".repeat(memchr::memchr_iter(b'\n', &self.text[site.range.clone()]).count());
            text.splice(site.range.clone(), [b" (", &site.flat[..], &lines, b")"].concat());
        }
        text
    }

    fn schema(&self) -> Schema {
        let mut sites = Vec::from_iter(&self.sites);
        sites.sort_by_key(|(_, site)| (site.range.start, std::cmp::Reverse(site.range.end), site.cast));
        let (mut schema, mut open, mut done) =
            (Schema { text: Vec::new(), places: Vec::new() }, Vec::<(usize, usize)>::new(), 0);
        for next in sites.into_iter().map(Some).chain([None]) {
            let start = next.map_or(self.text.len(), |(_, site)| site.range.start);
            while let Some((end, index)) = open.pop_if(|(end, _)| *end <= start) {
                schema.text.extend([&self.text[std::mem::replace(&mut done, end)..end], b"))"].concat());
                schema.places[index].2.end = schema.text.len();
            }
            schema.text.extend(&self.text[std::mem::replace(&mut done, start)..start]);
            let Some((&number, site)) = next else { break };
            let cast = match site.cast {
                Cast::Nothing => "(void)",
                Cast::Truth => "!!",
                Cast::Same => "",
            };
            let first = schema.text.len();
            schema.text.extend(
                [format!("(__squall_is({number}) ? (").as_bytes(), &site.flat, b") : ", cast.as_bytes(), b"("].concat(),
            );
            open.push((site.range.end, schema.places.len()));
            schema.places.push((number, first..schema.text.len(), first..first));
        }
        schema
    }
}

impl Schema {
    fn offset(&self, line: usize, column: usize) -> usize {
        let start =
            if line < 2 { 0 } else { memchr::memchr_iter(b'\n', &self.text).nth(line - 2).map_or(0, |at| at + 1) };
        (start + column.saturating_sub(1)).min(self.text.len())
    }

    fn line(&self, at: usize) -> Range<usize> {
        sites::lines_of(&self.text, &(at..at))
    }

    /// The mutants that may have caused a compile error at this offset. That is the mutant around the offset if there is
    /// one, or else the mutants in a constant that the error's line uses, or else the mutants on that line.
    fn culprits(&self, at: usize) -> Vec<usize> {
        let innermost = self.places.iter().find(|(_, own, _)| own.contains(&at));
        if let Some((number, ..)) = innermost.or(self.places.iter().rfind(|(.., whole)| whole.contains(&at))) {
            return vec![*number];
        }
        let words = |range: Range<usize>| {
            let words = self.text[range].split(|byte| !byte.is_ascii_alphanumeric() && *byte != b'_');
            Vec::from_iter(words.filter(|word| !word.is_empty()))
        };
        let used = words(self.line(at));
        let is_used_constant = |&start: &usize| {
            let before = words(self.line(start).start..start);
            start < at && before.contains(&&b"const"[..]) && before.last().is_some_and(|name| used.contains(name))
        };
        let line = self.line(self.places.iter().map(|(_, own, _)| own.start).rfind(is_used_constant).unwrap_or(at));
        self.places.iter().filter(|(_, own, _)| line.contains(&own.start)).map(|(number, ..)| *number).collect()
    }

    /// Finds the last mutant before this offset, and returns all the mutants of its function.
    fn neighbours(&self, source: &Source, at: usize) -> Vec<usize> {
        let last =
            self.places.iter().rfind(|(_, own, _)| own.start < at).map(|(number, ..)| &source.sites[number].function);
        source.sites.iter().filter(|(_, site)| Some(&site.function) == last).map(|(number, _)| *number).collect()
    }
}

pub fn uses(unit: &Recipe, source: &Source) -> bool {
    unit.sources.iter().flatten().any(|used| *used.path == *source.path)
}

/// Returns the flags that make the compiler read `text` in place of the file at `path`.
pub fn remap(rebuilder: &Rebuilder, path: &Path, text: &[u8]) -> Result<[OsString; 4]> {
    let pair = OsString::from_iter([path.as_os_str(), ";".as_ref(), rebuilder.file("", text)?.as_os_str()]);
    Ok(["-Xclang".into(), "-remap-file".into(), "-Xclang".into(), pair])
}

pub fn read_sources(assessment: &Assessment, original: &Original) -> Result<Vec<Source>> {
    let is_c = |unit: &Recipe| {
        unit.sources.iter().flatten().next().is_some_and(|main| main.path.extension().is_some_and(|end| end == "c"))
    };
    let paths = BTreeSet::from_iter(
        original.sources().into_iter().map(|source| source.path.to_path_buf()).filter(|path| assessment.wants(path)),
    );
    let (mut sources, mut numbers) = (Vec::new(), 1..);
    for path in paths.into_iter().filter(|path| path.extension().is_none_or(|end| !end.eq_ignore_ascii_case("s"))) {
        let mut source = Source { text: std::fs::read(&path)?, path, sites: BTreeMap::new(), is_given_up: false };
        let is_cxx = !original.units().any(|unit| uses(unit, &source) && is_c(unit));
        source.sites = sites::find(&source.path, &source.text, is_cxx)?
            .into_iter()
            .zip(&mut numbers)
            .map(|(site, number)| (number, site))
            .collect();
        sources.push(source);
    }
    sources.retain(|source| !source.sites.is_empty());
    Ok(sources)
}

/// Builds the target with its mutants into `builds`. Mutants that do not compile, or that the preprocessor leaves out
/// of every unit, are removed from `sources`.
pub fn build(
    assessment: &Assessment,
    original: &Original,
    rebuilder: &Rebuilder,
    sources: &mut [Source],
    builds: &Path,
) -> Result<Launch> {
    let units = Vec::from_iter(original.units());
    let sanitizer =
        Vec::from_iter(units.iter().any(|unit| unit.sanitizers.contains("address")).then_some("-fsanitize=address"));
    let own = [
        "-O1",
        "-g0",
        "-U_FORTIFY_SOURCE",
        "-ferror-limit=0",
        "-fbracket-depth=4096",
        "-fno-caret-diagnostics",
        "-fno-color-diagnostics",
        "-Xclang",
        "-fno-diagnostics-use-presumed-location",
        "-include",
    ];
    let switch = rebuilder.file(".h", SWITCH.as_bytes())?;
    let shared = Vec::from_iter(sanitizer.iter().chain(&own).map(OsString::from).chain([switch.into()]));
    let (place, used) = (
        regex_lite::Regex::new(r"(?m)^(.+?):(\d+):(\d+): (fatal error|error|note)")?,
        regex_lite::Regex::new(r"__squall_is\((\d+)\)")?,
    );
    let mut built = vec![None; units.len()];
    for round in 0.. {
        let schemata = Vec::from_iter(sources.iter().map(Source::schema));
        let remaps = sources
            .iter()
            .zip(&schemata)
            .map(|(source, schema)| remap(rebuilder, &source.path, &schema.text))
            .collect::<Result<Vec<_>>>()?;
        let due = Vec::from_iter((0..units.len()).filter(|&index| built[index].is_none()));
        if due.is_empty() {
            break;
        }
        let results = assessment.map("Building", &due, |&index| {
            let remaps = sources
                .iter()
                .zip(&remaps)
                .filter(|(source, _)| uses(units[index], source))
                .flat_map(|(_, remap)| remap);
            let flags = Vec::from_iter(shared.iter().chain(remaps).cloned());
            let object = rebuilder.compile(units[index], &flags)?;
            let text = if object.is_ok() && flags.len() > shared.len() {
                rebuilder.run(units[index], &[flags, vec!["-E".into()]].concat())?.stdout
            } else {
                Vec::new()
            };
            let numbers = Vec::from_iter(
                used.captures_iter(&String::from_utf8_lossy(&text)).flat_map(|found| found[1].parse::<usize>()),
            );
            Ok(object.map(|object| (object, numbers)))
        })?;
        let mut dropped = BTreeSet::new();
        for (index, result) in due.into_iter().zip(results) {
            let (unit, messages) = (units[index], result.as_ref().err().map_or("", String::as_str));
            let locate = |found: regex_lite::Captures| {
                let path = unit.folder.join(&found[1]).canonicalize().ok()?;
                let (source, schema) = sources.iter().zip(&schemata).find(|(source, _)| source.path == path)?;
                Some((
                    &found[4] == "note",
                    source,
                    schema,
                    schema.offset(found[2].parse().ok()?, found[3].parse().ok()?),
                ))
            };
            let (notes, errors): (Vec<_>, Vec<_>) =
                place.captures_iter(messages).filter_map(locate).partition(|(is_note, ..)| *is_note);
            let culprits = |all: &[(_, _, &Schema, _)]| {
                Vec::from_iter(all.iter().flat_map(|(.., schema, at)| schema.culprits(*at)))
            };
            let neighbours = errors.iter().flat_map(|(_, source, schema, at)| schema.neighbours(source, *at)).collect();
            // The compiler's notes are used only if no error is near a mutant, as when a template fails where it is used.
            let mut blamed = [culprits(&errors), culprits(&notes), neighbours]
                .into_iter()
                .find(|all| !all.is_empty())
                .unwrap_or_default();
            if result.is_err() && (blamed.is_empty() || round >= MAX_ROUNDS) {
                let with_mutants = sources.iter_mut().filter(|source| uses(unit, source) && !source.sites.is_empty());
                let Some(source) = with_mutants.max_by_key(|source| {
                    messages.matches(&*source.path.file_name().unwrap_or_default().to_string_lossy()).count()
                }) else {
                    bail!("a source file no longer compiles:\n{messages}");
                };
                blamed.extend(source.sites.keys());
                source.is_given_up = true;
            }
            dropped.extend(blamed);
            built[index] = result.ok();
        }
        sources.iter_mut().for_each(|source| source.sites.retain(|number, _| !dropped.contains(number)));
    }
    let (objects, numbers): (Vec<_>, Vec<_>) = built.into_iter().flatten().unzip();
    let numbers = BTreeSet::from_iter(numbers.concat());
    sources.iter_mut().for_each(|source| source.sites.retain(|number, _| numbers.contains(number)));
    let pages = format!("PAGES={}", (FIRST_FLAG + numbers.last().unwrap_or(&0) + 1).div_ceil(crate::abi::PAGE));
    let glue = |_, module: &crate::toolchain::Module| {
        rebuilder.glue(include_str!("switch.c"), &Vec::from_iter(module.is_program.then(|| pages.clone())))
    };
    let launch = Launch { answers: true, ..original.launch(assessment, builds) };
    original.lay_out(
        &launch.build,
        Variant::Twin,
        original.link(rebuilder, &objects, (Variant::Twin, &sanitizer), glue)?,
    )?;
    Ok(launch)
}
