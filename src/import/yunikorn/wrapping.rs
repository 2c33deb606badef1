//! Finds `queues.yaml`, and the settings beside it, in ConfigMaps and Helm values.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use flate2::read::GzDecoder;
use miette::{IntoDiagnostic, Result, WrapErr, ensure, miette};
use serde_json::{Map, Value, json};

use super::service;
use crate::import::Source;
use crate::import::draft::Remark;
use crate::import::draft::note_each;
use crate::import::yaml;
use crate::spec::wording::{printable, quoted};

const QUEUES: &str = "queues.yaml";
const HELM_KEY: &str = "yunikornDefaults";
const UNPACKED_BYTES_MAX: u64 = 64 << 20;

/// The ConfigMap `yunikorn-configs` overrides, key by key, the one that Helm writes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Layer {
    Defaults,
    Configs,
}

#[derive(Default)]
struct Found<'a> {
    /// The services' settings, each with the name of its file.
    settings: BTreeMap<(Layer, String), (&'a str, Value)>,
    passed_over: BTreeSet<String>,
}

/// The queues' document, after its name for messages.
pub fn unwrap(sources: &[Source], remarks: &mut Vec<Remark>) -> Result<(String, Value)> {
    let mut found = Found::default();
    for Source { name, text } in sources {
        found.file(name, text).wrap_err_with(|| format!("cannot import {name}"))?;
    }
    let passed_over = Vec::from_iter(found.passed_over);
    note_each(remarks, "these do not configure queues, and are left out", &passed_over);
    let mut settings: BTreeMap<_, _> =
        found.settings.into_iter().map(|((_, key), setting)| (key, setting)).collect();
    let group = settings.remove("service.policyGroup");
    let key = group.and_then(|(_, group)| Some(format!("{}.yaml", group.as_str()?)));
    let key = key.unwrap_or(QUEUES.into());
    let queues = settings.remove(&key);
    if let (None, Some(other)) = (&queues, settings.keys().find(|key| key.ends_with(".yaml"))) {
        let (key, other) = (quoted(&key), quoted(other));
        let help = "the setting `service.policyGroup` names the entry that has the queues";
        return Err(miette!(help = help, "{} has {other}, but no {key}", sources[0].name));
    }
    if let Some((_, queue)) = settings.remove(service::DEFAULT_QUEUE) {
        remarks.extend(service::remark_on_default_queue(queue.as_str().unwrap_or_default()));
    }
    service::remark_on(settings.keys(), remarks);
    match queues {
        Some((file, Value::String(text))) => {
            let origin = format!("{} in {file}", printable(&key));
            let document =
                only_document(&text).wrap_err_with(|| format!("cannot import {origin}"))?;
            Ok((origin, document))
        }
        Some((file, document)) => Ok((file.into(), document)),
        None => {
            remarks.push(Remark::Note("no queues are set, so these are YuniKorn's default".into()));
            let partition = json!({
                "placementrules": [{ "name": "tag", "value": "namespace", "create": true }],
                "queues": [{ "name": "root", "submitacl": "*" }],
            });
            Ok((sources[0].name.clone(), json!({ "partitions": [partition] })))
        }
    }
}

fn only_document(text: &str) -> Result<Value> {
    let mut documents = yaml::documents(text)?;
    ensure!(documents.len() == 1, "it has {} YAML documents, and needs one", documents.len());
    Ok(documents.remove(0))
}

impl<'a> Found<'a> {
    fn file(&mut self, file: &'a str, text: &str) -> Result<()> {
        ensure!(
            self.documents(file, &yaml::documents(text)?)?,
            "it has no `partitions`, `{QUEUES}` or `{HELM_KEY}`, and no ConfigMap of YuniKorn's"
        );
        Ok(())
    }

    /// Whether any is YuniKorn's.
    fn documents(&mut self, file: &'a str, documents: &[Value]) -> Result<bool> {
        documents.iter().try_fold(false, |any, one| Ok(self.document(file, one)? || any))
    }

