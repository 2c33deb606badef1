//! Resource types: their names here, their units, and what one task may ask of each.

use std::collections::BTreeMap;

use allotter_actors::model::RESOURCES_MAX;
use miette::Result;

use super::properties::Properties;
use super::site::{Scheduler, Site};
use super::units::{self, MEBI, ONE};
use super::xml::Setting;
use crate::import::draft::{Amount, Draft, Remark, Resource};
use crate::spec::wording::quoted;
use crate::spec::{Kind, names};

const TYPES: &str = "yarn.resource-types";
pub const MEMORY: &str = "memory-mb";
pub const VCORES: &str = "vcores";
pub const GPU: &str = "yarn.io/gpu";
const FPGA: &str = "yarn.io/fpga";

struct Type {
    ours: String,
    kind: Kind,
    /// The unit of a bare number, which is also our base unit.
    unit: i128,
    base: i128,
}

/// The resource types, by YARN's names.
#[derive(Default)]
pub struct Types {
    known: BTreeMap<String, Type>,
    /// Whether the files list the cluster's types, so that any other is a mistake.
    are_listed: bool,
    /// The smallest of the queues' own bounds on a task.
    ceilings: BTreeMap<String, i64>,
    remarks: Vec<Remark>,
}

impl Types {
    pub fn new(properties: &Properties) -> Result<Self> {
        let mut types = Self::default();
        if let Some(list) = properties.get(TYPES) {
            types.are_listed = true;
            for name in list.list() {
                let field = |field| properties.get(&format!("{TYPES}.{name}.{field}"));
                if let Some(other) = field("type").filter(|one| one.text() != "COUNTABLE") {
                    return Err(other.is_not("COUNTABLE, the only type there is"));
                }
                let unit = field("units");
                let declared = types.declare(name, unit.map_or("", Setting::text));
                declared.map_err(|cause| unit.unwrap_or(list).fault(cause))?;
            }
        }
        for (name, unit) in [(MEMORY, "Mi"), (VCORES, "")] {
            if !types.has(name) {
                types.declare(name, unit).map_err(miette::Report::msg)?;
            }
        }
        Ok(types)
    }

    fn declare(&mut self, name: &str, unit_name: &str) -> Result<(), String> {
        let unit = units::size(unit_name)?;
        let renamed = format!("yarn-{name}");
        let (ours, kind) = match (name, unit_name) {
            _ if self.has(name) => return Err(format!("{} is listed twice", quoted(name))),
            (MEMORY, "Mi") => ("memory", Kind::Bytes),
            (VCORES, "") => ("cpu", Kind::Cpu),
            (GPU, "") => ("gpu", Kind::Device),
            (FPGA, "") => (name, Kind::Device),
            (MEMORY, _) => {
                return Err(
                    "`memory-mb` is built in, and can be listed only with the units Mi".into()
                );
            }
            ("memory", _) => return Err("`memory` is built in, and cannot be defined again".into()),
            (VCORES | GPU | FPGA, _) => {
                return Err(format!("`{name}` is built in, and has no units"));
            }
            ("cpu" | "gpu" | "slots", _) => (renamed.as_str(), Kind::Count),
            _ => (name, if unit_name.ends_with('i') { Kind::Bytes } else { Kind::Count }),
        };
        names::RESOURCE.check(name).map_err(|error| error.to_string())?;
        if self.known.len() == RESOURCES_MAX {
            return Err(format!("there can be only {RESOURCES_MAX} resources"));
        }
        if ours == renamed {
            self.remarks
                .push(Remark::Note(format!("`{name}` is built in here, so yours is `{ours}`")));
        }
        if unit < ONE {
            self.remarks.push(Remark::Note(format!(
                "counts have no fractions, so 1 of `{ours}` here is 1{unit_name} in YARN"
            )));
        }
        let base =
            if matches!(kind, Kind::Cpu | Kind::Device) { ONE / 1000 } else { unit.min(ONE) };
        self.known.insert(name.into(), Type { ours: ours.into(), kind, unit, base });
        Ok(())
    }

    pub fn has(&self, name: &str) -> bool {
        self.known.contains_key(name)
    }

    /// What a bare percentage is of. GPUs are among them unless the files rule them out.
    pub fn shared(&self) -> impl Iterator<Item = String> {
        let unlisted = (!self.are_listed && !self.has(GPU)).then(|| GPU.into());
        self.known.keys().cloned().chain(unlisted)
    }

