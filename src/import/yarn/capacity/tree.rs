//! Walks the queues of one partition, handing each its part of its parent.

use std::collections::{BTreeMap, HashSet};
use std::rc::Rc;

use miette::{Result, miette};

use super::division::{self, Capacity, Claim, Claims, Sum, TOLERANCE};
use super::keys::Keys;
use super::{LABELS, PREFIX};
use crate::import::draft::{Amount, Queue, Remark, Terms};
use crate::import::yarn::child_path;
use crate::import::yarn::properties::Properties;
use crate::import::yarn::resources::{MEMORY, Types};
use crate::import::yarn::shares::{self, Share, Shares};
use crate::import::yarn::xml::Setting;

pub struct Tree<'a> {
    pub properties: &'a Properties<'a>,
    pub types: &'a mut Types,
    /// `None` for the nodes that have no label.
    pub label: Option<&'a str>,
    pub preempts: bool,
    pub preempts_within: bool,
}

/// What a queue has from those above it.
#[derive(Clone, Default)]
pub struct Inherited {
    pub capacity: Capacity,
    /// Beside queues that come and go, a weight is no fixed part of the parent.
    pub is_fluid: bool,
    pub max: Shares,
    pub weight: Option<f64>,
    pub has_priority: bool,
    pub is_excluded: bool,
    pub user_weights: Rc<BTreeMap<String, f64>>,
}

impl<'a> Tree<'a> {
    /// Parents before their children. Empty if no leaf may use the label.
    pub fn queues(mut self) -> Result<Vec<Queue>> {
        let shares = self.types.shared().map(|name| (name, Share::ALL)).collect();
        let capacity = Capacity { shares, is_overstated: false };
        let mut queues = Vec::new();
        let keys = Keys::of_queue(self.properties, "root");
        if keys.get("queues").is_none() && keys.template("root")?.is_none() {
            return Err(miette!(
                "the capacity scheduler has no queues: {PREFIX}root.queues is not set"
            ));
        }
        // The root's own is always the whole.
        keys.for_label(self.label, "capacity");
        self.walk("root".into(), Inherited { capacity, ..Inherited::default() }, &mut queues)?;
        Ok(queues)
    }

    fn walk(
        &mut self,
        path: String,
        mut inherited: Inherited,
        queues: &mut Vec<Queue>,
    ) -> Result<()> {
        let keys = Keys::of_queue(self.properties, &path);
        inherited.is_excluded = self.is_excluded(&keys, &inherited) && path != "root";
        let (list, template_keys) = (keys.get("queues"), keys.template(&path)?);
        let is_leaf = list.is_none() && template_keys.is_none();
        let mut remarks = Vec::new();
        let terms = self.terms(&keys, &path, is_leaf, &mut inherited, &mut remarks)?;
        if let Some(ordering) = keys.get("ordering-policy") {
            inherited.has_priority = ordering.text() == "priority-utilization";
        }
        let children = match list {
            Some(list) => {
                self.children(&path, list, &inherited, template_keys.as_ref(), &mut remarks)?
            }
            None => Vec::new(),
        };
        let template =
            template_keys.as_ref().map(|keys| self.template(keys, &inherited, &mut remarks));
        let template = template.transpose()?;
        let takes_apps = (is_leaf || template.is_some()) && !inherited.is_excluded;
        let singled_out = match template_keys.filter(|_| takes_apps) {
            Some(keys) => self.singled_out(&path, list, &keys, &inherited)?,
            None => Vec::new(),
        };
        let (position, partition) = (queues.len(), self.label.map(Into::into));
        queues.push(Queue { name: path, partition, terms, template, remarks });
        queues.extend(singled_out);
        for (path, inherited) in children {
            self.walk(path, inherited, queues)?;
        }
        if !takes_apps && queues.len() == position + 1 {
            queues.pop();
        }
        Ok(())
    }

    /// Whether the queue or template may not use this partition's label.
    fn is_excluded(&self, keys: &Keys, parent: &Inherited) -> bool {
        match (keys.any(LABELS), self.label) {
            (Some(labels), Some(label)) => !labels.list().any(|one| one == label || one == "*"),
            _ => parent.is_excluded,
        }
    }

    fn children(
        &mut self,
        path: &str,
        list: &Setting,
        parent: &Inherited,
        template: Option<&Keys>,
        remarks: &mut Vec<Remark>,
    ) -> Result<Vec<(String, Inherited)>> {
        let (mut paths, mut claims, mut seen) = (Vec::new(), Vec::new(), HashSet::new());
        for name in list.list() {
            let path = child_path(path, name, &mut seen).map_err(|cause| list.fault(cause))?;
            let setting = Keys::of_queue(self.properties, &path).for_label(self.label, "capacity");
            claims.push(match setting {
                Some(setting) => division::claims(setting, self.types)?,
                None => Claims::new(),
            });
            paths.push(path);
        }
        self.check_sum(path, list, &claims, parent)?;
        let capacities = division::divide(&parent.capacity, &claims, self.types);
        let is_fluid =
            template.is_some_and(|keys| keys.are_flexible) && Sum::of(&claims, MEMORY).weight > 0.0;
        if is_fluid {
            let text = "created queues dilute the weights below it, so those have no guarantees";
            remarks.push(Remark::Note(text.into()));
        }
        let weights = division::weights(&claims, &capacities);
        if weights.is_none() && claims.iter().any(|claims| !claims.is_empty()) {
            let text = "its children mix amounts with parts, so they share idle capacity equally, and \
                        a part of what the amounts leave is no guarantee unless it is an amount too";
            remarks.push(Remark::Note(text.into()));
        }
        let matter = |all: &Vec<f64>| template.is_some() || all.iter().any(|one| *one != all[0]);
        let weights = weights.filter(matter);
        let child = |(position, (path, capacity)): (usize, _)| {
            let weight = weights.as_ref().map(|weights: &Vec<f64>| weights[position]);
            let is_fluid = is_fluid || parent.is_fluid;
            (path, Inherited { capacity, weight, is_fluid, ..parent.clone() })
        };
        Ok(paths.into_iter().zip(capacities).enumerate().map(child).collect())
    }

