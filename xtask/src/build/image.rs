// SPDX-License-Identifier: GPL-2.0

//! One run's own copy of everything that it boots, so that other runs can build meanwhile.

use super::{
    custom::Custom,
    drm, external,
    guest::Cargo,
    kconfig::{Config, Flavour},
    kernel::{Kbuild, Kernel},
    module::{self, Driver},
    rdma_core,
};
use crate::{
    env::{builder::Builder, cache, checkout::Checkout, files, packages, sandbox::Sandbox},
    protocol::{Board, Needs, Test},
    source::mutant::Mutant,
};
use anyhow::Result;
use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    time::SystemTime,
};
use walkdir::WalkDir;

/// How many finished runs keep their logs.
const KEPT_RUNS: usize = 20;

/// UCX uses ROCm's dma-bufs only if the kernel's config has this line.
const OLD_OPTION: &str = "\n# No longer an option, but always on\nCONFIG_DMABUF_MOVE_NOTIFY=y\n";

pub type NeedsOf<'a> = dyn Fn(&Image) -> Result<Vec<Needs>> + 'a;

/// What only some runs want in their image.
#[derive(Clone, Copy, Default)]
pub struct Additions<'a> {
    /// The files for a debugger.
    pub symbols: bool,
    /// A fault that is seeded in the kernel and in nothing else.
    pub mutant: Option<&'a Mutant>,
    /// Tells what the tests that are to run need, once the image knows its tests.
    pub needs: Option<&'a NeedsOf<'a>>,
}

pub struct Image {
    pub kernel: Kernel,
    pub config: Config,
    /// The user's, whose modules and suites `kernel` has too.
    pub drivers: Vec<Driver>,
    /// The userspace tests.
    pub tests: Vec<Test>,
    pub sandbox: Sandbox,
    /// The guest's file system, which has the user's packages and those of the tests.
    pub root: Sandbox,
    /// The folder that the guest gets as `/share`.
    pub share: Option<PathBuf>,
    /// The run's folder, in which logs outlive the run.
    pub dir: PathBuf,
    _in_use: File,
}

impl Image {
    /// Builds whatever is out of date.
    pub fn build(checkout: &Checkout, flavour: impl Into<Flavour>) -> Result<Self> {
        Self::build_with(
            checkout,
            flavour.into(),
            &Custom::default(),
            Additions::default(),
        )
    }

    pub fn build_with(
        checkout: &Checkout,
        flavour: Flavour,
        custom: &Custom,
        Additions {
            symbols,
            mutant,
            needs,
        }: Additions<'_>,
    ) -> Result<Self> {
        let builder = Builder::open(checkout)?;
        let root = packages::provide(&builder.cache, &builder.root, &custom.packages)?;
        let mut kbuild = Kbuild::with_custom(&builder, flavour, custom)?;
        // What fails quickly comes before what takes long.
        let config = kbuild.configure()?;
        let libraries = rdma_core::build(&builder)?;
        let cargo = Cargo::new(&builder)?;
        let programs = cargo.build()?;

        let external = external::build(&builder, &kbuild, &cargo)?;
        if let Some(mutant) = mutant {
            kbuild.mutate(mutant)?;
        }
        let kernel = kbuild.build()?;
        let drivers = module::build(&builder, &kbuild, &custom.modules)?;

        let dir = new_run(&builder.cache.join("runs"))?;
        let mut image = Self {
            kernel,
            config,
            drivers,
            tests: [programs.tests, external::hmm_tests(&kbuild, &cargo)?].concat(),
            sandbox: builder.root.clone(),
            root,
            share: None,
            _in_use: cache::hold(&dir)?,
            dir,
        };
        let (out, payload) = (&kbuild.out.host, image.payload());
        files::copy(&out.join("arch/x86/boot/bzImage"), &image.bz_image())?;
        copy_files(&kbuild.installed(), &payload)?;
        for files in &libraries {
            copy_files(files, &payload)?;
        }
        for (from, to) in external {
            copy_files(&from, &payload.join(to))?;
        }
        fs::create_dir(image.nvdimms())?;
        let config = files::read_text(&out.join(".config"))? + OLD_OPTION;
        files::File::new(config)
            .write(&payload.join(format!("boot/config-{}", image.kernel.release)))?;
        for name in &programs.names {
            files::copy(
                &cargo.programs().host.join(name),
                &payload.join("usr/bin").join(name),
            )?;
        }
        for path in &kbuild.tree.added {
            if let Some(header) = path.strip_prefix("include/uapi/") {
                files::copy(
                    &kbuild.src.host.join(path),
                    &payload.join("usr/include").join(header),
                )?;
            }
        }
        if symbols {
            let modules = image.kernel.modules.iter().map(String::as_str);
            for path in modules.chain(["vmlinux"]) {
                files::copy(&out.join(path), &image.symbols().join(path))?;
            }
        }
        for driver in &image.drivers {
            driver.install(&builder, &kbuild, &payload)?;
        }
        for module in image.drivers.iter().flat_map(|driver| &driver.modules) {
            let path = image.kernel.add(module);
            if symbols {
                files::copy(&module.file, &image.symbols().join(path))?;
            }
        }
        if let Some(needs) = needs {
            image.provide(&builder, &kbuild, custom, &needs(&image)?)?;
        }
        Ok(image)
    }

