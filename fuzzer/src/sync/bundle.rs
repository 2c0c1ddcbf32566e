//! A target in the store, for machines that do not have it: a manifest with its options, and an archive of its builds.

use super::Remote;
use super::heartbeat::{seal, unseal};
use crate::exec::Build;
use crate::model::{Placed, TargetSpec, Variant, content_name};
use crate::store::{TargetFolder, write_durably};
use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use std::io::{Cursor, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path};
use zip::write::SimpleFileOptions;
use zip::{ZipArchive, ZipWriter};

const MANIFEST: &str = "target.json";
const MAX_UNPACKED: u64 = 8 << 30;

#[derive(Serialize, Deserialize)]
pub struct Manifest {
    pub spec: TargetSpec,
    pub tokens: Vec<Vec<u8>>,
    /// A random number that distinguishes this store from an earlier store at the same URL.
    pub lineage: u64,
    /// The hash of the archive, which is stored as `builds/HASH.zip`.
    archive: String,
}

/// Whether the path stays inside any folder that it is joined to.
pub fn stays_inside(path: &Path) -> bool {
    path.components().all(|part| matches!(part, Component::Normal(_))) && path.components().count() > 0
}

fn all_specs(spec: &TargetSpec) -> impl Iterator<Item = &TargetSpec> {
    [spec].into_iter().chain(spec.reference.as_deref()).chain(&spec.also)
}

impl Manifest {
    /// Reads and checks a target's manifest. Returns `None` if the store has no such target.
    pub fn read(remote: &Remote) -> Result<Option<Self>> {
        let Some(bytes) = remote.get(MANIFEST)? else { return Ok(None) };
        let manifest: Self = unseal(&bytes).context("its target.json is damaged")?;
        let is_hash = |name: &str| !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_hexdigit());
        let is_safe = |spec: &TargetSpec| {
            // Nothing may be placed through a link, or outside the scratch folder.
            let is_under_link = |at: &Path| {
                spec.placements
                    .iter()
                    .any(|link| matches!(link.what, Placed::Link(_)) && at != &*link.at && at.starts_with(&link.at))
            };
            let is_placed =
                spec.placements.iter().all(|placement| stays_inside(&placement.at) && !is_under_link(&placement.at));
            is_hash(&spec.build)
                && is_placed
                && spec.visible.iter().all(|path| crate::exec::temporary_entry(path).as_deref() == Some(&**path))
        };
        let is_flat = all_specs(&manifest.spec).skip(1).all(|other| other.builds().len() == 1);
        ensure!(
            all_specs(&manifest.spec).all(is_safe) && is_flat && is_hash(&manifest.archive),
            "its target.json names a path that it may not"
        );
        Ok(Some(manifest))
    }

    fn read_archive(&self, remote: &Remote) -> Result<Option<Vec<u8>>> {
        Ok(remote.get(&format!("builds/{}.zip", self.archive))?.filter(|bytes| content_name(bytes) == self.archive))
    }

    /// Unpacks the target's builds into a campaign, unless the campaign has complete copies of them.
    pub fn unpack(&self, remote: &Remote, folder: &TargetFolder) -> Result<()> {
        let builds = Vec::from_iter(all_specs(&self.spec).map(|spec| Build::at(&folder.builds(), spec)));
        if builds.iter().all(Build::is_whole) {
            return Ok(());
        }
        let bytes = self.read_archive(remote)?.context(
            "its build is missing, or does not match its hash. Put it there again: squall run --store URL -- TARGET [ARGS]",
        )?;
        let (mut archive, mut left) = (ZipArchive::new(Cursor::new(bytes))?, MAX_UNPACKED);
        for index in 0..archive.len() {
            let (file, mut contents) = (archive.by_index(index)?, Vec::new());
            let name = Path::new(std::ffi::OsStr::from_bytes(file.name_raw())).to_path_buf();
            let path = folder.builds().join(&name);
            ensure!(
                stays_inside(&name) && builds.iter().any(|build| path.starts_with(build.folder())),
                "its build names a path that it may not"
            );
            left -= file.take(left).read_to_end(&mut contents)? as u64;
            ensure!(left > 0, "its build unpacks to over 8 GiB");
            write_durably(&path, &contents, 0o777)?;
        }
        builds.iter().try_for_each(|build| build.seal(true))
    }
}

/// Uploads a target to the store. Without `may_replace`, a target that is already there is kept. Returns whether the
/// store now has this build.
pub fn ship(
    remote: &Remote,
    folder: &TargetFolder,
    (spec, tokens): (&TargetSpec, &[Vec<u8>]),
    may_replace: bool,
) -> Result<bool> {
    let old = remote.get(MANIFEST)?.and_then(|bytes| unseal::<Manifest>(&bytes));
    let lineage = old.as_ref().map_or_else(rand::random, |old| old.lineage);
    let archive = match old {
        Some(old) if !may_replace => return Ok(old.spec.builds() == spec.builds()),
        Some(old) if old.spec.builds() == spec.builds() && old.read_archive(remote)?.is_some() => old.archive,
        _ => {
            let bytes = archive(folder, spec)?;
            let hash = content_name(&bytes);
            remote.put(&format!("builds/{hash}.zip"), bytes).map(|()| hash)?
        }
    };
    remote.put(MANIFEST, seal(&Manifest { spec: spec.clone(), tokens: tokens.into(), lineage, archive })?)?;
    Ok(true)
}

fn archive(folder: &TargetFolder, spec: &TargetSpec) -> Result<Vec<u8>> {
    let mut files = std::collections::BTreeMap::new();
    for build in all_specs(spec).map(|spec| Build::at(&folder.builds(), spec)) {
        files.extend(build.files().into_iter().map(|file| (build.folder().join(&file), build.folder().join(file))));
        for variant in [Variant::Fast, Variant::Twin] {
            files.extend(
                build
                    .needed_from_system(variant)?
                    .into_iter()
                    .map(|(name, path)| (build.system_libraries(variant).join(name), path)),
            );
        }
    }
    let mut archive = ZipWriter::new(Cursor::new(Vec::new()));
    for (path, original) in files {
        let name = path
            .strip_prefix(folder.builds())?
            .to_str()
            .with_context(|| format!("{} cannot be shipped: its name is not UTF-8", path.display()))?;
        archive.start_file(name, SimpleFileOptions::default().compression_level(Some(1)).large_file(true))?;
        archive.write_all(&std::fs::read(original)?)?;
    }
    Ok(archive.finish()?.into_inner())
}