    /// The type that a quota or a profile means. With no list of types, `sample` suggests its kind.
    pub fn resolve(&mut self, name: &str, sample: &str) -> Result<String, String> {
        let name = if name == "memory" { MEMORY } else { name };
        if self.has(name) {
            return Ok(name.into());
        }
        if self.are_listed {
            return Err(format!("{} is not among the cluster's {TYPES}", quoted(name)));
        }
        self.declare(name, "")?;
        if let Some(new) = self.known.get_mut(name).filter(|new| new.kind == Kind::Count) {
            new.kind = if sample.ends_with('i') { Kind::Bytes } else { Kind::Count };
            self.remarks.push(Remark::Note(format!(
                "no file declares `{name}`, so a bare number of it is taken to have no unit: \
                 import resource-types.xml too"
            )));
        }
        Ok(name.into())
    }

    /// Reads an amount into our base units. `name` is a type that `resolve` gave.
    pub fn read(&self, name: &str, text: &str) -> Result<i64, String> {
        let Type { unit, base, .. } = self.known[name];
        units::read(text, unit, base)
    }

    pub fn our_name(&self, name: &str) -> String {
        self.known.get(name).map_or("gpu", |known| &known.ours).into()
    }

    pub fn show(&self, name: &str, amount: i64) -> Amount {
        units::show(self.known[name].kind, amount)
    }

    /// Takes a queue's bound on one task, which we have only for the whole cluster.
    pub fn bound_tasks(&mut self, name: &str, amount: i64) {
        let ceiling = self.ceilings.entry(name.into()).or_insert(amount);
        *ceiling = amount.min(*ceiling);
    }

    pub fn finish(self, site: &Site, draft: &mut Draft) -> Result<()> {
        draft.remarks.extend(self.remarks.iter().cloned());
        for (name, Type { ours, kind, .. }) in &self.known {
            let [min, max, step] = self.limits(name, site, &mut draft.remarks)?;
            let kind = match kind {
                _ if [MEMORY, VCORES, GPU].contains(&name.as_str()) => None,
                Kind::Bytes => Some("bytes"),
                Kind::Device => Some("device"),
                Kind::Count | Kind::Cpu => Some("count"),
            };
            if kind.is_some() || min.or(max).or(step).is_some() {
                let [min, max, step] = [min, max, step].map(|one| Some(self.show(name, one?)));
                draft.resources.insert(ours.clone(), Resource { kind, min, max, step });
            }
        }
        Ok(())
    }

    /// The min, the max and the step.
    fn limits(
        &self,
        name: &str,
        site: &Site,
        remarks: &mut Vec<Remark>,
    ) -> Result<[Option<i64>; 3]> {
        const GIBI: i64 = (MEBI / ONE) as i64 * 1024;
        let (suffix, defaults) = match name {
            MEMORY => ("mb", Some([GIBI, 8 * GIBI, GIBI])),
            VCORES => (VCORES, Some([1000, 4000, 1000])),
            _ => ("", None),
        };
        let [default_min, default_max, default_step] =
            defaults.filter(|_| site.is_given).map_or([None; 3], |all| all.map(Some));
        let read = |what| {
            let older = site.properties.get(&format!("yarn.scheduler.{what}-allocation-{suffix}"));
            let setting = site.properties.get(&format!("{TYPES}.{name}.{what}-allocation"));
            let is_set = |one: &&Setting| !matches!(one.text().parse(), Ok(-1 | i64::MAX));
            let setting = setting.filter(is_set).or(older.filter(is_set));
            setting.map(|one| self.read(name, one.text()).map_err(|why| one.fault(why))).transpose()
        };
        let min = read("minimum")?.or(default_min).filter(|&min| min > 0);
        let step = read("increment")?.or(match site.scheduler {
            Some(Scheduler::Fair) => default_step,
            Some(Scheduler::Capacity) => min,
            None => None,
        });
        let step = step.filter(|&step| step > 0);
        let (ours, given_max) = (self.our_name(name), read("maximum")?);
        let mut max = given_max.or(default_max);
        let mut note = |text| remarks.push(Remark::Note(text));
        if given_max.is_none() && max.is_some() {
            note(format!("the max of {ours} for one task is YARN's default"));
        }
        if let Some(&least) = self.ceilings.get(name).filter(|&&it| max.is_none_or(|max| it < max))
        {
            max = Some(least);
            note(format!(
                "a queue cannot have its own max for one task, so the smallest of them in {ours} \
                 holds for all: raise `resources.{ours}.max` if other queues need more"
            ));
        }
        if let Some((most, step)) = max.zip(step).filter(|(max, step)| max % step != 0) {
            max = Some(most - most % step);
            note(format!("the max of {ours} for one task is rounded down to its step"));
        }
        Ok([min, max, step])
    }
}
