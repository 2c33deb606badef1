//! The names and values of all of Hadoop's `<configuration>` files together.

use std::collections::BTreeMap;
use std::ops::Bound;

use miette::Result;

use super::left_out;
use super::xml::{Element, Setting};
use crate::import::draft::Remark;

/// The most substitutions of `${name}` in one value. Any beyond stay as they are, and fail where
/// the value is read.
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
pub struct Properties<'a> {
    by_key: BTreeMap<String, Setting<'a>>,
    has_site_file: bool,
}

impl<'a> Properties<'a> {
    /// Adds a file's properties. In a file the last value counts, unless an earlier one is final.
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
        self.has_site_file |= is_site_file(&configuration.source.name, of_file.keys().copied());
        for (key, (setting, _)) in of_file {
            if let Some(other) = self.by_key.get(key).filter(|other| other.raw != setting.raw) {
                let cause = format!("{} gives it another value: keep one", other.source.name);
                return Err(setting.fault(cause));
            }
            self.by_key.insert(key.into(), setting);
        }
        Ok(())
    }

    pub fn has_site_file(&self) -> bool {
        self.has_site_file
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
        for (key, raw) in self.by_key.values().filter_map(changed).collect::<Vec<_>>() {
            self.by_key.entry(key).and_modify(|setting| setting.raw = raw);
        }
    }

    /// The setting of a key, even if its value is blank.
    pub fn any(&self, key: &str) -> Option<&Setting<'a>> {
        self.by_key.get(key).inspect(|setting| setting.was_read.set(true))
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
        let from = self.by_key.range::<str, _>((Bound::Included(prefix), Bound::Unbounded));
        from.map_while(|(key, setting)| Some((key.strip_prefix(prefix)?, setting))).collect()
    }

    pub fn remarks(&self) -> Option<Remark> {
        let name = |key: &str| match key.match_indices('.').nth(1) {
            Some((end, _)) if !SCHEDULING_KEYS.iter().any(|start| key.starts_with(start)) => {
                format!("{}.*", &key[..end])
            }
            _ => key.strip_prefix(super::capacity::PREFIX).unwrap_or(key).into(),
        };
        left_out(self.by_key.values().filter(|one| !one.was_read.get()).map(|one| name(&one.key)))
    }
}

/// Whether the file is a whole `yarn-site.xml`. Hadoop's own names decide, and otherwise most of its
/// keys do, since other files often have a few of that one's.
fn is_site_file<'k>(name: &str, keys: impl ExactSizeIterator<Item = &'k str>) -> bool {
    let name = name.rsplit('/').next().unwrap_or(name).to_lowercase();
    if name.contains("yarn-site") {
        return true;
    }
    if ["capacity-scheduler", "resource-types", "core-site", "mapred-site"]
        .iter()
        .any(|other| name.contains(other))
    {
        return false;
    }
    let elsewhere = ["scheduler.capacity.", "scheduler.queue-placement", "resource-types", "app."];
    let count = keys.len();
    let of_yarn = keys.filter_map(|key| key.strip_prefix("yarn."));
    2 * of_yarn.filter(|key| !elsewhere.iter().any(|start| key.starts_with(start))).count() > count
}
