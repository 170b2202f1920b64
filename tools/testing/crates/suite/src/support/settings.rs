// SPDX-License-Identifier: GPL-2.0

//! What the user has chosen to test, and allows the tests to do to the machine.
//!
//! The settings are environment variables, so the processes that a test starts inherit them.

use std::{env, fmt};

use super::{Outcome, Stop};

pub const DEVICE: &str = "PEERBUF_DEVICE";
pub const EXPORTER: &str = "PEERBUF_EXPORTER";
pub const ALLOW: &str = "PEERBUF_ALLOW";
/// Set by the init of the harness's guest.
pub const HARNESS: &str = "PEERBUF_HARNESS";

/// Something that a test does to the machine, and that others who use it would notice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Disturbance {
    Modules,
    Unbind,
    Links,
    Faults,
    Parameters,
    Permissions,
}

impl Disturbance {
    const ALL: &[Self] = &[
        Self::Modules,
        Self::Unbind,
        Self::Links,
        Self::Faults,
        Self::Parameters,
        Self::Permissions,
    ];

    /// Skips the test unless the machine is the harness's, or the user allows this.
    pub fn permit(self) -> Outcome {
        if in_harness() || allowed(&value(ALLOW)).map_err(Stop::Fail)?.contains(&self) {
            return Ok(());
        }
        let action = match self {
            Self::Modules => "loads or unloads a kernel module",
            Self::Unbind => "takes a PCI device from its driver",
            Self::Links => "adds and deletes network and RDMA links",
            Self::Faults => "makes the kernel's allocations fail",
            Self::Parameters => "changes a module parameter",
            Self::Permissions => "opens a device node to every user",
        };
        Err(Stop::Skip(format!(
            "this {action}; allow it with {ALLOW}={self}"
        )))
    }
}

impl fmt::Display for Disturbance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

/// Whether this is the harness's guest, which is disposable and whose device must lack nothing.
pub fn in_harness() -> bool {
    value(HARNESS) == "1"
}

/// The name of the RDMA device to test.
pub fn device() -> String {
    let chosen = Some(value(DEVICE)).filter(|name| !name.is_empty());
    chosen.unwrap_or_else(|| "rxe0".into())
}

/// What `variable` names, or `None` if it is empty. The word `all` does not cover `others`.
pub fn chosen<T: Copy + fmt::Display>(
    variable: &str,
    all: &[T],
    others: &[T],
) -> Result<Option<Vec<T>>, String> {
    let list = Some(value(variable)).filter(|list| !list.is_empty());
    list.map(|list| choose(variable, &list, all, others))
        .transpose()
}

/// Says what is wrong with the list of allowed disturbances, if anything is.
pub fn check_allowed() -> Result<(), String> {
    allowed(&value(ALLOW)).map(drop)
}

fn value(variable: &str) -> String {
    let value = env::var_os(variable).unwrap_or_default();
    value.to_string_lossy().into_owned()
}

fn allowed(list: &str) -> Result<Vec<Disturbance>, String> {
    choose(ALLOW, list, Disturbance::ALL, &[])
}

/// Parses a list that has commas between its words.
fn choose<T: Copy + fmt::Display>(
    variable: &str,
    list: &str,
    all: &[T],
    others: &[T],
) -> Result<Vec<T>, String> {
    let known = [all, others].concat();
    let names: Vec<_> = known.iter().map(T::to_string).collect();
    let mut chosen = Vec::new();
    for word in list.split(',').map(str::trim).filter(|it| !it.is_empty()) {
        match names.iter().position(|name| name == word) {
            Some(index) => chosen.push(known[index]),
            None if word == "all" => chosen.extend(all),
            None => {
                let names = names.join(", ");
                return Err(format!("{variable} has `{word}`, but takes {names} or all"));
            }
        }
    }
    Ok(chosen)
}

#[cfg(test)]
mod tests {
    use super::{Disturbance::*, *};

    #[test]
    fn all_leaves_out_what_must_be_named() {
        let choose = |list| choose("V", list, &[Links], &[Faults]);
        assert_eq!(choose("all"), Ok(vec![Links]));
        assert_eq!(choose("all,faults"), Ok(vec![Links, Faults]));
    }

    #[test]
    fn only_what_is_named_is_allowed() {
        assert_eq!(allowed(""), Ok(vec![]));
        assert_eq!(allowed("links, faults"), Ok(vec![Links, Faults]));
        assert_eq!(allowed("all"), Ok(Disturbance::ALL.to_vec()));
        assert!(allowed("links,link").unwrap_err().contains("`link`"));
    }
}
