// SPDX-License-Identifier: GPL-2.0

//! The checks that compile what the series touches.

use super::{
    history::{History, State, is_source},
    kbuild::{Object, VARIABLES, Workspace},
    linkage::{self, Symbols},
    record,
    variants::{COVERING, GPU, LEAN, MLX5, MODULES, Variant, for_driver},
    verdict,
};
use crate::{
    build::config_request::Request,
    env::{builder::Builder, cache, extras::Extra, progress},
    series::patch::Patch,
    tools::findings,
};
use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use std::{collections::BTreeSet, fs};

/// Whether it is Rust, or the series touches it at any point.
fn is_ours(history: &History, object: &Object) -> bool {
    !object.is_c || history.touched.contains(&object.c_source())
}

/// The objects of one state in one configuration.
#[derive(Serialize, Deserialize)]
struct Built {
    objects: Vec<(Object, Symbols)>,
    /// The warnings that the earlier state does not have.
    warnings: Vec<String>,
}

impl Built {
    /// Compiles the objects that `select` picks. Without an earlier state, no warning counts.
    fn new(
        workspace: &Workspace<'_>,
        before: Option<&State>,
        after: &State,
        select: impl Fn(&Object) -> bool,
    ) -> Result<Self> {
        let configured = workspace.configure(after)?;
        let (mut objects, mut warnings) = (configured.objects, configured.findings);
        objects.retain(select);
        ensure!(
            !objects.is_empty(),
            "the configuration builds nothing of the series"
        );
        let output = workspace.compile(after, &objects, &[])?;
        let mut now = findings::of_each(&output);
        now.retain(|path, found| !found.is_empty() && objects.iter().any(|o| o.path == *path));

        // Few objects warn, so the earlier state is compiled only for those.
        if let Some(before) = before.filter(|_| !now.is_empty()) {
            let baseline = workspace.baseline()?;
            let mut same = baseline.configure(before)?.objects;
            same.retain(|object| now.contains_key(object.path.as_str()));
            let output = baseline.compile(before, &same, &[])?;
            let mut old = findings::of_each(&output);
            for (path, found) in now {
                warnings.extend(findings::new(old.entry(path).or_default(), &found));
            }
        }
        let with_symbols = |object: Object| {
            let elf = fs::read(workspace.out.join(&object.path));
            let elf = elf.with_context(|| format!("reading {}", object.path))?;
            Ok((object, Symbols::read(&elf)?))
        };
        let objects = objects
            .into_iter()
            .map(with_symbols)
            .collect::<Result<_>>()?;
        Ok(Self { objects, warnings })
    }

    fn problems(self, known: &BTreeSet<String>) -> Vec<String> {
        [self.warnings, linkage::problems(&self.objects, known)].concat()
    }
}

/// The symbols that the touched files define with the whole series.
fn known_symbols(
    builder: &Builder,
    history: &History,
    all_on: &Variant,
) -> Result<BTreeSet<String>> {
    let workspace = Workspace::open(builder, history, all_on)?;
    let built = Built::new(&workspace, None, &history.end(), |o| is_ours(history, o))?;
    Ok(built
        .objects
        .into_iter()
        .flat_map(|o| o.1.defined)
        .collect())
}

/// Returns the builds that it took, and the sources of the patch that none of them has read.
fn one_patch(
    builder: &Builder,
    history: &History,
    patch: &Patch,
    [before, after]: [&State; 2],
) -> Result<(Vec<Built>, Vec<String>)> {
    let paths = patch.changes.iter().map(|change| change.path.clone());
    let mut unread: Vec<_> = paths.filter(|path| is_source(path)).collect();
    let driver = unread.iter().find_map(|path| for_driver(path));
    // make knows which of the other files use a header.
    let has_header = driver.is_none() && unread.iter().any(|path| path.ends_with(".h"));
    let select = |object: &Object| has_header || is_ours(history, object);
    let mut builds = Vec::new();
    // Some files are compiled only when an option is off.
    for variant in driver.into_iter().chain([&MODULES, &LEAN]) {
        let workspace = Workspace::open(builder, history, variant)?;
        let built = Built::new(&workspace, Some(before), after, select)?;
        let is_read = |path| built.objects.iter().any(|o| workspace.has_read(&o.0, path));
        let left = unread
            .iter()
            .filter(|path| workspace.src.join(path).exists());
        unread = left.filter(|path| !is_read(path)).cloned().collect();
        builds.push(built);
        if unread.is_empty() {
            break;
        }
    }
    Ok((builds, unread))
}

