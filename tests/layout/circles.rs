//! Follows each path to the modules that it leads through, and finds the circles among them.

use std::collections::BTreeMap;
use std::path::Path;

use petgraph::algo::tarjan_scc;
use petgraph::graphmap::DiGraphMap;

use crate::modules::{self, Module, Segments};

/// Modules that all reach each other.
#[derive(Debug)]
pub struct Circle {
    /// In alphabetical order.
    pub members: Vec<String>,
    /// For each member that imports another, one path by which it does.
    pub imports: Vec<String>,
}

/// The circles among the direct children of the module `parent`, which is empty for the crate's
/// root. Each child stands for all that is below it.
pub fn find(src: &Path, parent: &[&str]) -> Vec<Circle> {
    let modules = modules::read(src);
    let parent: Segments = parent.iter().map(ToString::to_string).collect();
    let child_of = |module: &Segments| module.strip_prefix(parent.as_slice())?.first().cloned();
    let mut imports = BTreeMap::new();
    for (module, Module { paths, .. }) in &modules {
        let Some(from) = child_of(module) else { continue };
        for path in paths {
            let mut resolver = Resolver { modules: &modules, open: Vec::new() };
            let Some(target) = resolver.follow(module, path) else { continue };
            // A lone word is no module, but a variable that has a module's name.
            if path.len() == 1 && target.is_module {
                continue;
            }
            for to in target.route.iter().filter_map(child_of).filter(|to| *to != from) {
                let example = || format!("{} names {}", module.join("::"), path.join("::"));
                imports.entry((from.clone(), to)).or_insert_with(example);
            }
        }
    }
    assert!(!imports.is_empty(), "found no imports below {parent:?} in {}", src.display());

    let edges = imports.keys().map(|(from, to)| (from.as_str(), to.as_str()));
    let graph = DiGraphMap::<&str, ()>::from_edges(edges);
    let circle = |mut members: Vec<&str>| {
        members.sort_unstable();
        let is_member = |name: &str| members.contains(&name);
        let inside = imports.iter().filter(|((from, to), _)| is_member(from) && is_member(to));
        Circle {
            imports: inside.map(|((from, to), path)| format!("{from} -> {to}: {path}")).collect(),
            members: members.iter().map(ToString::to_string).collect(),
        }
    };
    tarjan_scc(&graph).into_iter().filter(|members| members.len() > 1).map(circle).collect()
}

/// What a path names.
struct Target {
    /// The modules that the path leads through, re-exports included. The last is the module that
    /// it names, or the one that declares its item.
    route: Vec<Segments>,
    is_module: bool,
}

impl Target {
    fn module(&self) -> &Segments {
        self.route.last().expect("a route has its start")
    }
}

struct Resolver<'a> {
    modules: &'a BTreeMap<Segments, Module>,
    /// The look-ups under way, by module and name. Globs may import each other.
    open: Vec<(Segments, String)>,
}

impl Resolver<'_> {
    /// `None` if the path starts outside the crate, or at a local name.
    fn follow(&mut self, from: &Segments, path: &[String]) -> Option<Target> {
        let mut target = Target { route: vec![from.clone()], is_module: true };
        for (position, segment) in path.iter().enumerate() {
            let at = target.module().clone();
            match segment.as_str() {
                "crate" => target.route.push(Vec::new()),
                "super" => target.route.push(at.split_last()?.1.to_vec()),
                "self" => {}
                name => match self.look_up(&at, name) {
                    Some(next) => {
                        target.route.extend(next.route);
                        target.is_module = next.is_module;
                    }
                    None if position == 0 => return None,
                    // Another crate's item that `at` re-exports, or one that a macro declares.
                    None => target.is_module = false,
                },
            }
            if !target.is_module {
                break;
            }
        }
        Some(target)
    }

    fn look_up(&mut self, at: &Segments, name: &str) -> Option<Target> {
        let module = self.modules.get(at)?;
        let child = [at.as_slice(), &[name.to_owned()]].concat();
        if self.modules.contains_key(&child) {
            return Some(Target { route: vec![child], is_module: true });
        }
        if module.items.contains(name) {
            return Some(Target { route: vec![at.clone()], is_module: false });
        }
        let key = (at.clone(), name.to_owned());
        if self.open.contains(&key) {
            return None;
        }
        self.open.push(key);
        let found = match module.imports.get(name) {
            Some(path) => self.follow(at, path),
            None => module.globs.iter().find_map(|glob| {
                let source = self.follow(at, glob).filter(|source| source.is_module)?;
                let found = self.look_up(source.module(), name)?;
                Some(Target { route: [source.route, found.route].concat(), ..found })
            }),
        };
        self.open.pop();
        found
    }
}
