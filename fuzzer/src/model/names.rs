//! The names of files in a campaign, and of enum values in its JSON.

use serde::{Deserialize, Serialize};

/// The file name for these contents, which is their SHA-1. libFuzzer uses the same names, so corpora merge without
/// duplicates.
pub fn content_name(contents: &[u8]) -> String {
    sha1_smol::Sha1::from(contents).hexdigest()
}

/// Deserialises a name that will be joined to a folder's path. Only letters and digits are accepted, because a campaign
/// may come from someone else.
pub fn plain_name<'a, D: serde::Deserializer<'a>>(from: D) -> Result<String, D::Error> {
    let name = String::deserialize(from)?;
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric());
    if is_plain { Ok(name) } else { Err(serde::de::Error::custom("a name has more than letters and digits")) }
}

/// The spelling of an enum value in JSON, which is also how it is shown to the user.
pub fn name_of(value: impl Serialize) -> String {
    serde_json::to_value(value).ok().and_then(|value| value.as_str().map(String::from)).unwrap_or_default()
}
