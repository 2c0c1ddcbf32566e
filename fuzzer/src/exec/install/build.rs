//! Where each file of an installed build is.

use crate::abi::plugin_name;
use crate::exec::BuildProperties;
use crate::model::{TargetSpec, Variant, name_of};
use crate::symbols::Symbolizer;
use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};

/// The folder with the copies. `fast/` and `twin/` each hold `bin/NAME`, `lib/` and `plugins/`, and `files/` holds the
/// files that the arguments name. A program without a twin uses `fast/` for both variants.
#[derive(Clone)]
pub struct Build {
    folder: PathBuf,
    name: OsString,
    has_twin: bool,
    /// Clones share the symbolizer, so that debug information is loaded once.
    symbolizer: Arc<Mutex<Symbolizer>>,
}

impl Build {
    pub fn at(builds: &Path, spec: &TargetSpec) -> Self {
        Self {
            folder: builds.join(&spec.build),
            name: spec.origin.file_name().unwrap_or_default().into(),
            has_twin: BuildProperties::of(spec).has_twin,
            symbolizer: Arc::default(),
        }
    }

    /// Lists the programs, the libraries and the files for the arguments, relative to the build's folder.
    pub fn files(&self) -> Vec<PathBuf> {
        let parts =
            ["fast", "twin", "files"].map(|part| walkdir::WalkDir::new(self.folder.join(part)).sort_by_file_name());
        let files = parts.into_iter().flatten().flatten().filter(|entry| entry.file_type().is_file());
        files.filter_map(|entry| Some(entry.path().strip_prefix(&self.folder).ok()?.into())).collect()
    }

    /// The folder for libraries that came with the build from another machine's system folders.
    pub fn system_libraries(&self, variant: Variant) -> PathBuf {
        self.part(variant, "system")
    }

    pub fn symbolizer(&self) -> MutexGuard<'_, Symbolizer> {
        self.symbolizer.lock().unwrap()
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Where this build keeps a file that the fast variant has loaded. A file from outside the build is a plug-in.
    pub fn copy_of(&self, loaded: PathBuf) -> PathBuf {
        if loaded.starts_with(&self.folder) { loaded } else { self.plugin(Variant::Fast, &loaded) }
    }

    /// Where the copy of a plug-in goes. `name` is the path under which the target loads the plug-in.
    pub(super) fn plugin(&self, variant: Variant, name: &Path) -> PathBuf {
        self.plugins(variant).join(OsString::from_vec(plugin_name(name.as_os_str().as_bytes()).collect()))
    }

    pub fn program(&self, variant: Variant) -> PathBuf {
        self.part(variant, "bin").join(&self.name)
    }

    pub fn libraries(&self, variant: Variant) -> PathBuf {
        self.part(variant, "lib")
    }

    pub fn plugins(&self, variant: Variant) -> PathBuf {
        self.part(variant, "plugins")
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.folder.join("files").join(name)
    }

    fn part(&self, variant: Variant, part: &str) -> PathBuf {
        self.folder.join(name_of(if self.has_twin { variant } else { Variant::Fast })).join(part)
    }

    /// The program and every library and plug-in of one variant.
    pub fn objects(&self, variant: Variant) -> Vec<PathBuf> {
        let folders = [self.libraries(variant), self.plugins(variant)];
        let mut objects: Vec<_> =
            folders.iter().flat_map(fs::read_dir).flatten().flatten().map(|entry| entry.path()).collect();
        objects.sort();
        objects.insert(0, self.program(variant));
        objects
    }
}
