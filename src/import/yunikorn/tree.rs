//! One partition's tree of queues.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::time::Duration;

use miette::Result;

use super::amounts;
use super::properties::{self, Inherited, PREEMPTION_DELAY_DEFAULT};
use super::{access, limits};
use crate::import::draft::{Queue, Remark, Terms};
use crate::import::quantities::Declared;
use crate::import::yaml::Node;
use crate::spec::names::{QUEUE_DEPTH_MAX, SHORT_NAME_LENGTH_MAX};
use crate::spec::wording::quoted;

pub const ROOT: &str = "root";
pub const DEFAULT_LEAF: &str = "root.default";

#[derive(Default)]
pub struct Tree {
    /// Root first, and each before its children.
    pub entries: Vec<Entry>,
    positions: HashMap<String, usize>,
    /// The preemption delays of the leaves that have a guarantee to reclaim.
    pub delays: BTreeSet<Duration>,
    /// Whether any queue sets one.
    pub sets_delay: bool,
    /// The queues with a quota on or below them.
    over_quotas: HashSet<String>,
}

#[derive(Default)]
pub struct Entry {
    /// The queue. Its `template` is only the one that it sets itself.
    pub queue: Queue,
    pub is_parent: bool,
    pub has_children: bool,
}

/// The part of a path that stands for one of YuniKorn's names, which have a wider alphabet.
pub fn part(name: &str, node: &Node) -> Result<String> {
    let is_valid = |c: char| c.is_ascii_alphanumeric() || "_:#/@-".contains(c);
    if !(1..=SHORT_NAME_LENGTH_MAX).contains(&name.len()) || !name.chars().all(is_valid) {
        let rule = "a name has letters, digits and any of `_:#/@-`";
        return Err(node.fault(format!("{} cannot be a queue's name: {rule}", quoted(name))));
    }
    let lead = if name.starts_with([':', '@', '-']) { "_" } else { "" };
    Ok(format!("{lead}{}", name.to_lowercase().replace(['#', '/'], "_")))
}

/// The path itself, and then each up to root.
pub fn lineage(path: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(path), |path| Some(path.rsplit_once('.')?.0))
}

impl Tree {
    pub fn read(queues: &Node, declared: &mut Declared) -> Result<Self> {
        let mut tree = Self::default();
        let top = queues.items()?;
        if matches!(&top[..], [only] if is_root(only)?) {
            tree.read_queue(&top[0], None, Inherited::default(), declared)?;
        } else {
            tree.add(ROOT, Entry::default());
            for node in &top {
                tree.read_queue(node, Some(ROOT), Inherited::default(), declared)?;
            }
        }
        tree.entries[0].is_parent = true;
        Ok(tree)
    }

    fn read_queue(
        &mut self,
        node: &Node,
        parent: Option<&str>,
        above: Inherited,
        declared: &mut Declared,
    ) -> Result<()> {
        let mut queue = Queue::default();
        let Queue { terms, remarks, .. } = &mut queue;
        #[rustfmt::skip]
        let [name, is_parent, children, resources, max_apps, own, submit, admin, template, limits] =
            node.fields([
                "name", "parent", "queues", "resources", "maxapplications", "properties",
                "submitacl", "adminacl", "childtemplate", "limits",
            ], remarks)?;
        let path = self.new_path(parent, &name, remarks)?;
        amounts::read_quotas(&resources, terms, declared, remarks)?;
        terms.max_apps = amounts::read_max_apps(&max_apps)?;
        terms.submit = access::read(&submit, remarks)?;
        terms.admin = access::read(&admin, remarks)?;
        let own = properties::read(&own, above, terms, remarks)?;
        let children = children.items()?;
        let is_parent = is_parent.flag()? == Some(true) || !children.is_empty() || parent.is_none();
        let mut leaves = (own, false);
        if is_parent
            && let Some((terms, created)) = read_template(&template, own, declared, remarks)?
        {
            leaves = (created, !terms.guaranteed.is_empty());
            queue.template = Some(terms);
        } else if !is_parent && !template.is_absent() {
            remarks.push(Remark::Note("a leaf's childtemplate has no effect".into()));
        }
        limits::read(&limits, &mut queue, declared)?;
        let has_leaves = children.is_empty() || queue.template.is_some();
        self.add(&path, Entry { queue, is_parent, has_children: false });
        let (delay, is_guaranteed) = (leaves.0.preemption_delay, leaves.1);
        self.sets_delay |= delay.is_some();
        if has_leaves && (is_guaranteed || self.any(&path, |terms| !terms.guaranteed.is_empty())) {
            self.delays.insert(delay.unwrap_or(PREEMPTION_DELAY_DEFAULT));
        }
        children.iter().try_for_each(|child| self.read_queue(child, Some(&path), own, declared))
    }