    fn document(&mut self, file: &'a str, document: &Value) -> Result<bool> {
        let Some(keys) = document.as_object() else { return Ok(false) };
        if let Some(items) = document["items"].as_array() {
            return self.documents(file, items);
        } else if keys.keys().any(|key| key.eq_ignore_ascii_case("partitions")) {
            self.set(Layer::Configs, QUEUES, file, document.clone())?;
        } else if keys.contains_key("kind") || keys.contains_key("data") {
            return self.object(file, document);
        } else if keys.contains_key(QUEUES) {
            self.set_all(Layer::Configs, file, document)?;
        } else if keys.contains_key(HELM_KEY) || document["configuration"].is_string() {
            self.helm_values(file, keys)?;
        } else if let Some(subchart) = keys.get("yunikorn") {
            return self.document(file, subchart);
        } else {
            self.passed_over.extend(keys.keys().cloned());
            return Ok(false);
        }
        Ok(true)
    }

    fn helm_values(&mut self, file: &'a str, values: &Map<String, Value>) -> Result<()> {
        for (key, value) in values {
            match key.as_str() {
                HELM_KEY => self.set_all(Layer::Defaults, file, value)?,
                // Where older charts have the queues.
                "configuration" if value.is_string() => {
                    self.set(Layer::Defaults, QUEUES, file, value.clone())?;
                }
                _ => drop(self.passed_over.insert(key.clone())),
            }
        }
        Ok(())
    }

    fn object(&mut self, file: &'a str, object: &Value) -> Result<bool> {
        let kind = object["kind"].as_str().unwrap_or("ConfigMap");
        let name = object["metadata"]["name"].as_str().unwrap_or_default();
        let has_queues = object["data"].get(QUEUES).is_some();
        let layer = match (kind, name) {
            ("ConfigMap", "yunikorn-defaults") => Layer::Defaults,
            ("ConfigMap", _) if has_queues || name == "yunikorn-configs" => Layer::Configs,
            _ => {
                self.passed_over.insert(format!("{kind} {name}"));
                return Ok(false);
            }
        };
        let mut data = object["data"].as_object().cloned().unwrap_or_default();
        ensure!(object["data"].is_null() || object["data"].is_object(), "`data` has no keys");
        for (key, packed) in object["binaryData"].as_object().into_iter().flatten() {
            let text = unpack(packed).wrap_err_with(|| format!("cannot unpack {}", quoted(key)))?;
            data.insert(key.strip_suffix(".gz").unwrap_or(key).into(), text.into());
        }
        self.set_all(layer, file, &data.into()).map(|()| true)
    }

    fn set_all(&mut self, layer: Layer, file: &'a str, settings: &Value) -> Result<()> {
        ensure!(settings.is_null() || settings.is_object(), "`{HELM_KEY}` has no keys");
        let mut settings = settings.as_object().into_iter().flatten();
        settings.try_for_each(|(key, value)| self.set(layer, key, file, value.clone()))
    }

    fn set(&mut self, layer: Layer, key: &str, file: &'a str, value: Value) -> Result<()> {
        let (other, first) =
            self.settings.entry((layer, key.into())).or_insert_with(|| (file, value.clone()));
        ensure!(*first == value, "{} is set already, in {other}", quoted(key));
        Ok(())
    }
}

fn unpack(packed: &Value) -> Result<String> {
    let packed: String = packed.as_str().unwrap_or_default().split_whitespace().collect();
    let bytes = BASE64_STANDARD.decode(packed).into_diagnostic()?;
    let mut text = String::new();
    let mut reader = GzDecoder::new(&*bytes).take(UNPACKED_BYTES_MAX + 1);
    reader.read_to_string(&mut text).into_diagnostic()?;
    ensure!(reader.limit() > 0, "it is larger than {}Mi", UNPACKED_BYTES_MAX >> 20);
    Ok(text)
}
