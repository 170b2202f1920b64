// SPDX-License-Identifier: GPL-2.0

//! Finds the test in which a leaked object was allocated.

use crate::parse::kmemleak;
use std::collections::BTreeMap;

/// How many leaks of one test are shown.
const SHOWN: usize = 5;

/// The tests of one boot, each with the jiffies at which it ended.
#[derive(Default)]
pub struct Timeline(Vec<(u64, String)>);

/// The leaks of one test.
pub struct Finding {
    pub test: String,
    pub headline: String,
    pub report: String,
}

impl Timeline {
    pub fn ended(&mut self, test: &str, jiffies: u64) {
        self.0.push((jiffies, test.to_owned()));
    }

    /// Sorts kmemleak's report by test. What was allocated after the last one falls on `late`.
    pub fn attribute(&self, report: &str, late: &str) -> Vec<Finding> {
        let mut leaks = BTreeMap::<&str, Vec<String>>::new();
        for leak in kmemleak::parse(report) {
            let during = |(end, _): &&(u64, String)| leak.jiffies.is_some_and(|at| at <= *end);
            let test = self.0.iter().find(during).map_or(late, |(_, test)| test);
            leaks.entry(test).or_default().push(leak.text);
        }
        let finding = |(test, texts): (&str, Vec<String>)| Finding {
            test: test.to_owned(),
            headline: format!("kmemleak found {} leaked object(s)", texts.len()),
            report: texts[..texts.len().min(SHOWN)].concat(),
        };
        leaks.into_iter().map(finding).collect()
    }
}
