// SPDX-License-Identifier: GPL-2.0

//! Which tests are to run.

use crate::{
    build::{
        bundle,
        custom::Custom,
        image::{Additions, Image},
        kconfig::Flavour,
        kunit::Suite,
    },
    env::checkout::Checkout,
    protocol::{Board, Needs, Test},
    source::mutant::Mutant,
};
use anyhow::{Result, ensure};
use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

const SUGGESTIONS: usize = 5;
/// The most units that [`Plan::split`] keeps together.
const BATCH: usize = 16;

/// What the guest runs in one step.
#[derive(Clone)]
pub enum Unit {
    /// A KUnit suite, and those of its cases that were asked for.
    Kunit {
        suite: Suite,
        wanted: Vec<String>,
    },
    Program(Test),
}

pub fn kunit_name(suite: &Suite, case: &str) -> String {
    format!("kunit::{}::{case}", suite.name)
}

impl Unit {
    pub fn kunit(suite: &Suite) -> Self {
        Self::Kunit {
            suite: suite.clone(),
            wanted: suite.cases.clone(),
        }
    }

    /// A program that needs nothing special.
    pub fn program(name: &str, argv: &[&str]) -> Self {
        Self::Program(Test {
            name: name.into(),
            argv: argv.iter().map(ToString::to_string).collect(),
            needs: Needs::default(),
        })
    }

    pub fn names(&self) -> Vec<String> {
        match self {
            Self::Kunit { suite, wanted } => wanted.iter().map(|c| kunit_name(suite, c)).collect(),
            Self::Program(test) => vec![test.name.clone()],
        }
    }

    pub fn needs(&self) -> Needs {
        match self {
            Self::Kunit { suite, .. } => Needs {
                machine: if suite.drm {
                    Board::Drm
                } else {
                    Board::Standard
                },
                dma_importer: suite.dma_importer,
                ..Needs::default()
            },
            Self::Program(test) => test.needs.clone(),
        }
    }
}

#[derive(Clone, Default)]
pub struct Plan(pub Vec<Unit>);

impl Plan {
    /// Builds or unpacks an image with all that is needed by the tests that `select` picks from it.
    pub fn build(
        checkout: &Checkout,
        flavour: Flavour,
        custom: &Custom,
        mutant: Option<&Mutant>,
        select: impl Fn(Self) -> Result<Self>,
    ) -> Result<(Image, Self)> {
        let plan = |image: &Image| select(Self::everything(image)?);
        let needs = |image: &Image| Ok(plan(image)?.0.iter().map(Unit::needs).collect());
        let additions = Additions {
            symbols: false,
            mutant,
            needs: Some(&needs),
        };
        let image = bundle::open_or_build(checkout, flavour, custom, additions)?;
        let plan = plan(&image)?;
        Ok((image, plan))
    }

    pub fn everything(image: &Image) -> Result<Self> {
        let kunit = image.kernel.suites.iter().map(Unit::kunit);
        let programs = image.tests.iter().cloned().map(Unit::Program);
        let plan = Self(kunit.chain(programs).collect());
        let mut seen = BTreeSet::new();
        for name in plan.names() {
            ensure!(seen.insert(name.clone()), "two tests are named {name}");
        }
        Ok(plan)
    }

    pub fn names(&self) -> Vec<String> {
        self.0.iter().flat_map(Unit::names).collect()
    }

    pub fn only(&self, keep: impl Fn(&str) -> bool) -> Self {
        let mut units = self.0.clone();
        units.retain_mut(|unit| match unit {
            Unit::Program(test) => keep(&test.name),
            Unit::Kunit { suite, wanted } => {
                wanted.retain(|case| keep(&kunit_name(suite, case)));
                !wanted.is_empty()
            }
        });
        let mut plan = Self(units);
        if let Some((_, case)) = plan.lone_case() {
            let case = case.to_owned();
            for unit in &mut plan.0 {
                if let Unit::Kunit { suite, .. } = unit {
                    suite.cases = vec![case.clone()];
                }
            }
        }
        plan
    }

    /// The tests whose needs `keep` accepts.
    pub fn needing(&self, keep: impl Fn(&Needs) -> bool) -> Self {
        Self(
            self.0
                .iter()
                .filter(|unit| keep(&unit.needs()))
                .cloned()
                .collect(),
        )
    }