    /// Adds what only some tests need.
    fn provide(
        &mut self,
        builder: &Builder,
        kbuild: &Kbuild<'_>,
        custom: &Custom,
        needs: &[Needs],
    ) -> Result<()> {
        let mut wanted = custom.packages.clone();
        wanted.extend(needs.iter().flat_map(|it| it.packages.clone()));
        let can_run = |it: &&Needs| self.config.lacking(&it.options).is_none();
        if needs
            .iter()
            .filter(can_run)
            .any(|it| it.machine == Board::Drm)
        {
            wanted.insert(drm::PACKAGE.into());
            if kbuild.skips_drm {
                let modules = module::build_skipped(builder, kbuild, drm::FOLDER)?;
                modules.install(builder, kbuild, &self.payload())?;
            }
        }
        self.root = packages::provide(&builder.cache, &builder.root, &wanted)?;
        Ok(())
    }

    /// The names of the user's modules, in the order in which they were given.
    pub fn custom_modules(&self) -> Vec<String> {
        let modules = self.drivers.iter().flat_map(|driver| &driver.modules);
        modules.map(|module| module.name.clone()).collect()
    }

    pub fn console_log(&self) -> PathBuf {
        self.dir.join("console.log")
    }

    /// The log of one of two linked guests.
    pub fn console_log_of(&self, host: usize) -> PathBuf {
        match host {
            0 => self.console_log(),
            _ => self.dir.join("console-host1.log"),
        }
    }

    pub fn bz_image(&self) -> PathBuf {
        self.dir.join("image/bzImage")
    }

    /// The files that are laid over the Debian root.
    pub fn payload(&self) -> PathBuf {
        self.dir.join("image/payload")
    }

    /// The NVDIMMs' backing files, which QEMU makes, each named after its slot.
    pub fn nvdimms(&self) -> PathBuf {
        self.dir.join("image/nvdimms")
    }

    /// `vmlinux` and the modules, unstripped.
    pub fn symbols(&self) -> PathBuf {
        self.dir.join("image/symbols")
    }

    /// The kernel's source, which is shared with other runs.
    pub fn source(&self) -> PathBuf {
        self.dir.join("../../build/linux/src")
    }
}

impl Drop for Image {
    fn drop(&mut self) {
        // If this fails, the next run does it.
        let _ = files::remove(&self.dir.join("image"));
    }
}

fn new_run(runs: &Path) -> Result<PathBuf> {
    fs::create_dir_all(runs)?;
    for (age, old) in cache::idle(runs)?.iter().rev().enumerate() {
        files::remove(&if age < KEPT_RUNS {
            old.join("image")
        } else {
            old.clone()
        })?;
    }
    let now = SystemTime::UNIX_EPOCH.elapsed()?.as_millis();
    let dir = runs.join(now.to_string());
    fs::create_dir(&dir)?;
    Ok(dir)
}

/// Copies a file, or the regular files in a folder.
fn copy_files(from: &Path, to: &Path) -> Result<()> {
    for entry in WalkDir::new(from) {
        let entry = entry?;
        if entry.file_type().is_file() {
            let mut to = to.to_owned();
            to.extend(entry.path().strip_prefix(from)?);
            files::copy(entry.path(), &to)?;
        }
    }
    Ok(())
}
