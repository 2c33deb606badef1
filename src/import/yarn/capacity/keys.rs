//! Finds the settings of one queue or template.

use miette::Result;

use super::{LABELS, PREFIX};
use crate::import::yarn::properties::Properties;
use crate::import::yarn::xml::Setting;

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

    /// Those of the leaves that are created under this queue, if any are.
    pub fn template(&self, path: &str) -> Result<Option<Self>> {
        let are_flexible = self.flag("auto-queue-creation-v2.enabled")? == Some(true);
        let mut prefixes = Vec::new();
        if are_flexible {
            let parts: Vec<_> = path.split('.').collect();
            for kept in (1..=parts.len()).rev() {
                let pattern = parts[..kept].join(".") + &".*".repeat(parts.len() - kept);
                let prefix = |kind| format!("{PREFIX}{pattern}.auto-queue-creation-v2.{kind}.");
                prefixes.extend(["leaf-template", "template"].map(prefix));
            }
        } else if self.flag("auto-create-child-queue.enabled")? == Some(true) {
            prefixes.push(format!("{PREFIX}{path}.leaf-queue-template."));
        }
        Ok((!prefixes.is_empty()).then_some(Self { prefixes, are_flexible, ..*self }))
    }

    /// Even if it is blank.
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
        self.get(&label.map_or_else(|| key.into(), |label| format!("{LABELS}.{label}.{key}")))
    }

    pub fn flag(&self, key: &str) -> Result<Option<bool>> {
        self.get(key).map(Setting::flag).transpose()
    }

    pub fn user_weights(&self) -> Result<Vec<(String, f64)>> {
        let mut weights = Vec::new();
        for (key, setting) in self.properties.under(&format!("{}user-settings.", self.prefixes[0]))
        {
            if let Some(user) = key.strip_suffix(".weight") {
                setting.was_read.set(true);
                weights.push((user.into(), setting.number()?.max(0.0)));
            }
        }
        Ok(weights)
    }
}
