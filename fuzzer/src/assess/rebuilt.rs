//! Builds a campaign's target again, in a folder with the same layout as the campaign's own build.

use super::Assessment;
use crate::exec::{Build, Launch};
use crate::model::{CargoRecipe, Recipe, SourceFile, TargetSpec, Variant};
use crate::store::write_whole;
use crate::sys::elf;
use crate::toolchain::{Module, Rebuilder};
use anyhow::{Context, Result, bail, ensure};
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

const NAMED_FILES: usize = 5;

/// The campaign's copy of a target. It exists only if every source file is still what was compiled.
pub struct Original {
    pub spec: TargetSpec,
    pub build: Build,
    pub modules: Vec<Module>,
    pub cargo: Option<CargoRecipe>,
}

impl Original {
    pub fn of(assessment: &Assessment) -> Result<Self> {
        let (spec, name) = (assessment.folder.spec()?, assessment.folder.name());
        let build = Build::at(&assessment.folder.builds(), &spec);
        let modules = Vec::from_iter(build.objects(Variant::Fast).iter().filter_map(|file| Module::at(file)));
        // A campaign of `squall stress` holds no copy of its program.
        let program = Some(build.program(Variant::Fast)).filter(|program| program.exists());
        let program = program.map(|program| elf::map(&program)).transpose()?;
        let program = program.as_deref().unwrap_or_default();
        let cargo: Option<CargoRecipe> =
            elf::section(program, CargoRecipe::SECTION).map(serde_json::from_slice).transpose()?;
        ensure!(
            cargo.is_some() || modules.iter().any(|module| module.is_program),
            "{name} was not built by Squall, so it has no record of its sources"
        );
        let original = Self { spec, build, modules, cargo };
        ensure!(
            (original.cargo.is_some() || original.units().count() > 0)
                && original.units().all(|unit| unit.sources.is_some()),
            "{name} does not record all of its sources: its objects were joined with `ld -r`, or were not compiled by Squall. Rebuild it from clean, and run it again"
        );
        let changed = BTreeSet::from_iter(original.sources().into_iter().filter_map(|source| {
            match SourceFile::at(&source.path) {
                None => Some(format!("{} has gone", source.path.display())),
                Some(now) => (now != *source).then(|| format!("{} has changed", source.path.display())),
            }
        }));
        if !changed.is_empty() {
            let more = (changed.len() > NAMED_FILES).then(|| format!("and {} more", changed.len() - NAMED_FILES));
            let lines: String =
                changed.into_iter().take(NAMED_FILES).chain(more).map(|line| format!("\n  {line}")).collect();
            bail!(
                "the sources are no longer those that the campaign's {name} was built from:{lines}\nPut them back, or rebuild it and run it again"
            );
        }
        Ok(original)
    }

    pub fn units(&self) -> impl Iterator<Item = &Recipe> {
        self.modules.iter().flat_map(|module| &module.units)
    }

    pub fn sources(&self) -> BTreeSet<&SourceFile> {
        self.units()
            .flat_map(|unit| unit.sources.iter().flatten())
            .chain(self.cargo.iter().flat_map(|cargo| &cargo.sources))
            .collect()
    }

    /// Describes how to run the new build, which goes into the folder `builds`.
    pub fn launch(&self, assessment: &Assessment, builds: &Path) -> Launch {
        Launch::new(TargetSpec { reference: None, also: Vec::new(), ..self.spec.clone() }, builds, assessment.sandbox)
    }

    /// Links each module from the objects of its units and the object that `glue` makes for it, and returns each
    /// module's path with its new contents. `objects` is in the order of [`Original::units`].
    pub fn link(
        &self,
        rebuilder: &Rebuilder,
        mut objects: &[PathBuf],
        (variant, flags): (Variant, &[&str]),
        glue: impl Fn(usize, &Module) -> Result<PathBuf>,
    ) -> Result<Vec<(PathBuf, Vec<u8>)>> {
        let folder = self.build.libraries(Variant::Fast);
        let libraries = Vec::from_iter(
            self.modules.iter().map(|module| module.file.clone()).filter(|file| file.starts_with(&folder)),
        );
        let link = |(index, module): (usize, &Module)| {
            let own = objects.split_off(..module.units.len()).context("an object is missing")?;
            let all = [own, &[glue(index, module)?]].concat();
            Ok((module.file.clone(), rebuilder.link(module, &all, &libraries, variant, flags)?))
        };
        self.modules.iter().enumerate().map(link).collect()
    }

    /// Copies the campaign's fast variant into the new build, where it becomes `variant`. A file that is in `replaced`
    /// gets the contents given there.
    pub fn lay_out(&self, new: &Build, variant: Variant, mut replaced: Vec<(PathBuf, Vec<u8>)>) -> Result<()> {
        for file in self.build.files().into_iter().filter(|file| !file.starts_with("twin")) {
            let original = self.build.folder().join(&file);
            let own = replaced.extract_if(.., |(path, _)| *path == original).next();
            let mut contents = own.map_or_else(|| std::fs::read(&original), |(_, contents)| Ok(contents))?;
            let place = file
                .strip_prefix("fast")
                .map_or(file.clone(), |rest| Path::new(&crate::model::name_of(variant)).join(rest));
            if !file.starts_with("files") {
                elf::prefer_library_path(&mut contents);
            }
            write_whole(&new.folder().join(place), &contents, 0o777, false)?;
        }
        new.seal(false)
    }
}
