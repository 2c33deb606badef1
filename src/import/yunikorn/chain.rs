//! One placement rule with its chain of parents, as the rules of ours that come nearest to it.

use miette::Result;

use super::filter::Filter;
use super::tree::{self, Entry, ROOT, Tree, lineage};
use crate::import::draft::{People, Remark, Rule};
use crate::import::yaml::Node;
use crate::spec::names::QUEUE_DEPTH_MAX;
use crate::spec::wording::quoted;

/// A rule whose parent varies becomes one for each parent queue, up to this many.
const PARENTS_MAX: usize = 64;

enum Source {
    Provided,
    User,
    Tag(String),
    /// A path, with or without `root`.
    Fixed(String),
}

struct Link {
    source: Source,
    create: bool,
    filter: Filter,
}

pub struct Chain {
    /// The filter is yet to be put on them.
    pub rules: Vec<Rule>,
    pub filter: Filter,
    /// A queue with quotas that YuniKorn's rule sends apps to or below.
    pub bounded: Option<String>,
    /// Whether some apps that YuniKorn's rule places are passed on by these.
    pub misses_some: bool,
    pub difference: Option<&'static str>,
    /// How these place some apps outside a quota that YuniKorn's rule put them under.
    pub loss: Option<String>,
}

/// Declares the parents that the rule would create.
pub fn read(node: &Node, tree: &mut Tree, remarks: &mut Vec<Remark>) -> Result<Chain> {
    let mut links = links(node, remarks)?;
    let last = links.pop().expect("the rule itself is a link");
    let mut chain = Chain {
        rules: Vec::new(),
        filter: last.filter.clone(),
        bounded: None,
        misses_some: false,
        difference: None,
        loss: None,
    };
    if let Source::Provided = last.source {
        chain.rules.push(last.rule(ROOT));
        chain.difference = (!links.is_empty())
            .then_some("its parent is left out, so apps must name their queue by its full path");
        chain.loss = short_name_loss(&links, last.create, tree);
        return Ok(chain);
    }
    // A namespace's name has no dot.
    if let Source::Tag(tag) = &last.source
        && tag != "namespace"
        && let Some(queue) = tree.entries[1..]
            .iter()
            .map(|entry| &entry.queue.name)
            .find(|queue| tree.has_quota(queue))
    {
        chain.loss = Some(format!(
            "a value of {} that is a full path is one name here, so it leads outside quotas such as those of {queue}",
            quoted(tag)
        ));
    }
    chain.filter = links.iter().fold(chain.filter, |all, link| all.and(link.filter.clone()));
    let mut base = ROOT.to_owned();
    for (at, link) in links.iter().enumerate() {
        let Source::Fixed(path) = &link.source else {
            let leaf = (at + 1 == links.len()).then_some(&last);
            declare_parent(&base, tree, node)?;
            chain.vary(link, leaf, &base, tree);
            return Ok(chain);
        };
        base = join(&base, path);
        if !link.create && tree.get(&base).is_none() {
            return Ok(chain.never());
        }
    }
    let rule = last.rule(&base);
    let target = rule.queue.clone().unwrap_or(base);
    let parent = lineage(&target).nth(usize::from(rule.queue.is_some())).unwrap_or(ROOT);
    match tree.get(&target) {
        None if !rule.create => return Ok(chain.never()),
        Some(entry) if entry.is_parent && rule.queue.is_some() => {
            return Err(node.fault(format!("{target} is not a leaf")));
        }
        _ => declare_parent(parent, tree, node)?,
    }
    chain.rules.push(rule);
    chain.bounded = tree.has_quota(&target).then_some(target);
    Ok(chain)
}

/// YuniKorn puts a name without `root.` under the rule's parent, and here it is a child of root.
fn short_name_loss(parents: &[Link], create: bool, tree: &Tree) -> Option<String> {
    let fixed = parents.iter().try_fold(ROOT.to_owned(), |base, link| match &link.source {
        Source::Fixed(path) => Some(join(&base, path)),
        _ => None,
    });
    let is_parent = |path: &str| fixed.as_ref().map_or(path != ROOT, |fixed| fixed == path);
    let names = || tree.entries.iter().map(|entry| entry.queue.name.as_str());
    let has_namesake_under_root = |path: &&str| {
        path.rsplit_once('.').is_some_and(|(parent, name)| {
            parent != ROOT
                && is_parent(parent)
                && tree.get(&join(ROOT, name)).is_some_and(|entry| !entry.is_parent)
        })
    };
    let queue = if create {
        names().filter(|path| *path != ROOT && is_parent(path)).find(|path| tree.has_quota(path))
    } else {
        names().filter(has_namesake_under_root).find(|path| tree.has_quota(path))
    };
    queue.filter(|_| !parents.is_empty()).map(|queue| {
        format!("an app that gives a short name goes under root, outside the quotas of {queue}")
    })
}