pub fn each_patch(builder: &Builder) -> Result<()> {
    let history = History::load(builder)?;
    let c_files = Vec::from_iter(history.touched.iter().filter(|path| path.ends_with(".c")));
    let configs = COVERING.map(|variant| variant.requested(&builder.checkout));
    let configs = configs.into_iter().collect::<Result<Vec<_>>>()?;
    let setup = (VARIABLES, configs, c_files, history.folders());
    let mut results = Vec::new();
    for (patch, states) in history.patches.iter().zip(history.states.windows(2)) {
        // ccache cannot save rustc's work, so a step is not repeated while its whole tree stays.
        let record = record(builder, &(&setup, &states[0].tree, &states[1].tree))?;
        let work = || one_patch(builder, &history, patch, [&states[0], &states[1]]);
        results.push((&patch.path, cache::memo(&record, &(), work)?));
    }
    let mut known = BTreeSet::new();
    for variant in [&MODULES, &GPU, &MLX5] {
        known.extend(known_symbols(builder, &history, variant)?);
    }
    let mut problems = Vec::new();
    for (patch, (builds, unread)) in results {
        let unread = unread.iter();
        let unread = unread.map(|path| format!("no configuration compiles {path}"));
        let found = builds.into_iter().flat_map(|built| built.problems(&known));
        problems.extend(unread.chain(found).map(|text| format!("{patch}: {text}")));
    }
    verdict(&problems)
}

pub fn whole_series(builder: &Builder, variant: &Variant) -> Result<()> {
    let history = History::load(builder)?;
    // This comes first, as another variant's workspace starts from the one that it fills.
    let known = known_symbols(builder, &history, &MODULES)?;
    let (workspace, end) = (Workspace::open(builder, &history, variant)?, history.end());
    workspace.configure(&end)?;
    let (requested, config) = (variant.requested(&builder.checkout)?, workspace.config()?);
    Request::from(requested).judge(&config, &BTreeSet::new())?;
    let lines = history.added_lines("Kconfig");
    let lines = lines.filter(|(path, _)| for_driver(path).is_none());
    let options = lines.filter_map(|(_, line)| line.strip_prefix("config "));
    verdict(&variant.misplaced(options, &config))?;
    let rustc = workspace.rustc()?;
    if variant.extra.is_some() {
        let roots = builder.root.command("rustc").arg("--version").read()?;
        ensure!(rustc != roots, "the current rustc is only {roots}");
    }

    let upstream = history.states.first();
    let built = Built::new(&workspace, upstream, &end, |o| is_ours(&history, o))?;
    let (name, count) = (variant.name, built.objects.len());
    progress::note(format!("{name}: {count} objects, {rustc}"));
    verdict(&built.problems(&known))
}

pub fn sparse(builder: &Builder) -> Result<()> {
    let history = History::load(builder)?;
    let (mut problems, mut done) = (Vec::new(), BTreeSet::new());
    for variant in COVERING {
        let variant = Variant {
            extra: Some(Extra::Sparse),
            ..variant
        };
        let workspace = Workspace::open(builder, &history, &variant)?;
        let mut checked = BTreeSet::new();
        let now = run_sparse(&workspace, &history.end(), |object| {
            is_ours(&history, object)
                && done.insert(object.path.clone())
                && checked.insert(object.path.clone())
        })?;
        if !now.is_empty() {
            let select = |object: &Object| checked.contains(&object.path);
            let old = run_sparse(&workspace.baseline()?, &history.states[0], select)?;
            problems.extend(findings::new(&old, &now));
        }
    }
    ensure!(!done.is_empty(), "there is no C file to check");
    verdict(&problems)
}

fn run_sparse(
    workspace: &Workspace<'_>,
    state: &State,
    mut select: impl FnMut(&Object) -> bool,
) -> Result<Vec<String>> {
    let mut objects = workspace.configure(state)?.objects;
    objects.retain(|object| object.is_c && select(object));
    let options = ["C=2", "CF=-fmax-warnings=unlimited -fmax-errors=unlimited"];
    let output = workspace.compile(state, &objects, &options)?;
    sparse_findings(&output, objects.iter().map(Object::c_source))
}

fn sparse_findings(output: &str, sources: impl Iterator<Item = String>) -> Result<Vec<String>> {
    let mut groups = findings::of_each(output);
    let mut found = Vec::new();
    for source in sources {
        // Kbuild only warns of a sparse that is too old, and goes on without it.
        let missing = || format!("sparse did not check {source}:\n{output}");
        found.extend(groups.remove(source.as_str()).with_context(missing)?);
    }
    Ok(found)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sparse_that_kbuild_left_out_is_a_failure() {
        let check = |output| sparse_findings(output, ["mm/a.c".to_owned()].into_iter());
        let ran = "  CC      mm/a.o\n  CHECK   mm/a.c\nmm/a.c:1:2: warning: cast\n";
        assert_eq!(check(ran).unwrap().len(), 1);
        let error = check("sparse is not up to date\n  CC      mm/a.o\n").unwrap_err();
        assert!(error.to_string().starts_with("sparse did not check mm/a.c"));
    }
}
