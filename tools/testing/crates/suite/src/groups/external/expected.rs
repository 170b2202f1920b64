// SPDX-License-Identifier: GPL-2.0

//! Holds a suite's results against the list of its cases that are known not to pass.

use super::tap::{self, Case, Status};
use crate::support::{Outcome, Stop};

/// Cases that do not pass, all for one reason.
pub struct Exception {
    pub cases: &'static [&'static str],
    pub status: Status,
    /// Part of the suite's own remark, so that a skip for another cause is noticed.
    pub remark: &'static str,
    pub reason: &'static str,
}

/// Fails unless each listed case ends as listed, and all others pass. Returns the cases.
pub fn check(output: &str, exceptions: &[Exception]) -> Outcome<Vec<Case>> {
    let cases = tap::parse(output).map_err(Stop::fail)?;
    let mut surprises = Vec::new();
    for case in &cases {
        let Case {
            name,
            status,
            remark,
        } = case;
        match exceptions
            .iter()
            .find(|it| it.cases.contains(&name.as_str()))
        {
            None if *status == Status::Pass => {}
            None => surprises.push(format!("{name}: {status:?} `{remark}`, but should pass")),
            Some(listed) if *status == listed.status && remark.contains(listed.remark) => {
                println!("expected {status:?}: {name}: {}", listed.reason);
            }
            Some(listed) => surprises.push(format!(
                "{name}: {status:?} `{remark}`, but is listed as {:?} `{}`",
                listed.status, listed.remark
            )),
        }
    }
    for name in exceptions.iter().flat_map(|listed| listed.cases) {
        if !cases.iter().any(|case| case.name == *name) {
            surprises.push(format!("{name}: is listed, but the suite has no such case"));
        }
    }

    let passed = cases.iter().filter(|c| c.status == Status::Pass).count();
    println!("{passed} of {} cases passed", cases.len());
    if !surprises.is_empty() {
        Err(Stop::Fail(surprises.join("\n")))
    } else if passed > 0 {
        Ok(cases)
    } else if let Some(listed) = exceptions.first() {
        Err(Stop::Skip(listed.reason.into()))
    } else {
        Err(Stop::fail("the suite ran no case"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn listed(status: Status, remark: &'static str) -> [Exception; 1] {
        [Exception {
            cases: &["b"],
            status,
            remark,
            reason: "why",
        }]
    }

    #[test]
    fn a_case_must_end_exactly_as_listed() {
        let (skip, fail) = (listed(Status::Skip, "no x"), listed(Status::Fail, ""));
        for (line, exceptions, accepted) in [
            ("ok 2 b", &[][..], true),
            ("ok 2 b # SKIP no x", &skip, true),
            ("not ok 2 b", &fail, true),
            ("ok 2 b # SKIP no x", &[], false),
            ("ok 2 b # SKIP no y", &skip, false),
            ("not ok 2 b", &skip, false),
            ("ok 2 b", &skip, false),
            ("ok 2 b", &fail, false),
            ("ok 2 c", &fail, false),
            ("", &[], false),
        ] {
            let outcome = check(&format!("1..2\nok 1 a\n{line}\n"), exceptions);
            assert_eq!(!matches!(outcome, Err(Stop::Fail(_))), accepted, "{line}");
        }
    }

    #[test]
    fn a_suite_in_which_nothing_passed_does_not_pass() {
        let outcome = check("1..1\nok 1 b # SKIP\n", &listed(Status::Skip, ""));
        assert!(matches!(outcome, Err(Stop::Skip(_))));
        assert!(matches!(check("1..0\n", &[]), Err(Stop::Fail(_))));
    }
}
