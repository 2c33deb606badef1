//! Finds the settings of one queue or template.

use std::collections::BTreeSet;

use miette::Result;

use super::{LABELS, PREFIX};
use crate::import::yarn::properties::Properties;
use crate::import::yarn::xml::Setting;

/// The keys for which a created queue has to be declared, so that they still hold.
const QUOTAS_AND_LISTS: [&str; 8] = [
    "capacity",
    "maximum-capacity",
    "maximum-applications",
    "max-parallel-apps",
    "user-limit-factor",
    "state",
    "acl_submit_applications",
    "acl_administer_queue",
];

/// Whether a label's capacity or maximum counts as not set.
pub fn is_unset(setting: &Setting) -> bool {
    setting.text().parse() == Ok(-1.0)
}

#[derive(Clone)]
pub struct Keys<'a> {
    properties: &'a Properties<'a>,
    /// The first that has a key gives its value.
    prefixes: Vec<String>,
    /// Whether these are for queues that `auto-queue-creation-v2` makes, which has its own defaults.
    pub are_flexible: bool,
}

impl<'a> Keys<'a> {
    pub fn of_queue(properties: &'a Properties<'a>, path: &str) -> Self {
        Self { properties, prefixes: vec![format!("{PREFIX}{path}.")], are_flexible: false }
    }

    /// The keys of the leaves that are created under this queue, if any are.
    pub fn template(&self, path: &str) -> Result<Option<Self>> {
        let are_flexible = self.flag("auto-queue-creation-v2.enabled")? == Some(true);
        let mut prefixes = Vec::new();
        if are_flexible {
            let parts: Vec<_> = path.split('.').collect();
            // Any leaf-template goes before any template, and then the fewer wildcards the sooner.
            for kind in ["leaf-template", "template"] {
                for kept in (1..=parts.len()).rev() {
                    let pattern = parts[..kept].join(".") + &".*".repeat(parts.len() - kept);
                    prefixes.push(format!("{PREFIX}{pattern}.auto-queue-creation-v2.{kind}."));
                }
            }
        } else if self.flag("auto-create-child-queue.enabled")? == Some(true) {
            prefixes.push(format!("{PREFIX}{path}.leaf-queue-template."));
        }
        Ok((!prefixes.is_empty()).then_some(Self { prefixes, are_flexible, ..*self }))
    }

    /// The names below `path` with settings of their own, which override this template's.
    pub fn singled_out(&self, path: &str) -> BTreeSet<&'a str> {
        let name = |(key, _): (&'a str, _)| {
            let (name, key) = key.split_once('.')?;
            let is_queue = self.are_flexible && !["*", "leaf-queue-template"].contains(&name);
            (is_queue && QUOTAS_AND_LISTS.contains(&key)).then_some(name)
        };
        self.properties.under(&format!("{PREFIX}{path}.")).into_iter().filter_map(name).collect()
    }

    /// This template below the settings of one queue.
    pub fn overridden_by(&self, path: &str) -> Self {
        let mut keys = self.clone();
        keys.prefixes.insert(0, format!("{PREFIX}{path}."));
        keys
    }

    /// The setting of a key, even if its value is blank.
    pub fn any(&self, key: &str) -> Option<&'a Setting<'a>> {
        self.prefixes.iter().find_map(|prefix| self.properties.any(&format!("{prefix}{key}")))
    }

    pub fn get(&self, key: &str) -> Option<&'a Setting<'a>> {
        self.any(key).filter(|setting| !setting.text().is_empty())
    }

    pub fn global(&self, key: &str) -> Option<&'a Setting<'a>> {
        self.properties.get(&format!("{PREFIX}{key}"))
    }

    pub fn or_global(&self, key: &str) -> Option<&'a Setting<'a>> {
        let global = self.global(key);
        self.get(key).or(global)
    }

    pub fn for_label(&self, label: Option<&str>, key: &str) -> Option<&'a Setting<'a>> {
        let Some(label) = label else { return self.get(key) };
        self.get(&format!("{LABELS}.{label}.{key}")).filter(|setting| !is_unset(setting))
    }

    pub fn flag(&self, key: &str) -> Result<Option<bool>> {
        self.get(key).map(Setting::flag).transpose()
    }

    /// Each user's weight. Of two for one user, the later counts.
    pub fn user_weights(&self) -> Result<Vec<(String, f64)>> {
        let mut weights = Vec::new();
        let under = |prefix| self.properties.under(&format!("{prefix}user-settings."));
        for (key, setting) in self.prefixes.iter().rev().flat_map(under) {
            if let Some(user) = key.strip_suffix(".weight") {
                setting.was_read.set(true);
                weights.push((user.into(), setting.number()?.max(0.0)));
            }
        }
        Ok(weights)
    }
}
