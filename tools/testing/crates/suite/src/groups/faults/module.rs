// SPDX-License-Identifier: GPL-2.0

//! Unloading a kernel module for the length of a test.

use std::fs;

use crate::support::{Disturbance, Outcome, link::tool, need};

/// A module that is loaded.
pub struct Module {
    name: &'static str,
    /// The commands that bring back the module, and what goes with it.
    restore: Vec<String>,
}

impl Module {
    pub fn find(name: &'static str) -> Outcome<Self> {
        Disturbance::Modules.permit()?;
        need(
            format!("/sys/module/{name}/refcnt"),
            "build it as a module, with CONFIG_MODULE_UNLOAD",
        )?;
        let restore = vec![format!("modprobe {name}")];
        Ok(Self { name, restore })
    }

    /// Adds a command to run once the module has been loaded again.
    pub fn restored_by(mut self, command: String) -> Self {
        self.restore.push(command);
        self
    }

    pub fn references(&self) -> Outcome<u32> {
        let path = format!("/sys/module/{}/refcnt", self.name);
        Ok(fs::read_to_string(path)?.trim().parse()?)
    }

    pub fn unload(&self) -> Outcome<Unloaded<'_>> {
        tool(&format!("rmmod {}", self.name))?;
        Ok(Unloaded(&self.restore))
    }
}

/// A module that has been unloaded. Dropping it loads the module again.
pub struct Unloaded<'a>(&'a [String]);

impl Drop for Unloaded<'_> {
    fn drop(&mut self) {
        if let Err(error) = self.0.iter().try_for_each(|line| tool(line).map(drop)) {
            eprintln!("cannot restore the module: {error:?}");
        }
    }
}
