//! Placement rules, from the targets that both schedulers' mappings come down to.

use std::collections::{BTreeMap, HashMap};

use crate::import::draft::{People, Queue, Remark, Rule, Terms};
use crate::spec::wording::quoted;

/// One more rule than a partition can have, so that the check of the result refuses it.
const RULES_MAX: usize = crate::spec::RULES_MAX + 1;

pub const NAMED: &str = "%specified";
const PRIMARY: &str = "%primary_group";
const SECONDARY: &str = "%secondary_group";

/// What YARN creates of a target's path, if it is missing.
#[derive(Clone, Copy)]
pub struct Creation {
    pub leaf: bool,
    pub parent: bool,
}

/// A mapping that places some apps which its rules pass on.
struct Gap {
    /// The position of the first rule after its own.
    next_rule: usize,
    text: String,
}

/// Whether the rule yields a queue for every app of these people.
fn is_sure(rule: &Rule, people: &People) -> bool {
    let applies = rule.only == *people && rule.if_primary_group.is_none();
    applies && rule.rule != "named" && (rule.create || rule.queue.is_some())
}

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
    /// Whether it matters to any quota which queue an app is in.
    has_quotas: bool,
    rules: Vec<Rule>,
    gaps: Vec<Gap>,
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
        let has_quotas = queues.iter().any(|queue| {
            queue.name != "root" && queue.terms.has_quota()
                || queue.template.as_ref().is_some_and(Terms::has_quota)
        });
        let (rules, gaps, remarks) = Default::default();
        Self {
            parents,
            by_name,
            has_short_names,
            is_closed: false,
            has_quotas,
            rules,
            gaps,
            remarks,
        }
    }

    /// `target` is a path that may have `%user` and the like. True if it always yields a queue.
    pub fn add(&mut self, target: &str, only: &People, create: bool) -> bool {
        self.add_nested(target, only, Creation { leaf: create, parent: create })
    }

    pub fn add_nested(&mut self, target: &str, only: &People, creation: Creation) -> bool {
        if self.is_closed || self.rules.len() >= RULES_MAX {
            return true;
        }
        let rules = self.expand(target, only, creation.leaf);
        let is_sure = rules.iter().any(|rule| is_sure(rule, only));
        let (is_empty, name) = (rules.is_empty(), quoted(target));
        self.rules.extend(rules);
        if let Some(cause) = self.gap(target, creation.leaf && creation.parent) {
            let text = format!("the mapping to {name} is not carried over whole: {cause}");
            self.gaps.push(Gap { next_rule: self.rules.len(), text });
        } else if is_empty {
            self.note(format!("the mapping to {name} is left out: there is no such queue"));
        }
        is_sure
    }

    pub fn always_places(&mut self, target: &str, only: &People, create: bool) -> bool {
        self.expand(target, only, create).iter().any(|rule| is_sure(rule, only))
    }

    /// Why the rules for this target may not do with an app what YARN does.
    fn gap(&self, target: &str, creates_parent: bool) -> Option<&'static str> {
        let (parent, last) = target.rsplit_once('.').unwrap_or(("", target));
        let (above, middle) = parent.rsplit_once('.').unwrap_or(("", parent));
        let creates_under =
            |name| self.find(name).is_some_and(|path| self.parents.get(path) == Some(&true));
        let is_known =
            |part: &str, variables: &[&str]| !part.contains('%') || variables.contains(&part);
        if !is_known(last, &["%user", PRIMARY, SECONDARY, NAMED])
            || !is_known(middle, &[PRIMARY, SECONDARY])
            || above.contains('%')
            || last == NAMED && !parent.is_empty()
            || middle.contains('%') && !last.contains('%')
        {
            Some("no rule has such a form")
        } else if middle == SECONDARY {
            Some("any of a user's groups may choose the parent")
        } else if creates_parent && self.find(parent).is_none() && creates_under(above) {
            Some("no rule creates parents")
        } else {
            None
        }
    }

    fn expand(&mut self, target: &str, only: &People, create: bool) -> Vec<Rule> {
        let rule = |rule| Rule { rule, only: only.clone(), ..Rule::default() };
        let (parent, last) = target.rsplit_once('.').unwrap_or(("", target));
        let source = match last {
            NAMED if parent.is_empty() => {
                let create = create && self.may_create_named();
                let short_names = self.has_short_names && self.parents.len() > 1;
                return vec![Rule { create, short_names, ..rule("named") }];
            }
            "%user" => "user",
            PRIMARY => "primary_group",
            SECONDARY => "secondary_group",
            _ if target.contains('%') => return Vec::new(),
            _ => {
                let fixed = |(queue, create)| Rule { queue: Some(queue), create, ..rule("fixed") };
                return self.leaf(target, create).map(fixed).into_iter().collect();
            }
        };
        let below = |parent: &str, rule: Rule| Rule {
            parent: (parent != "root").then(|| parent.into()),
            // A secondary group counts only if it has a queue.
            create: create && last != SECONDARY && self.parents[parent],
            ..rule
        };
        let (above, middle) = parent.rsplit_once('.').unwrap_or(("", parent));
        if [PRIMARY, SECONDARY].contains(&middle) {
            // No rule has two variable parts, so each group's parent gets a rule of its own.
            let above = self.find(above);
            let of_group = |parent: &&str| {
                let (upper, name) = parent.rsplit_once('.')?;
                let (group, mut rule) = (name.replace("_dot_", "."), rule(source));
                if middle == PRIMARY {
                    rule.if_primary_group = Some(group);
                } else if *only == People::default() || only.groups.contains(&group) {
                    rule.only = People { users: Vec::new(), groups: vec![group] };
                } else {
                    return None;
                }
                (above == Some(upper) || target.starts_with('%')).then(|| below(parent, rule))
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

    /// A leaf's path, and whether the leaf is yet to be created.
    fn leaf(&self, name: &str, create: bool) -> Option<(String, bool)> {
        if let Some(path) = self.find(name) {
            return (!self.parents.contains_key(path)).then(|| (path.into(), false));
        }
        let (parent, last) = name.rsplit_once('.')?;
        let parent = self.find(parent).filter(|parent| self.parents.get(parent) == Some(&true))?;
        create.then(|| (format!("{parent}.{last}"), true))
    }

    pub fn reject(&mut self, only: &People) {
        if !self.is_closed && self.rules.len() < RULES_MAX {
            self.is_closed = *only == People::default();
            self.rules.push(Rule { rule: "reject", only: only.clone(), ..Rule::default() });
        }
    }

    fn note(&mut self, text: String) {
        let remark = Remark::Note(text);
        if !self.remarks.iter().take(RULES_MAX).any(|other| *other == remark) {
            self.remarks.push(remark);
        }
    }

    pub fn finish(mut self) -> (Vec<Rule>, Vec<Remark>) {
        let has_default = self.leaf("root.default", false).is_some();
        for Gap { next_rule, text } in std::mem::take(&mut self.gaps) {
            let is_caught = self.rules[next_rule..].iter().any(|rule| rule.rule != "reject")
                || has_default && !self.is_closed;
            if is_caught && self.has_quotas {
                self.remarks
                    .push(Remark::Loss(format!("{text}, so apps may go outside their quotas")));
            } else {
                self.note(text);
            }
        }
        let is_plain = |rule: &Rule| !rule.create && !rule.short_names && rule.applies_to_all();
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
