//! Placement rules, from the targets that both schedulers' mappings come down to.

use std::collections::{BTreeMap, HashMap};

use crate::import::draft::{People, Queue, Remark, Rule};
use crate::spec::wording::quoted;

/// More than a partition can have, so that the check of the result refuses it.
const RULES_MAX: usize = crate::spec::RULES_MAX + 1;

pub const NAMED: &str = "%specified";

/// The rules of one partition, as they are added.
pub struct Placement<'a> {
    /// For each parent, whether queues may be created there.
    parents: BTreeMap<&'a str, bool>,
    /// Paths, by themselves and by their last part.
    by_name: HashMap<&'a str, Vec<&'a str>>,
    /// Whether a target may name a leaf by its last part alone.
    has_short_names: bool,
    /// Whether a rule has rejected all that is left.
    is_closed: bool,
    rules: Vec<Rule>,
    remarks: Vec<Remark>,
}

impl<'a> Placement<'a> {
    /// Queues may be created under those with a template.
    pub fn new(queues: &'a [Queue], has_short_names: bool) -> Self {
        let (mut parents, mut by_name) = (BTreeMap::new(), HashMap::<_, Vec<_>>::new());
        for queue in queues {
            let path = queue.name.as_str();
            by_name.entry(path).or_default().push(path);
            if let Some((parent, last)) = path.rsplit_once('.') {
                by_name.entry(last).or_default().push(path);
                parents.entry(parent).or_insert(false);
            }
            if queue.template.is_some() {
                parents.insert(path, true);
            }
        }
        let (rules, remarks) = (Vec::new(), Vec::new());
        Self { parents, by_name, has_short_names, is_closed: false, rules, remarks }
    }

    /// `target` is a path that may have `%user` and the like. True if it always yields a queue.
    pub fn add(&mut self, target: &str, only: &People, create: bool) -> bool {
        if self.is_closed || self.rules.len() >= RULES_MAX {
            return true;
        }
        let rules = self.expand(target, only, create);
        if rules.is_empty() {
            let target = quoted(target);
            self.note(format!(
                "the mapping to {target} is left out: no rule here finds such a queue"
            ));
        }
        let is_sure = |rule: &Rule| {
            rule.only == *only && rule.rule != "named" && (rule.create || rule.queue.is_some())
        };
        let is_sure = rules.iter().any(is_sure);
        self.rules.extend(rules);
        is_sure
    }

    fn expand(&mut self, target: &str, only: &People, create: bool) -> Vec<Rule> {
        let rule = |rule| Rule { rule, only: only.clone(), ..Rule::default() };
        let (parent, last) = target.rsplit_once('.').unwrap_or(("", target));
        if target.contains("_group") {
            self.note("any of a user's groups may choose the queue, primary or not".into());
        }
        let source = match last {
            NAMED => {
                return vec![Rule { create: create && self.may_create_named(), ..rule("named") }];
            }
            "%user" => "user",
            "%primary_group" | "%secondary_group" => "group",
            _ if target.contains('%') => return Vec::new(),
            _ => {
                let fixed = |(queue, create)| Rule { queue: Some(queue), create, ..rule("fixed") };
                return self.leaf(target, create).map(fixed).into_iter().collect();
            }
        };
        let below = |parent: &str, rule: Rule| Rule {
            parent: (parent != "root").then(|| parent.into()),
            create: create && self.parents[parent],
            ..rule
        };
        let (above, middle) = parent.rsplit_once('.').unwrap_or(("", parent));
        if middle.ends_with("_group") && middle.starts_with('%') {
            // No rule has two variable parts, so each group's parent gets a rule of its own.
            let above = self.find(above);
            let of_group = |parent: &&str| {
                let (upper, name) = parent.rsplit_once('.')?;
                let group = name.replace("_dot_", ".");
                let applies = *only == People::default() || only.groups.contains(&group);
                let only = People { users: Vec::new(), groups: vec![group] };
                let is_there = above == Some(upper) || target.starts_with('%');
                (applies && is_there).then(|| below(parent, Rule { only, ..rule(source) }))
            };
            return self.parents.keys().filter_map(of_group).collect();
        }
        if parent.is_empty() {
            let existing = |parent: &&str| Rule { create: false, ..below(parent, rule(source)) };
            return self.parents.keys().map(existing).collect();
        }
        let parent = self.find(parent).filter(|parent| self.parents.contains_key(parent));
        parent.map(|parent| below(parent, rule(source))).into_iter().collect()
    }

    /// Our rule `named` creates under every parent or none.
    fn may_create_named(&mut self) -> bool {
        let everywhere = self.parents.values().all(|&may| may);
        if !everywhere && self.parents.values().any(|&may| may) {
            self.note("naming a queue that does not exist does not create it".into());
        }
        everywhere
    }

    fn find(&self, name: &str) -> Option<&'a str> {
        let only =
            |name: &str| self.by_name.get(name).filter(|all| all.len() == 1).map(|all| all[0]);
        only(&format!("root.{name}"))
            .or_else(|| only(name).filter(|path| self.has_short_names || *path == name))
    }

    /// Its path, and whether it is yet to be created.
    fn leaf(&self, name: &str, create: bool) -> Option<(String, bool)> {
        if let Some(path) = self.find(name) {
            return (!self.parents.contains_key(path)).then(|| (path.into(), false));
        }
        let (parent, last) = name.rsplit_once('.')?;
        let parent = self.find(parent).filter(|parent| self.parents.get(parent) == Some(&true))?;
        create.then(|| (format!("{parent}.{last}"), true))
    }

    /// We have no such rule: an app that no rule places is refused only if there is no default.
    pub fn reject(&mut self, only: &People) {
        if self.is_closed {
            return;
        }
        self.is_closed = *only == People::default();
        let could_name = |rule: &Rule| rule.rule == "named" && rule.only == People::default();
        let has_default = self.leaf("root.default", false).is_some();
        if !self.is_closed || self.rules.is_empty() {
            let who = [&only.users[..], &only.groups[..]].concat().join(", ");
            let who = if self.is_closed { "everyone" } else { &who };
            let text = format!("no rule can reject the apps of {who}: use the queues' `submit`");
            self.remarks.push(Remark::Loss(text));
        } else if has_default {
            let text = "apps that no rule places are not rejected, but go to root.default";
            let remark =
                if self.rules.iter().any(could_name) { Remark::Note } else { Remark::Loss };
            self.remarks.push(remark(text.into()));
        }
    }

    pub fn note(&mut self, text: String) {
        let remark = Remark::Note(text);
        if !self.remarks.iter().take(RULES_MAX).any(|other| *other == remark) {
            self.remarks.push(remark);
        }
    }

    pub fn finish(mut self) -> (Vec<Rule>, Vec<Remark>) {
        let is_plain = |rule: &Rule| !rule.create && rule.only == People::default();
        let is_fallback = |rule: &Rule| rule.queue.as_deref() == Some("root.default");
        if self.rules.len() > 1 {
            self.rules.pop_if(|rule| is_plain(rule) && is_fallback(rule));
        }
        if matches!(&self.rules[..], [rule] if is_plain(rule) && rule.rule == "named") {
            self.rules.clear();
        }
        (self.rules, self.remarks)
    }
}