    fn check_sum(
        &self,
        path: &str,
        list: &Setting,
        claims: &[Claims],
        parent: &Inherited,
    ) -> Result<()> {
        let keys = Keys::of_queue(self.properties, path);
        let legacy = keys.global("legacy-queue-mode.enabled").map(Setting::flag).transpose()?;
        let may_be_zero = keys.flag("allow-zero-capacity-sum")? == Some(true)
            || parent.capacity.shares.values().all(|share| share.is_zero());
        let Sum { part, .. } = Sum::of(claims, MEMORY);
        let all_are_parts =
            claims.iter().flat_map(Claims::values).all(|it| matches!(it, Claim::Part(_)));
        let must_be_whole = all_are_parts && legacy != Some(false) && self.label.is_none();
        let is_short = part < 1.0 - TOLERANCE && !(part == 0.0 && may_be_zero);
        if part > 1.0 + TOLERANCE || must_be_whole && is_short {
            let label =
                self.label.map(|label| format!(" for the label {label}")).unwrap_or_default();
            let sum = (part * 1e6).round() / 1e4;
            return Err(list.fault(format!("their capacities{label} add up to {sum}%, not 100%")));
        }
        Ok(())
    }

    fn template(
        &mut self,
        keys: &Keys,
        parent: &Inherited,
        remarks: &mut Vec<Remark>,
    ) -> Result<Terms> {
        let claims = [match keys.for_label(self.label, "capacity") {
            Some(setting) => division::claims(setting, self.types)?,
            None if keys.are_flexible => division::uniform(Claim::Weight(1.0), self.types),
            None => Claims::new(),
        }];
        let mut inherited = parent.clone();
        inherited.capacity = division::divide(&parent.capacity, &claims, self.types).remove(0);
        inherited.weight = division::weights(&claims, &[]).and_then(|all| all.first().copied());
        if Sum::of(&claims, MEMORY).weight > 0.0 {
            inherited.is_fluid = true;
        } else if !claims[0].is_empty() {
            let text = "created queues have no guarantee of their own, since any number of them \
                        would each have it, and they reclaim only this queue's";
            remarks.push(Remark::Note(text.into()));
        }
        let mut terms = self.terms(keys, "", true, &mut inherited, remarks)?;
        terms.guaranteed.clear();
        if self.is_excluded(keys, parent) {
            terms.max.insert("slots".into(), Amount::Whole(0));
            let text = "created queues may not use this label, so they have `slots = 0`";
            remarks.push(Remark::Note(text.into()));
        }
        Ok(terms)
    }

    /// The queues that YARN would create with settings of their own. Only declared ones have any here.
    fn singled_out(
        &mut self,
        parent: &str,
        declared: Option<&Setting>,
        template: &Keys,
        inherited: &Inherited,
    ) -> Result<Vec<Queue>> {
        let mut seen = declared.iter().flat_map(|it| it.list()).map(str::to_lowercase).collect();
        let mut queues = Vec::new();
        for name in template.singled_out(parent) {
            let Ok(name) = child_path(parent, name, &mut seen) else { continue };
            let text = "YARN created it on demand; it is declared to keep its own settings";
            let mut remarks = vec![Remark::Note(text.into())];
            let terms = self.template(&template.overridden_by(&name), inherited, &mut remarks)?;
            let partition = self.label.map(Into::into);
            queues.push(Queue { name, partition, terms, template: None, remarks });
        }
        Ok(queues)
    }

    /// The queue's own max, which then bounds those below it.
    pub fn max(&mut self, keys: &Keys, inherited: &mut Inherited) -> Result<Shares> {
        let Some(setting) = keys.for_label(self.label, "maximum-capacity") else {
            return Ok(Shares::new());
        };
        let max = division::maximum(setting, &inherited.max, self.types)?;
        inherited.max.extend(max.clone());
        Ok(max)
    }

    pub fn bound_tasks(&mut self, keys: &Keys) -> Result<()> {
        let mut bounds = Vec::new();
        if let Some(setting) = keys.get("maximum-allocation") {
            let entries = shares::entries(setting.text().trim_matches(['[', ']']), self.types);
            let entries = entries.map_err(|cause| setting.fault(cause))?;
            bounds.extend(entries.into_iter().map(|(name, text)| (name, text, setting)));
        }
        for (name, key) in
            [(MEMORY, "maximum-allocation-mb"), ("vcores", "maximum-allocation-vcores")]
        {
            bounds.extend(keys.get(key).map(|setting| (name.into(), setting.text(), setting)));
        }
        for (name, text, setting) in bounds.into_iter().filter(|(_, text, _)| *text != "-1") {
            let amount = self.types.read(&name, text).map_err(|cause| setting.fault(cause))?;
            self.types.bound_tasks(&name, amount);
        }
        Ok(())
    }
}
