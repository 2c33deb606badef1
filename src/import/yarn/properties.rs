//! The names and values of all of Hadoop's `<configuration>` files together.

use std::collections::BTreeMap;
use std::ops::Bound;

use miette::Result;

use super::left_out;
use super::xml::{Element, Setting};
use crate::import::draft::Remark;

/// Of `${name}` in one value. Any beyond stay as they are, and fail where the value is read.
const SUBSTITUTIONS_MAX: usize = 20;
const SUBSTITUTE_LENGTH_MAX: usize = 1024;

/// The other keys configure daemons, and are named only by their family.
const SCHEDULING_KEYS: [&str; 5] = [
    "yarn.scheduler.",
    "yarn.resource-types",
    "yarn.resourcemanager.scheduler.",
    "yarn.resourcemanager.monitor.",
    "yarn.cluster.",
];

#[derive(Default)]
pub struct Properties<'a>(BTreeMap<String, Setting<'a>>);

impl<'a> Properties<'a> {
    /// In a file the last value counts, unless an earlier one is final.
    pub fn add(&mut self, configuration: &Element<'a>) -> Result<()> {
        let mut of_file = BTreeMap::new();
        for property in &configuration.children {
            if property.name() != "property" {
                return Err(property.fault("a <configuration> holds only <property> elements"));
            }
            let field = |name| property.get(name).map(|one| &*one.raw).or(property.attribute(name));
            let key = field("name").ok_or_else(|| property.fault("it has no <name>"))?.trim();
            let mut setting = Setting::clone(property);
            (setting.key, setting.raw) = (key.into(), field("value").unwrap_or_default().into());
            if !matches!(of_file.get(key), Some((_, true))) {
                of_file.insert(key, (setting, field("final").map(str::trim) == Some("true")));
            }
        }
        for (key, (setting, _)) in of_file {
            if let Some(other) = self.0.get(key).filter(|other| other.raw != setting.raw) {
                let cause = format!("{} gives it another value: keep one", other.source.name);
                return Err(setting.fault(cause));
            }
            self.0.insert(key.into(), setting);
        }
        Ok(())
    }

    pub fn substitute(&mut self) {
        let once = |text: &String| {
            let (before, rest) = text.split_once("${")?;
            let (name, after) = rest.split_once('}')?;
            let value = &self.any(name).filter(|one| one.raw.len() <= SUBSTITUTE_LENGTH_MAX)?.raw;
            Some(format!("{before}{value}{after}"))
        };
        let changed = |setting: &Setting| {
            let steps = std::iter::successors(once(&setting.raw), once);
            Some((setting.key.clone(), steps.take(SUBSTITUTIONS_MAX).last()?))
        };
        for (key, raw) in self.0.values().filter_map(changed).collect::<Vec<_>>() {
            self.0.entry(key).and_modify(|setting| setting.raw = raw);
        }
    }

    /// Even if it is blank.
    pub fn any(&self, key: &str) -> Option<&Setting<'a>> {
        self.0.get(key).inspect(|setting| setting.was_read.set(true))
    }

    pub fn get(&self, key: &str) -> Option<&Setting<'a>> {
        self.any(key).filter(|setting| !setting.text().is_empty())
    }

    pub fn flag(&self, key: &str) -> Result<Option<bool>> {
        self.get(key).map(Setting::flag).transpose()
    }

    /// `None` also for a negative value, with which Hadoop turns a setting off.
    pub fn natural(&self, key: &str) -> Result<Option<u64>> {
        let value = self.get(key).map(Setting::integer).transpose()?;
        Ok(value.and_then(|value| value.try_into().ok()))
    }

    /// Each setting whose key starts so, with the rest of its key. None counts as read for this.
    pub fn under(&self, prefix: &str) -> Vec<(&str, &Setting<'a>)> {
        let from = self.0.range::<str, _>((Bound::Included(prefix), Bound::Unbounded));
        from.map_while(|(key, setting)| Some((key.strip_prefix(prefix)?, setting))).collect()
    }

    pub fn remarks(&self) -> Option<Remark> {
        let name = |key: &str| match key.match_indices('.').nth(1) {
            Some((end, _)) if !SCHEDULING_KEYS.iter().any(|start| key.starts_with(start)) => {
                format!("{}.*", &key[..end])
            }
            _ => key.strip_prefix(super::capacity::PREFIX).unwrap_or(key).into(),
        };
        left_out(self.0.values().filter(|one| !one.was_read.get()).map(|one| name(&one.key)))
    }
}
