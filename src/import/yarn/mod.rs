//! Hadoop YARN's scheduler, resource type and profile files.

mod access;
mod capacity;
mod fair;
mod profiles;
mod properties;
mod resources;
mod rules;
mod shares;
mod site;
mod units;
mod xml;

use std::collections::{BTreeSet, HashSet};

use miette::{Result, miette};
use serde_json::Value;

use self::properties::Properties;
use self::resources::Types;
use self::site::{Scheduler, Site};
use super::Source;
use super::draft::{Draft, Queue, Remark, Terms};
use crate::spec::size::check_json;
use crate::spec::wording::{printable, quoted};

/// Whether a file is one of YARN's, which are XML or JSON.
pub fn claims(source: &Source) -> bool {
    source.text.trim_start().starts_with(['<', '{'])
}

/// A cluster's files, told apart by what they hold.
#[derive(Default)]
struct Files<'a> {
    properties: Properties<'a>,
    allocations: Option<(&'a Source, xml::Element<'a>)>,
    profiles: Option<(&'a Source, Value)>,
    mapping_rules: Option<(&'a Source, Value)>,
}

pub fn import(sources: &[Source]) -> Result<Draft> {
    let Files { properties, allocations, profiles, mapping_rules } = Files::read(sources)?;
    let site = Site::new(&properties, allocations.is_some())?;
    let mut types = Types::new(&properties)?;
    let mut draft = Draft::default();
    if let Some((source, json)) = profiles {
        draft.profiles = profiles::read(source, &json, &mut types)?;
    }
    match (site.scheduler, allocations) {
        (Some(Scheduler::Fair), Some((_, allocations))) => {
            fair::import(&allocations, &site, &mut types, &mut draft)?;
        }
        (_, unused) => {
            let is_unused = |(source, _): (&Source, _)| {
                Remark::Note(format!("{} is left out: another scheduler is in use", source.name))
            };
            draft.remarks.extend(unused.map(is_unused));
        }
    }
    if site.scheduler == Some(Scheduler::Capacity) {
        capacity::import(&site, mapping_rules, &mut types, &mut draft)?;
    } else if let Some((source, _)) = mapping_rules {
        return Err(miette!(
            "{} has mapping rules, which need capacity-scheduler.xml",
            source.name
        ));
    }
    bound_default_leaves(&mut draft.queues);
    site.finish(&mut draft)?;
    types.finish(&site, &mut draft)?;
    draft.remarks.extend(properties.remarks());
    Ok(draft)
}

/// A partition with no queue but root gets a `root.default`, which must be no way round the template.
fn bound_default_leaves(queues: &mut Vec<Queue>) {
    let default_leaf = |of_partition: &[Queue]| {
        let [root] = of_partition else { return None };
        let terms = root.template.clone().filter(|terms| *terms != Terms::default())?;
        let text = "apps that no rule places come here, so it has the terms of root's template";
        Some(Queue {
            name: "root.default".into(),
            partition: root.partition.clone(),
            terms,
            template: None,
            remarks: vec![Remark::Note(text.into())],
        })
    };
    let by_partition = queues.chunk_by(|one, next| one.partition == next.partition);
    let leaves: Vec<_> = by_partition.filter_map(default_leaf).collect();
    queues.extend(leaves);
}

impl<'a> Files<'a> {
    fn read(sources: &'a [Source]) -> Result<Self> {
        let mut files = Self::default();
        for source in sources {
            if source.text.trim_start().starts_with('{') {
                check_json(source.text.as_bytes()).map_err(|error| error.at(&source.name))?;
                let json: Value = serde_json::from_str(&source.text)
                    .map_err(|error| miette!("{} is not valid JSON: {error}", source.name))?;
                match json["rules"].is_array() {
                    true => set_once(&mut files.mapping_rules, source, json, "mapping rules")?,
                    false => set_once(&mut files.profiles, source, json, "profiles")?,
                }
                continue;
            }
            let root = xml::parse(source)?;
            match root.name() {
                "configuration" => files.properties.add(&root)?,
                "allocations" => set_once(&mut files.allocations, source, root, "allocations")?,
                _ => return Err(root.fault("YARN's files hold <configuration> or <allocations>")),
            }
        }
        files.properties.substitute();
        Ok(files)
    }
}

fn set_once<'a, T>(
    slot: &mut Option<(&'a Source, T)>,
    source: &'a Source,
    value: T,
    what: &str,
) -> Result<()> {
    match slot.replace((source, value)) {
        Some((other, _)) => Err(miette!(
            "{} and {} both have {what}, but a cluster has one such file",
            other.name,
            source.name
        )),
        None => Ok(()),
    }
}

/// One remark for all the keys that are not carried over, if there are any.
fn left_out(keys: impl IntoIterator<Item = String>) -> Option<Remark> {
    let keys: BTreeSet<_> = keys.into_iter().collect();
    let keys: Vec<_> = keys.iter().map(|key| printable(key)).collect();
    (!keys.is_empty()).then(|| Remark::Note(format!("not carried over: {}", keys.join(", "))))
}

/// The path of a queue's child, if it is one that we can hold and no sibling has it.
fn child_path(parent: &str, name: &str, siblings: &mut HashSet<String>) -> Result<String, String> {
    let path = format!("{parent}.{name}");
    if name.contains('.') {
        return Err(format!("the queue's name {} has a dot", quoted(name)));
    }
    crate::spec::names::queue_path(&path).map_err(|error| error.to_string())?;
    if !siblings.insert(name.to_lowercase()) {
        return Err(format!("{} is there twice (letter case does not count here)", quoted(&path)));
    }
    Ok(path)
}