impl Chain {
    fn never(self) -> Self {
        Self { difference: Some("it is left out, since its queue does not exist"), ..self }
    }

    /// `link` chooses a parent below `base`. `leaf` is the next link, if that is the last.
    fn vary(&mut self, link: &Link, leaf: Option<&Link>, base: &str, tree: &Tree) {
        let by_user = matches!(link.source, Source::User);
        let is_choice = |entry: &&Entry| {
            let above = lineage(&entry.queue.name).nth(1);
            entry.is_parent && if by_user { above == Some(base) } else { above.is_some() }
        };
        let parents = tree.entries.iter().filter(is_choice).map(|entry| entry.queue.name.as_str());
        let parents: Vec<_> = parents.take(PARENTS_MAX + 1).collect();
        let leaf = leaf.filter(|_| parents.len() <= PARENTS_MAX);
        let around = (link.create || leaf.is_none()).then_some(base);
        let mut reached = parents.iter().copied().chain(around);
        self.bounded = reached.find(|queue| tree.has_quota(queue)).map(Into::into);
        let is_listable = self.filter == Filter::Everyone;
        for (parent, leaf) in parents.iter().filter_map(|parent| Some((parent, leaf?))) {
            let mut rule = leaf.rule(parent);
            match link.source {
                Source::User if !is_listable => continue,
                Source::User => rule.only = People::from_acl(&parent[base.len() + 1..]),
                Source::Tag(_) => rule.create = false,
                Source::Provided => rule.if_named = Some((*parent).into()),
                Source::Fixed(_) => {}
            }
            let is_usable = |queue: &String| tree.get(queue).map_or(rule.create, |e| !e.is_parent);
            if rule.queue.as_ref().is_none_or(is_usable) {
                self.rules.push(rule);
            }
        }
        self.misses_some = match link.source {
            Source::User => leaf.is_none() || !is_listable,
            Source::Provided => leaf.is_none(),
            _ => true,
        };
        if link.create {
            self.rules.push(link.rule(base));
        }
        self.difference = Some(match link.source {
            _ if link.create => "no rule creates parents, so apps share a leaf in place of one",
            Source::User => "it is written out for each user who has a parent queue",
            Source::Provided => "it is written out for each parent queue that an app may name",
            _ => "a tag cannot choose the parent, so declare each leaf under its parent",
        });
    }
}

impl Link {
    fn rule(&self, base: &str) -> Rule {
        let parent = (base != ROOT).then(|| base.to_owned());
        let rule = Rule { create: self.create, ..Rule::default() };
        match &self.source {
            Source::Provided => Rule { rule: "named", ..rule },
            Source::User => Rule { rule: "user", parent, ..rule },
            Source::Tag(tag) => Rule { rule: "tag", tag: Some(tag.clone()), parent, ..rule },
            Source::Fixed(path) => Rule { rule: "fixed", queue: Some(join(base, path)), ..rule },
        }
    }
}

/// The outermost parent first.
fn links(node: &Node, remarks: &mut Vec<Remark>) -> Result<Vec<Link>> {
    let keys = ["name", "value", "create", "filter", "parent"];
    let [name, value, create, filter, parent] = node.fields(keys, remarks)?;
    let text = value.text()?.to_lowercase();
    let source = match name.text()?.to_lowercase().as_str() {
        "provided" => Source::Provided,
        "user" => Source::User,
        "tag" | "fixed" if text.is_empty() => return Err(node.fault("the rule has no `value`")),
        "tag" => Source::Tag(text),
        "fixed" => {
            let parts: Result<Vec<_>> =
                text.split('.').map(|one| tree::part(one, &value)).collect();
            Source::Fixed(parts?.join("."))
        }
        other => {
            return Err(
                name.fault(format!("{} is not provided, user, tag or fixed", quoted(other)))
            );
        }
    };
    let mut links = if parent.is_absent() { Vec::new() } else { links(&parent, remarks)? };
    let (create, filter) = (create.flag()? == Some(true), Filter::read(&filter, remarks)?);
    links.push(Link { source, create, filter });
    Ok(links)
}

fn join(base: &str, path: &str) -> String {
    if path.split('.').next() == Some(ROOT) { path.into() } else { format!("{base}.{path}") }
}

fn declare_parent(path: &str, tree: &mut Tree, node: &Node) -> Result<()> {
    let paths: Vec<_> = lineage(path).collect();
    if paths.len() > QUEUE_DEPTH_MAX {
        return Err(node.fault(format!("a queue is at most {QUEUE_DEPTH_MAX} levels deep")));
    }
    for path in paths.into_iter().rev() {
        match tree.get(path) {
            Some(entry) if entry.is_parent => {}
            Some(_) => return Err(node.fault(format!("{path} is a leaf: give it `parent: true`"))),
            None => tree.add(path, Entry { is_parent: true, ..Entry::default() }),
        }
    }
    Ok(())
}
