//! A harness for the parsers that Squall has written. `scripts/fuzz-parsers` fuzzes it with Squall.
//!
//! An input's first line names what the rest is. An error is a fine answer to any of them, and a panic or a hang is not.

use crate::model::{Address, Endpoint, Feed, content_name};
use crate::store::Campaign;
use crate::sync::Pack;
use crate::{campaign, cli, engine, triage};
use anyhow::{Result, bail};
use std::fs;
use std::path::Path;

/// The files of a campaign in which the input replaces one.
const SAMPLE: [(&str, &[u8]); 3] = [
    ("target.json", include_bytes!("../tests/formats/1/minimal/target/target.json")),
    ("findings.log", include_bytes!("../tests/formats/1/minimal/target/findings.log")),
    ("progress.log", include_bytes!("../tests/formats/1/minimal/target/progress.log")),
];

#[cfg(fuzzing)]
#[unsafe(no_mangle)]
extern "C" fn LLVMFuzzerTestOneInput(data: *const u8, size: usize) -> i32 {
    // SAFETY: the caller passes that many bytes.
    let _ = parse(unsafe { std::slice::from_raw_parts(data, size) });
    0
}

fn parse(input: &[u8]) -> Result<()> {
    let (kind, rest) = input.split_at(memchr::memchr(b'\n', input).map_or(0, |end| end + 1));
    match str::from_utf8(kind)?.trim() {
        "dictionary" => assert!(engine::dictionary::parse(rest).tokens.iter().all(|token| !token.is_empty())),
        "grammar" => engine::grammar::try_out(rest)?,
        "arguments" => drop(Feed { arguments: true, variables: vec!["TZ".into()], ..Feed::default() }.split(rest)),
        "report" => {
            let (text, spec) = (String::from_utf8_lossy(rest), crate::exec::spec_without_copy(Default::default()));
            let diagnoser = triage::Diagnoser::new(crate::exec::Build::at("none".as_ref(), &spec));
            drop((diagnoser.diagnose_text(&text, rest), diagnoser.diagnose_stuck(String::new(), &text)));
        }
        "capture" => {
            for address in [Address::Tcp(21), Address::Udp(53)] {
                campaign::captures::conversations(rest, &Endpoint { address, is_client: rest.len() % 2 == 0 })?;
            }
        }
        "coverage mapping" => coverage_mapping(rest)?,
        "edge tables" => drop(crate::symbols::Tables::read(rest)?),
        "pack" => in_campaign(|path| {
            let mut findings = Campaign::open(path)?.target("target".as_ref()).findings()?;
            let mut shared = Pack::decode(rest, &content_name(rest))?.findings.into_iter();
            shared
                .try_for_each(|shared| findings.adopt(shared.evidence, shared.minimized, &shared.first_seen).map(drop))
        })?,
        name @ ("target.json" | "coverage.json" | "mutants.json") => with_file(name, rest)?,
        name @ ("findings.log" | "progress.log" | "faults.log" | "remarks.log") => with_file(name, &as_log(rest))?,
        _ => bail!("there is no such parser"),
    }
    Ok(())
}

/// The input is an ELF file. Its bytes also serve as the counters and the bitmaps.
fn coverage_mapping(elf: &[u8]) -> Result<()> {
    use crate::assess::coverage::llvm::{Counts, Dialect, FileCoverage, Function, Module};
    let (dialect, mut counts) = (Dialect { clang_version: 18 + (elf.len() as u32 + 1) % 3 }, Counts::default());
    counts.add(elf, elf);
    let modules = [Module::read(elf, dialect)?];
    for file in FileCoverage::all(&Function::all(&modules, &[counts], dialect)?) {
        assert!(file.totals().all().iter().take(4).all(|share| share.covered <= share.count));
        assert!(file.line_counts().is_sorted_by_key(|(lines, _)| lines.start));
    }
    Ok(())
}

/// With each line's checksum, which the fuzzer would otherwise have to guess.
fn as_log(lines: &[u8]) -> Vec<u8> {
    let sealed = |line: &[u8]| [format!("{:08x} ", crc32fast::hash(line)).as_bytes(), line, b"\n"].concat();
    lines.split(|&byte| byte == b'\n').flat_map(sealed).collect()
}

fn with_file(name: &str, contents: &[u8]) -> Result<()> {
    in_campaign(|path| Ok(fs::write(path.join("target").join(name), contents)?))
}

/// Changes a new campaign, and then reads it in each way that runs no target.
fn in_campaign(change: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let (path, campaign) = (folder.path(), Campaign::take(folder.path())?);
    fs::create_dir(path.join("target"))?;
    SAMPLE.iter().try_for_each(|(name, contents)| fs::write(path.join("target").join(name), contents))?;
    change(path)?;
    campaign.repair(&mut Vec::new())?;
    campaign.target("target".as_ref()).fault_cases()?;
    crate::dashboard::draw_offscreen(campaign)?;
    let listed = campaign::listing::list(&Campaign::open(path)?.targets()?)?;
    let shown = listed.iter().take(2).map(|listed| format!("show {}", listed.finding.id));
    let reports = ["html", "sarif"].map(|ending| format!("report --to {}/report.{ending}", path.display()));
    for command in shown.chain(reports).chain(["status", "findings --since 1h"].map(String::from)) {
        let _ = cli::main(
            ["squall"]
                .into_iter()
                .chain(command.split(' '))
                .map(Into::into)
                .chain(["-C".into(), path.into()])
                .collect(),
        );
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_seed_gets_past_its_parser() {
        for entry in walkdir::WalkDir::new(concat!(env!("CARGO_MANIFEST_DIR"), "/corpus/own-parsers")) {
            let path = entry.unwrap().into_path();
            if path.is_file() {
                let result = super::parse(&std::fs::read(&path).unwrap());
                assert!(result.is_ok(), "{path:?}: {result:?}");
            }
        }
    }
}