    fn new_path(
        &self,
        parent: Option<&str>,
        name: &Node,
        remarks: &mut Vec<Remark>,
    ) -> Result<String> {
        let Some(parent) = parent else { return Ok(ROOT.into()) };
        let theirs = name.text()?;
        let ours = part(&theirs, name)?;
        let path = format!("{parent}.{ours}");
        if self.get(&path).is_some() {
            return Err(name.fault(format!("{path} is defined twice; letter case does not count")));
        }
        if lineage(parent).count() > QUEUE_DEPTH_MAX {
            return Err(name.fault(format!("a queue is at most {QUEUE_DEPTH_MAX} levels deep")));
        }
        if !ours.eq_ignore_ascii_case(&theirs) {
            remarks
                .push(Remark::Note(format!("renamed from {theirs}: apps must use the new name")));
        }
        Ok(path)
    }

    /// Adds a queue, whose parent must be there already.
    pub fn add(&mut self, path: &str, mut entry: Entry) {
        if let Some(parent) = lineage(path).nth(1) {
            self.entries[self.positions[parent]].has_children = true;
        }
        if path != ROOT
            && entry.queue.template.iter().chain([&entry.queue.terms]).any(Terms::has_quota)
        {
            self.over_quotas.extend(lineage(path).map(Into::into));
        }
        entry.queue.name = path.into();
        self.positions.insert(path.into(), self.entries.len());
        self.entries.push(entry);
    }

    pub fn get(&self, path: &str) -> Option<&Entry> {
        self.positions.get(path).map(|&position| &self.entries[position])
    }

    /// Whether the queue or an ancestor passes the test.
    pub fn any(&self, path: &str, test: impl Fn(&Terms) -> bool) -> bool {
        lineage(path).filter_map(|path| self.get(path)).any(|entry| test(&entry.queue.terms))
    }

    /// Whether there is a quota on the queue, above it or below it. Those of root hold wherever an
    /// app goes.
    pub fn has_quota(&self, path: &str) -> bool {
        let mut above = lineage(path).filter(|&one| one != ROOT).filter_map(|one| self.get(one));
        let is_leaf = self.get(path).is_some_and(|entry| !entry.is_parent);
        self.over_quotas.contains(path)
            || above.any(|entry| entry.queue.terms.has_quota())
            || !is_leaf && self.template(path).is_some_and(Terms::has_quota)
    }

    /// The queue's own template, or else its nearest ancestor's.
    pub fn template(&self, path: &str) -> Option<&Terms> {
        lineage(path).find_map(|path| self.get(path)?.queue.template.as_ref())
    }
}

fn is_root(node: &Node) -> Result<bool> {
    let name = node.entries()?.into_iter().find(|(key, _)| key.eq_ignore_ascii_case("name"));
    name.map_or(Ok(false), |(_, name)| Ok(name.text()?.eq_ignore_ascii_case(ROOT)))
}

/// `None` if it is empty, since an ancestor's then applies.
fn read_template(
    node: &Node,
    above: Inherited,
    declared: &mut Declared,
    remarks: &mut Vec<Remark>,
) -> Result<Option<(Terms, Inherited)>> {
    let keys = ["resources", "maxapplications", "properties"];
    let [resources, max_apps, own] = node.fields(keys, remarks)?;
    let mut terms = Terms { max_apps: amounts::read_max_apps(&max_apps)?, ..Terms::default() };
    amounts::read_quotas(&resources, &mut terms, declared, remarks)?;
    let is_empty = terms == Terms::default() && own.entries()?.is_empty();
    let own = properties::read(&own, above, &mut terms, remarks)?;
    Ok((!is_empty).then_some((terms, own)))
}
