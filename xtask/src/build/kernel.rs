// SPDX-License-Identifier: GPL-2.0

//! Configures and builds the kernel.

use super::{
    Builder, Place,
    kconfig::{Config, Flavour},
    kunit::{self, Suite},
    recover,
    tree::{self, Patched},
};
use crate::{
    cache,
    files::{self, File},
    mutants::catalog::Mutant,
    progress,
    provision::sources::Project,
    series::added,
};
use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use std::{
    fs,
    io::Write,
    path::{Path, PathBuf},
    thread,
};
use xshell::Cmd;

const DOCTESTS: &str = "rust_doctests_kernel";

/// The same for every make, or kbuild would rebuild. The fixed identity keeps an edit to a module
/// from linking a new kernel. Modules get debug information, which is stripped for the guest.
const VARIABLES: &[&str] = &[
    "LLVM=1",
    "CLIPPY=1",
    "KBUILD_BUILD_TIMESTAMP=2026-01-01",
    "KBUILD_BUILD_USER=peerbuf",
    "KBUILD_BUILD_HOST=peerbuf",
    "CFLAGS_MODULE=-g",
    "RUSTFLAGS_MODULE=-Cdebuginfo=2",
    // Kbuild's level, 22, spends half a minute on an image that never leaves this machine.
    "ZSTD=sh -c 'exec zstd -3' zstd",
];

/// What the later stages need to know about a built kernel.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Kernel {
    pub release: String,
    pub hz: u64,
    pub kmemleak: bool,
    pub suites: Vec<Suite>,
    /// The modules' paths in the output folder.
    pub modules: Vec<String>,
}

/// One profile's output folder, with the source tree up to date.
pub struct Kbuild<'a> {
    builder: &'a Builder,
    name: &'static str,
    requested: Config,
    mutated: bool,
    pub tree: Patched,
    pub src: Place,
    pub out: Place,
}

impl<'a> Kbuild<'a> {
    pub fn new(builder: &'a Builder, flavour: impl Into<Flavour>) -> Result<Self> {
        let flavour = flavour.into();
        let requested = Config::requested(&builder.checkout, flavour)?;
        Self::with_config(builder, flavour.profile.name(), requested)
    }

    /// A kernel that is built in the folder `name`.
    pub fn with_config(
        builder: &'a Builder,
        name: &'static str,
        requested: Config,
    ) -> Result<Self> {
        let tree = tree::sync(builder, Project::Linux)?;
        let out = builder.place(&format!("linux/{name}"));
        fs::create_dir_all(&out.host)?;
        Ok(Self {
            builder,
            name,
            requested,
            mutated: false,
            tree,
            src: tree::source(builder, Project::Linux),
            out,
        })
    }

    /// Seeds a fault in the source tree, where it stays until the tree is next brought up to date.
    pub fn mutate(&mut self, mutant: &Mutant) -> Result<()> {
        self.mutated = true;
        self.tree = tree::sync_with(self.builder, Project::Linux, Some(mutant))?;
        Ok(())
    }