    /// The tests of each machine. Most of KUnit needs no devices, and shares the first boot.
    pub fn by_board(&self) -> BTreeMap<Board, Self> {
        let of_unit = |unit: &Unit| match unit {
            Unit::Program(test) => Some(test.needs.machine),
            Unit::Kunit { suite, .. } => suite.drm.then_some(Board::Drm),
        };
        let first = self.0.iter().filter_map(of_unit).min();
        let first = first.filter(|&it| it < Board::TwoHosts).unwrap_or_default();
        let mut plans = BTreeMap::<_, Self>::new();
        for unit in &self.0 {
            let board = of_unit(unit).unwrap_or(first);
            plans.entry(board).or_default().0.push(unit.clone());
        }
        // A KUnit case may now be alone in its boot.
        let settle = |(board, plan): (Board, Self)| (board, plan.only(|_| true));
        plans.into_iter().map(settle).collect()
    }

    /// Deals the tests out to `count` plans. Neighbours mostly stay together, so that not every
    /// plan has to boot every machine.
    pub fn split(&self, count: usize) -> Vec<Self> {
        let (size, boards) = (
            self.0.len().div_ceil(count).clamp(1, BATCH),
            self.by_board(),
        );
        let mut plans = vec![Self::default(); count];
        for batch in boards.values().flat_map(|plan| plan.0.chunks(size)) {
            if let Some(least) = plans.iter_mut().min_by_key(|plan| plan.0.len()) {
                least.0.extend_from_slice(batch);
            }
        }
        plans
    }

    /// The test named `filter`, or else those whose names contain it.
    pub fn select(&self, filter: &str) -> Result<Self> {
        let mut names = self.names();
        let exact = names.iter().any(|name| name == filter);
        let plan = self.only(|name| {
            if exact {
                name == filter
            } else {
                name.contains(filter)
            }
        });
        if plan.0.is_empty() {
            names.sort_by_cached_key(|name| distance(filter, name));
            names.truncate(SUGGESTIONS);
            anyhow::bail!(
                "no test matches `{filter}`. The nearest are:\n  {}",
                names.join("\n  ")
            );
        }
        Ok(plan)
    }

    /// The tests that any of `filters` selects, or all if there is none. Each has to match.
    pub fn select_each(&self, filters: &[String]) -> Result<Self> {
        if filters.is_empty() {
            return self.select("");
        }
        let mut wanted = BTreeSet::new();
        for filter in filters {
            wanted.extend(self.select(filter)?.names());
        }
        Ok(self.only(|name| wanted.contains(name)))
    }

    /// The suite and case, if just one KUnit case is wanted. KUnit's filter can pick out no more.
    fn lone_case(&self) -> Option<(&str, &str)> {
        let mut cases = self.0.iter().flat_map(|unit| match unit {
            Unit::Kunit { suite, wanted } => wanted.iter().map(|c| (&*suite.name, &**c)).collect(),
            Unit::Program(_) => Vec::new(),
        });
        cases.next().filter(|_| cases.next().is_none())
    }

    /// The kernel parameters that let KUnit's suites be run on request.
    pub fn cmdline(&self, timeout: Duration) -> String {
        if !self.0.iter().any(|unit| matches!(unit, Unit::Kunit { .. })) {
            return "kunit.enable=0".into();
        }
        let glob = self
            .lone_case()
            .map(|(suite, case)| format!(" kunit.filter_glob={suite}.{case}"));
        let timeout = timeout.as_secs();
        format!(
            "kunit.enable=1 kunit.autorun=0 kunit.timeout={timeout}{}",
            glob.unwrap_or_default()
        )
    }
}

/// The edits that turn `filter` into the nearest piece of `name`, and into all of it.
fn distance(filter: &str, name: &str) -> (usize, usize) {
    let filter: Vec<_> = filter.to_lowercase().chars().take(200).collect();
    let name: Vec<_> = name.chars().collect();
    let edits = |piece: &[char]| strsim::generic_levenshtein(&filter, &piece.to_vec());
    let pieces = name.windows(filter.len().clamp(1, name.len().max(1)));
    (pieces.map(edits).min().unwrap_or(usize::MAX), edits(&name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_parts_have_each_test_once_and_are_about_even() {
        for (tests, count) in [(1, 3), (5, 2), (100, 1), (100, 3), (500, 7)] {
            let unit = |number| Unit::program(&format!("{number:03}"), &[]);
            let plan = Plan((0..tests).map(unit).collect());
            let parts = Vec::from_iter(plan.split(count).iter().map(Plan::names));
            let mut all = parts.concat();
            all.sort();
            assert_eq!((all, parts.len()), (plan.names(), count));
            let sizes = parts.iter().map(Vec::len);
            assert!(sizes.clone().max().unwrap() <= sizes.min().unwrap() + BATCH);
            assert!(tests < count || parts.iter().all(|part| !part.is_empty()));
        }
    }
}
