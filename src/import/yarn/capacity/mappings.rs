//! `queue-mappings`, and the JSON rules that may stand in their place.

use miette::{Result, miette};
use serde::Deserialize;
use serde_json::Value;

use super::PREFIX;
use crate::import::Source;
use crate::import::draft::{People, Queue, Remark, Rule, is_nameable};
use crate::import::yarn::properties::Properties;
use crate::import::yarn::rules::{NAMED, Placement};
use crate::spec::size::check_json;
use crate::spec::wording::{printable, quoted};

const BY_APP_NAME: &str = "yarn.scheduler.queue-placement-rules.app-name";

#[derive(Default)]
pub struct Mapping {
    only: People,
    target: Option<String>,
    create: bool,
    /// What happens to the apps that the target does not place.
    otherwise: Otherwise,
}

#[derive(Clone, Default)]
enum Otherwise {
    #[default]
    Skip,
    Place(String),
    Reject,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct JsonRule {
    #[serde(rename = "type")]
    subject: String,
    matches: String,
    policy: String,
    parent_queue: Option<String>,
    fallback_result: Option<String>,
    create: Option<bool>,
    value: Option<String>,
    custom_placement: Option<String>,
}

pub fn read(
    properties: &Properties,
    file: Option<(&Source, Value)>,
    remarks: &mut Vec<Remark>,
) -> Result<Vec<Mapping>> {
    let get = |key| properties.get(&format!("{PREFIX}{key}"));
    let overrides = properties.flag(&format!("{PREFIX}queue-mappings-override.enable"))?;
    let is_json = get("mapping-rule-format").is_some_and(|format| format.text() == "json");
    let mut mappings = Vec::new();
    if let Some((source, json)) = file {
        get("mapping-rule-json-file");
        mappings = from_json(json, remarks).map_err(|cause| miette!("{}: {cause}", source.name))?;
    } else if !is_json {
        if let Some(list) = get("queue-mappings") {
            for entry in list.list() {
                mappings.extend(from_legacy(entry, remarks).map_err(|cause| list.fault(cause))?);
            }
        }
    } else if let Some(inline) = get("mapping-rule-json") {
        check_json(inline.text().as_bytes()).map_err(|error| inline.fault(error))?;
        let json = serde_json::from_str(inline.text()).map_err(|error| inline.fault(error))?;
        mappings = from_json(json, remarks).map_err(|cause| inline.fault(cause))?;
    } else if let Some(path) = get("mapping-rule-json-file") {
        return Err(path.fault("import that file too"));
    }
    if !is_json && properties.get(BY_APP_NAME).is_some() {
        remarks.push(Remark::Loss(format!(
            "{BY_APP_NAME} is left out: no rule goes by an app's name"
        )));
    }
    // Unless mappings override it, the queue that an app names goes first.
    let position = if overrides == Some(true) { mappings.len() } else { 0 };
    mappings.insert(
        position,
        Mapping { target: Some(NAMED.into()), create: true, ..Mapping::default() },
    );
    Ok(mappings)
}

/// `all_queues` is empty unless `queues` are only those that may use a label.
pub fn place(
    mappings: &[Mapping],
    queues: &[Queue],
    all_queues: &[Queue],
) -> (Vec<Rule>, Vec<Remark>) {
    let (mut placement, mut whole) =
        (Placement::new(queues, true), Placement::new(all_queues, true));
    let mut add = |placement: &mut Placement, target: &str, only: &People, create| {
        let is_placed = placement.add(target, only, create);
        // YARN puts the app in its queue, and then refuses it the label.
        if !is_placed && !all_queues.is_empty() && whole.always_places(target, only, create) {
            placement.reject(only);
        }
        is_placed
    };
    for Mapping { only, target, create, otherwise } in mappings {
        if target.as_ref().is_some_and(|target| add(&mut placement, target, only, *create)) {
            continue;
        }
        match otherwise {
            Otherwise::Skip => {}
            Otherwise::Place(queue) if placement.add(queue, only, false) => {}
            Otherwise::Place(_) | Otherwise::Reject => placement.reject(only),
        }
    }
    placement.finish()
}

/// `None` if nobody can have that name.
fn people(is_group: bool, name: &str, remarks: &mut Vec<Remark>) -> Option<People> {
    match name {
        "%user" | "*" if !is_group => Some(People::default()),
        _ if !is_nameable(name, remarks) => None,
        _ if is_group => Some(People { groups: vec![name.into()], ..People::default() }),
        _ => Some(People::from_acl(name)),
    }
}

fn from_legacy(entry: &str, remarks: &mut Vec<Remark>) -> Result<Option<Mapping>, String> {
    let parts: Vec<_> = entry.split(':').map(str::trim).collect();
    let [subject @ ("u" | "g"), name, target] = parts[..] else {
        return Err(format!("{} is not like `u:USER:QUEUE` or `g:GROUP:QUEUE`", quoted(entry)));
    };
    Ok(people(subject == "g", name, remarks).map(|only| Mapping {
        only,
        target: Some(target.into()),
        create: true,
        otherwise: Otherwise::Skip,
    }))
}

fn from_json(json: Value, remarks: &mut Vec<Remark>) -> Result<Vec<Mapping>, String> {
    let rules = Vec::<JsonRule>::deserialize(&json["rules"]);
    let rules = rules.map_err(|error| format!("`rules`: {}", printable(&error.to_string())))?;
    let (mut mappings, mut default) = (Vec::new(), "root.default".to_string());
    for rule in rules {
        let only = match rule.subject.as_str() {
            "user" | "group" => people(rule.subject == "group", &rule.matches, remarks),
            "application" if rule.matches == "*" => Some(People::default()),
            "application" => {
                let name = quoted(&rule.matches);
                remarks.push(Remark::Loss(format!("the rule for apps called {name} is left out")));
                None
            }
            other => return Err(format!("{} is not a type of rule", quoted(other))),
        };
        let Some(only) = only else { continue };
        if rule.policy == "setDefaultQueue" {
            let queue = rule.value.ok_or("setDefaultQueue has no `value`")?;
            match only == People::default() {
                true => default = queue,
                false => remarks.push(Remark::Loss(format!(
                    "the default queue {} of {} is left out",
                    quoted(&queue),
                    quoted(&rule.matches)
                ))),
            }
            continue;
        }
        let otherwise = match rule.fallback_result.as_deref() {
            _ if rule.policy == "reject" => Otherwise::Reject,
            None | Some("skip") => Otherwise::Skip,
            Some("placeDefault") => Otherwise::Place(default.clone()),
            Some("reject") => Otherwise::Reject,
            Some(other) => return Err(format!("{} is not a fallbackResult", quoted(other))),
        };
        let target = rule.target(&default)?;
        mappings.push(Mapping { only, target, create: rule.create != Some(false), otherwise });
    }
    Ok(mappings)
}

impl JsonRule {
    fn target(&self, default: &str) -> Result<Option<String>, String> {
        let below = |child: &str| match &self.parent_queue {
            Some(parent) => format!("{parent}.{child}"),
            None => child.into(),
        };
        Ok(Some(match self.policy.as_str() {
            "reject" => return Ok(None),
            "specified" => NAMED.into(),
            "defaultQueue" => default.into(),
            "user" => below("%user"),
            "primaryGroup" => below("%primary_group"),
            "secondaryGroup" => below("%secondary_group"),
            "primaryGroupUser" => below("%primary_group.%user"),
            "secondaryGroupUser" => below("%secondary_group.%user"),
            "applicationName" => below("%application"),
            "custom" => {
                let target =
                    self.custom_placement.as_ref().ok_or("a rule has no `customPlacement`")?;
                target.replace("%default", default)
            }
            other => return Err(format!("{} is not a policy", quoted(other))),
        }))
    }
}