    fn make(&self) -> Cmd<'_> {
        let jobs = thread::available_parallelism().map_or(1, usize::from);
        (self.builder.sandbox.command("make"))
            .args(["--no-print-directory", "-C", &self.src.inside])
            .args([format!("O={}", self.out.inside), format!("-j{jobs}")])
            .args(VARIABLES)
    }

    /// Resolves the profile's fragments over `allnoconfig`.
    pub fn configure(&self) -> Result<Config> {
        let dot_config = self.out.host.join(".config");
        let kconfigs = self.tree.paths().filter(|path| path.contains("Kconfig"));
        let kconfigs: Vec<_> = kconfigs
            .map(|p| fs::read(self.src.host.join(p)).ok())
            .collect();
        let inputs = (&self.requested, kconfigs, self.builder.toolchain());
        let resolve = || {
            File::new(self.requested.text()).write(&self.out.host.join("requested.config"))?;
            let fragment = format!("KCONFIG_ALLCONFIG={}/requested.config", self.out.inside);
            let make = self.make().args([&fragment, "allnoconfig"]);
            let title = format!("Configuring the {} kernel", self.name);
            progress::run_logged(&title, make, &self.builder.cache.log("config")).map(drop)
        };
        cache::memo(&self.out.host.join("config.json"), &inputs, resolve)?;
        let resolved = Config::parse(&files::read_text(&dot_config)?)?;
        self.requested.ensure_kept_in(&resolved)?;
        Ok(resolved)
    }

    fn record(&self) -> PathBuf {
        self.out.host.join("build.json")
    }

    /// Makes the next [`Self::build`] run make.
    pub fn invalidate(&self) -> Result<()> {
        files::remove(&self.record())
    }

    /// The output of every make, other than a mutant's, since this file was last removed.
    pub fn history(&self) -> PathBuf {
        self.out.host.join("history.log")
    }

    /// The modules, laid out as in the guest.
    pub fn installed(&self) -> PathBuf {
        self.out.host.join("installed")
    }

    pub fn build(&self) -> Result<Kernel> {
        let config = self.configure()?;
        let inputs = (
            &self.tree.digest,
            &config,
            self.builder.toolchain(),
            VARIABLES,
        );
        cache::memo(&self.record(), &inputs, || {
            let messages = self.compile(&[&self.doctest_filter(), "bzImage", "modules"])?;
            eprint!("{messages}");
            files::remove(&self.installed())?;
            let install = self.make().args(["modules_install", "INSTALL_MOD_STRIP=1"]);
            let install = install.arg(format!(
                "INSTALL_MOD_PATH={}/installed/usr",
                self.out.inside
            ));
            let log = self.builder.cache.log("modules");
            progress::run_logged("Installing the modules", install, &log)?;
            self.describe(&config)
        })
    }

    fn own_rust_files(&self) -> impl Iterator<Item = &String> {
        let plain = |c: char| c.is_ascii_alphanumeric() || "_/.".contains(c);
        let added = self.tree.added.iter();
        added.filter(move |path| path.starts_with("rust/kernel/") && path.chars().all(plain))
    }

    /// Limits the doc examples that are compiled to ours. At run time KUnit takes only one glob,
    /// which cannot pick them out of upstream's hundreds. Kbuild appends this variable to rustdoc's
    /// command line.
    fn doctest_filter(&self) -> String {
        let filters = self
            .own_rust_files()
            .map(|path| format!(" --test-args {path}"));
        let filters: String = filters.collect();
        format!("rustdoc_test_kernel_quiet=--test-args no-such-file{filters} >/dev/null")
    }

    /// Builds some modules and no kernel, so that what they take from it stays unresolved.
    pub fn build_modules(&self, modules: &[&str]) -> Result<()> {
        self.configure()?;
        self.compile(&[&["KBUILD_MODPOST_WARN=1"], modules].concat())
            .map(drop)
    }

    /// Runs make, and returns what it had to say.
    fn compile(&self, arguments: &[&str]) -> Result<String> {
        let log = match self.mutated {
            true => self.builder.cache.log("mutant"),
            false => self.out.host.join("make.log"),
        };
        // The log of a build that was killed still has warnings that the lint must see.
        self.archive(&log)?;
        let title = format!("Building the {} kernel", self.name);
        let make = self.make().args(arguments);
        let (success, output) =
            recover::guarded(&self.out.host, || progress::try_logged(&title, make, &log))?;
        let messages = self.messages(&output);
        if !success {
            bail!(
                "{title} failed:\n{messages}The whole log is {}",
                log.display()
            );
        }
        self.archive(&log).map(|()| messages)
    }

    fn archive(&self, log: &Path) -> Result<()> {
        if log.exists() && !self.mutated {
            let mut history = fs::File::options()
                .append(true)
                .create(true)
                .open(self.history())?;
            history.write_all(&fs::read(log)?)?;
            fs::rename(log, self.builder.cache.log("kernel"))?;
        }
        Ok(())
    }

    /// make's output without its progress lines, and with the checkout's paths.
    pub fn messages(&self, output: &str) -> String {
        let lines = output
            .split_inclusive('\n')
            .filter(|line| !is_progress(line));
        let mut text = lines.collect::<String>();
        for path in &self.tree.added {
            text = text.replace(&format!("{}/{path}", self.src.inside), &added::shown(path));
        }
        text
    }

    fn describe(&self, config: &Config) -> Result<Kernel> {
        let read = |path| files::read_text(&self.out.host.join(path));
        let order = read("modules.order")?;
        let stems: Vec<_> = order
            .lines()
            .filter_map(|line| line.strip_suffix(".o"))
            .collect();
        let mut suites = kunit::suites(&self.out.host.join("vmlinux"), None)?;
        for stem in &stems {
            let module = self.out.host.join(format!("{stem}.ko"));
            suites.extend(kunit::suites(&module, stem.rsplit('/').next())?);
        }
        // Upstream has suites that no option turns off. Ours are those that the series names.
        let text = |path: &str| files::read_text(&self.src.host.join(path)).unwrap_or_default();
        let ours: String = self.tree.paths().map(text).collect();
        suites.retain(|suite| {
            !suite.cases.is_empty() && (suite.name == DOCTESTS || ours.contains(&suite.name))
        });

        let has_examples = |path: &String| text(path).contains("# Examples");
        ensure!(
            config.get("CONFIG_RUST_KERNEL_DOCTESTS") != "y"
                || suites.iter().any(|suite| suite.name == DOCTESTS)
                || !self.own_rust_files().any(has_examples),
            "rust/kernel has doc examples, but none of them is in the kernel"
        );
        Ok(Kernel {
            release: read("include/config/kernel.release")?.trim().to_owned(),
            hz: config
                .get("CONFIG_HZ")
                .parse()
                .context("reading CONFIG_HZ")?,
            kmemleak: config.get("CONFIG_DEBUG_KMEMLEAK") == "y",
            suites,
            modules: stems.iter().map(|stem| format!("{stem}.ko")).collect(),
        })
    }
}

/// Whether this is one of make's lines such as `  CC      kernel/fork.o`.
fn is_progress(line: &str) -> bool {
    let rest = line.strip_prefix("  ").unwrap_or_default();
    let verb = rest.split(' ').next().unwrap_or_default();
    verb.starts_with(|c: char| c.is_ascii_uppercase()) && !verb.contains(char::is_lowercase)
        || line.starts_with("Kernel: ")
}
