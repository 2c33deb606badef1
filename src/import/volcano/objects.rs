//! Finds the Queues and the scheduler's configuration among the objects in some files.

use std::collections::{BTreeMap, BTreeSet};

use miette::{Result, WrapErr, bail, ensure};
use serde_json::Value;

use crate::import::draft::{Remark, note_each};
use crate::import::{Source, yaml};
use crate::spec::wording::quoted;

const API_GROUP: &str = "scheduling.volcano.sh/";
const CONFIGURATION_KEY: &str = "volcano-scheduler.conf";

/// Each with the name of its file.
#[derive(Default)]
pub struct Objects<'a> {
    pub queues: BTreeMap<String, (&'a str, Value)>,
    pub configuration: Option<(&'a str, Value)>,
}

/// A file that cannot be parsed goes by its words, so that its fault is reported as Volcano's.
pub fn claims(source: &Source) -> bool {
    let mentions = |word| source.text.contains(word);
    let is_volcanos = |object: &Value| is_in_group(object) || configuration_in(object).is_some();
    (mentions(API_GROUP) || mentions(CONFIGURATION_KEY))
        && objects_in(&source.text).ok().is_none_or(|objects| objects.iter().any(is_volcanos))
}

impl<'a> Objects<'a> {
    pub fn find(sources: &'a [Source], remarks: &mut Vec<Remark>) -> Result<Self> {
        let (mut found, mut other_kinds) = (Self::default(), BTreeSet::new());
        for Source { name, text } in sources {
            let added = found.add_file(name, text, &mut other_kinds);
            added.wrap_err_with(|| format!("cannot import {name} as Volcano's"))?;
        }
        let other_kinds = Vec::from_iter(other_kinds);
        note_each(remarks, "other objects of these kinds are left out", &other_kinds);
        Ok(found)
    }

    fn add_file(
        &mut self,
        file: &'a str,
        text: &str,
        other_kinds: &mut BTreeSet<String>,
    ) -> Result<()> {
        let mut has_any = false;
        for object in objects_in(text)? {
            if is_queue(&object) {
                self.add_queue(file, object)?;
            } else if let Some(text) = configuration_in(&object) {
                let documents = yaml::documents(text).wrap_err(CONFIGURATION_KEY)?;
                self.set_configuration(file, documents.into_iter().next().unwrap_or_default())?;
            } else if object.get("tiers").is_some() {
                self.set_configuration(file, object)?;
            } else {
                // With a wrong `kind`, a Queue's quotas would vanish with a mere note.
                let Some(kind) = object["kind"].as_str() else { bail!("a document has no `kind`") };
                ensure!(
                    !kind.eq_ignore_ascii_case("Queue")
                        && (kind == "PodGroup" || !is_in_group(&object)),
                    "a Queue must have `kind: Queue` and `apiVersion: {API_GROUP}v1beta1`"
                );
                other_kinds.insert(kind.into());
                continue;
            }
            has_any = true;
        }
        ensure!(
            has_any,
            help = "import each cluster's files by themselves",
            "it has no Queue, and no `{CONFIGURATION_KEY}`"
        );
        Ok(())
    }

    fn add_queue(&mut self, file: &'a str, queue: Value) -> Result<()> {
        let name = yaml::Node::top(&queue, super::OWNER).at("metadata").at("name").text()?;
        ensure!(!name.is_empty(), "a Queue has no `metadata.name`");
        if let Some((other, first)) = self.queues.get(&name) {
            ensure!(*first == queue, "the Queue {} is defined already, in {other}", quoted(&name));
        }
        self.queues.insert(name, (file, queue));
        Ok(())
    }

    fn set_configuration(&mut self, file: &'a str, document: Value) -> Result<()> {
        if let Some((other, first)) = &self.configuration {
            ensure!(*first == document, "the scheduler is configured already, in {other}");
        }
        self.configuration = Some((file, document));
        Ok(())
    }
}

/// The documents of a file, with the items of each list in its place.
fn objects_in(text: &str) -> Result<Vec<Value>> {
    let mut objects = Vec::new();
    for mut document in yaml::documents(text)? {
        let list =
            if document.is_array() { Some(&mut document) } else { document.get_mut("items") };
        match list.and_then(Value::as_array_mut) {
            Some(items) => objects.append(items),
            None => objects.push(document),
        }
    }
    Ok(objects)
}

fn is_queue(object: &Value) -> bool {
    object["kind"] == "Queue" && is_in_group(object)
}

fn is_in_group(object: &Value) -> bool {
    object["apiVersion"].as_str().is_some_and(|version| version.starts_with(API_GROUP))
}

fn configuration_in(object: &Value) -> Option<&str> {
    object["data"][CONFIGURATION_KEY].as_str()
}
