//! Reads whole files and streams, within a limit on their size.

use std::io::{self, Read};

/// Reads to the end, and fails as soon as there are more than `limit` bytes.
pub fn read_at_most(from: impl Read, limit: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if from.take(limit + 1).read_to_end(&mut bytes)? as u64 > limit {
        return Err(io::Error::new(
            io::ErrorKind::FileTooLarge,
            format!("it is over {:.0}", bytesize::ByteSize(limit)),
        ));
    }
    Ok(bytes)
}

pub fn read_file(path: impl AsRef<std::path::Path>, limit: u64) -> io::Result<Vec<u8>> {
    read_at_most(std::fs::File::open(path)?, limit)
}
