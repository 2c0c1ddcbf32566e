//! An append-only file of records. Each line is a CRC-32 in hex, a space, and the JSON that it covers.

use super::files::read_or_empty;
use anyhow::{Context, Result};
use serde::{Serialize, de::DeserializeOwned};
use std::fs::File;
use std::io::{ErrorKind, Read, Seek, SeekFrom, Write};
use std::marker::PhantomData;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

pub struct Log<T> {
    path: PathBuf,
    records: PhantomData<fn(T)>,
}

impl<T: Serialize + DeserializeOwned> Log<T> {
    pub fn at(path: PathBuf) -> Self {
        Self { path, records: PhantomData }
    }

    /// Reads every complete record. A line that is damaged, or was cut short by a crash, is skipped.
    pub fn read(&self) -> Result<Vec<T>> {
        self.read_from(&mut 0)
    }

    /// Reads the complete records from `offset` on, and moves `offset` past them.
    pub fn read_from(&self, offset: &mut u64) -> Result<Vec<T>> {
        // A log that is shorter than `offset` has been compacted, so it is read again from its start.
        let bytes = self.bytes(|len| {
            *offset *= u64::from(*offset <= len);
            *offset
        })?;
        // A last line with a valid checksum is complete, even if an editor has removed its newline.
        let end = memchr::memrchr(b'\n', &bytes).map_or(0, |at| at + 1);
        let end = if decode::<T>(&bytes[end..]).is_some() { bytes.len() } else { end };
        *offset += end as u64;
        Ok(bytes[..end].split(|&byte| byte == b'\n').filter_map(decode).collect())
    }

    pub fn last(&self) -> Result<Option<T>> {
        const LIKELY_ENOUGH: u64 = 1 << 16;
        match self.bytes(|len| len.saturating_sub(LIKELY_ENOUGH))?.rsplit(|&byte| byte == b'\n').find_map(decode) {
            None => Ok(self.read()?.pop()),
            found => Ok(found),
        }
    }

    /// Reads to the end of the file. `start` is given the file's length, and returns the offset to read from.
    fn bytes(&self, start: impl FnOnce(u64) -> u64) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        let read = File::open(&self.path).and_then(|mut file| {
            file.seek(SeekFrom::Start(start(file.metadata()?.len())))?;
            file.read_to_end(&mut bytes)
        });
        match read {
            Err(error) if error.kind() != ErrorKind::NotFound => {
                Err(error).with_context(|| format!("cannot read {}", self.path.display()))
            }
            _ => Ok(bytes),
        }
    }

    /// Appends records. With `durable`, they are on the disk when this returns.
    pub fn append(&self, records: &[T], durable: bool) -> Result<()> {
        let append = || -> Result<()> {
            let mut file = File::options().read(true).append(true).create(true).open(&self.path)?;
            let (len, mut last) = (file.metadata()?.len(), *b"\n");
            file.read_at(&mut last, len.saturating_sub(1))?;
            let mut lines = if last == *b"\n" { Vec::new() } else { vec![b'\n'] };
            lines.extend(encode(records)?);
            file.write_all(&lines)?;
            if durable {
                file.sync_data()?;
                self.path.parent().map(|folder| File::open(folder)?.sync_all()).transpose()?;
            }
            Ok(())
        };
        super::full_disk::retrying(append).with_context(|| format!("cannot write {}", self.path.display()))
    }

    pub fn exists(&self) -> bool {
        self.path.exists()
    }

    pub fn remove(&self) -> Result<()> {
        super::remove_if_present(&self.path)
    }

    pub fn len(&self) -> u64 {
        std::fs::metadata(&self.path).map_or(0, |file| file.len())
    }

    pub fn replace(&self, records: &[T]) -> Result<()> {
        super::write_durably(&self.path, &encode(records)?, 0o666)
    }
}

fn encode(records: &[impl Serialize]) -> Result<Vec<u8>> {
    let mut lines = Vec::new();
    for record in records {
        let json = serde_json::to_string(record)?;
        writeln!(lines, "{:08x} {json}", crc32fast::hash(json.as_bytes()))?;
    }
    Ok(lines)
}

fn checked(line: &[u8]) -> Option<&str> {
    let (checksum, json) = str::from_utf8(crate::sys::without_bom(line)).ok()?.trim().split_once(' ')?;
    (u32::from_str_radix(checksum, 16) == Ok(crc32fast::hash(json.as_bytes()))).then_some(json)
}

fn decode<T: DeserializeOwned>(line: &[u8]) -> Option<T> {
    serde_json::from_str(checked(line)?).ok()
}

/// Moves the lines with a wrong checksum to a `.damaged` file beside the log. Returns how many there were.
pub(super) fn set_aside_damage(path: &Path) -> Result<usize> {
    let bytes = read_or_empty(path)?;
    let lines = bytes.split_inclusive(|&byte| byte == b'\n').filter(|line| !line.trim_ascii().is_empty());
    let (good, bad): (Vec<_>, Vec<_>) = lines.partition(|line| checked(line).is_some());
    if !bad.is_empty() {
        let aside = path.with_added_extension("damaged");
        super::write_durably(&aside, &[read_or_empty(&aside)?, bad.concat()].concat(), 0o666)?;
        super::write_durably(path, &good.concat(), 0o666)?;
    }
    Ok(bad.len())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sys::seeded;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_log_cut_anywhere_keeps_its_whole_records_and_takes_more(records: Vec<String>, cut: prop::sample::Index) {
            let folder = tempfile::tempdir().unwrap();
            let log = Log::at(folder.path().join("log"));
            log.append(&records, false).unwrap();
            let bytes = std::fs::read(&log.path).unwrap();
            let len = cut.index(bytes.len() + 1);
            std::fs::write(&log.path, &bytes[..len]).unwrap();
            log.append(&["more".to_string()], false).unwrap();

            let whole = bytes.iter().take(len + 1).filter(|&&byte| byte == b'\n').count();
            prop_assert_eq!(log.read().unwrap(), [&records[..whole], &["more".into()]].concat());
            prop_assert_eq!(log.last().unwrap(), Some("more".into()));
        }
    }

    #[test]
    fn a_changed_record_is_not_believed() {
        let line = format!("{:08x} 12", crc32fast::hash(b"12"));
        assert_eq!(decode(line.as_bytes()), Some(12));
        assert_eq!(decode::<u32>(line.replace(" 12", " 13").as_bytes()), None);
    }
}
