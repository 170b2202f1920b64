// SPDX-License-Identifier: GPL-2.0

//! Reads the results out of flat TAP.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Pass,
    Fail,
    Skip,
    /// The plan has the case, but the program ended before it.
    NotRun,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Case {
    /// The description, or the number if there is none.
    pub name: String,
    pub status: Status,
    /// What follows `# SKIP`.
    pub remark: String,
}

fn result(line: &str) -> Option<Case> {
    let (ok, rest) = match line.strip_prefix("ok ") {
        Some(rest) => (true, rest),
        None => (false, line.strip_prefix("not ok ")?),
    };
    let (rest, directive) = rest.split_once(" # ").unwrap_or((rest, ""));
    let (status, remark) = match directive.strip_prefix("SKIP") {
        Some(remark) if ok => (Status::Skip, remark),
        // Under the other directives, `ok` stands for a failure that the suite tolerates.
        _ if ok && directive.is_empty() => (Status::Pass, ""),
        _ => (Status::Fail, directive),
    };
    Some(Case {
        name: rest.split_once(' ').map_or(rest, |(_, name)| name).into(),
        status,
        remark: remark.trim().into(),
    })
}

/// One entry for each case of the plan.
pub fn parse(output: &str) -> Result<Vec<Case>, String> {
    let plan = |line: &str| line.strip_prefix("1..")?.split(' ').next()?.parse().ok();
    let planned: usize = output.lines().find_map(plan).ok_or("there is no plan")?;
    let mut cases: Vec<_> = output.lines().filter_map(result).collect();
    if cases.len() > planned {
        return Err(format!("{} results, {planned} planned", cases.len()));
    }
    cases.extend((cases.len() + 1..=planned).map(|number| Case {
        name: number.to_string(),
        status: Status::NotRun,
        remark: String::new(),
    }));
    Ok(cases)
}

#[cfg(test)]
mod tests {
    use super::{Status::*, *};

    #[test]
    fn every_planned_case_gets_a_status() {
        let output = "1..5\n# ok 9\nok 1 a b\nok 2 # SKIP no x\nnot ok 3 c\nok 4 d # XFAIL\n";
        let cases = parse(output).unwrap();
        let found: Vec<_> = cases.iter().map(|c| (&*c.name, c.status)).collect();
        let expected = [
            ("a b", Pass),
            ("2", Skip),
            ("c", Fail),
            ("d", Fail),
            ("5", NotRun),
        ];
        assert_eq!(found, expected);
        assert_eq!(cases[1].remark, "no x");
    }

    #[test]
    fn results_outside_a_plan_are_refused() {
        assert!(parse("ok 1 a\n").is_err());
        assert!(parse("1..1\nok 1 a\nok 2 b\n").is_err());
    }
}
