//! Gives identical tasks one shared [`Shape`].

use std::hash::Hash;
use std::sync::Arc;

use foldhash::HashMap;

use crate::model::{
    AcceptedGroup, Affinity, AppRequest, Constraints, Demand, ExternalLimit, FALLBACKS_MAX,
    Fallback, Labels, Numbered, Per, Preference, Preferring, Program, QueuePath, ReplicaSet,
    ResourceId, ResourceSet, Rule, Selector, Shape, ShapeId, TaskGroup, Tiers, Usage,
};

/// Unused entries are dropped each time a table has doubled, and not while it is smaller than this.
const SWEEP_SIZE_MIN: usize = 1024;

/// A task with more soft rules than this gives up the last ones together, which bounds its searches.
const SOFT_RULE_STEPS_MAX: usize = 8;

#[derive(Clone, Debug, Default)]
pub(super) struct Shapes {
    pub device_kinds: ResourceSet,
    shapes: Table<Key, Shape>,
    selectors: Table<Selector, Numbered<Selector>>,
    affinities: Table<Affinity, Numbered<Affinity>>,
    replica_sets: Table<ReplicaSet, Numbered<ReplicaSet>>,
    preferring: Table<(ShapeId, Preference), Shape>,
    /// Numbers are never reused.
    made: u64,
}

/// What tells shapes without a preference apart.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Key {
    demand: Demand,
    fallbacks: Option<Arc<[Demand]>>,
    program: Option<Arc<Program>>,
    preemptible: bool,
    opportunistic: bool,
    /// The numbers of its selector, its affinity terms and its replica set.
    require: Option<u64>,
    affinity_terms: Option<u64>,
    replica_set: Option<u64>,
    compact: Option<Arc<[Per]>>,
    /// The shape that has all its soft rules.
    strictest: Option<ShapeId>,
    external_limit: Option<ExternalLimit>,
}

/// The app and the leaf of a group, which its shape depends on.
#[derive(Clone, Copy)]
pub(super) struct GroupContext<'a> {
    pub app: &'a AppRequest,
    pub leaf: &'a QueuePath,
    /// The position among the app's groups. Added tasks have none, and join the first identical group.
    pub position: Option<usize>,
}

impl Shapes {
    pub fn of(&mut self, group: &TaskGroup, context: GroupContext) -> Arc<Shape> {
        let Some(constraints) = &group.constraints else {
            return self.plain(group, context, None, None, Box::default());
        };
        let affinity_terms =
            self.affinity_terms(group, &constraints.labels, &constraints.rules, context);
        let soft_terms = self.soft_affinity_terms(group, constraints, context);
        let narrowed = |more: Option<Selector>| match (constraints.require.clone(), more) {
            (Some(own), Some(more)) => Some(Selector::All(vec![own, more])),
            (own, more) => own.or(more),
        };
        let mut shape = |more| {
            let require = narrowed(more);
            let stricter = |terms: &Arc<_>| {
                self.plain(group, context, require.clone(), Some(Arc::clone(terms)), Box::default())
            };
            let with_soft_rules = soft_terms.iter().map(stricter).collect();
            self.plain(group, context, require, affinity_terms.clone(), with_soft_rules)
        };
        let Some(preference) = &constraints.preference else { return shape(None) };
        let (plain, tiers, named_nodes) = match preference {
            Preference::Nodes(nodes) => (shape(None), Tiers::Around(nodes.clone()), &nodes[..]),
            Preference::Tiers(tiers) => {
                let anywhere = tiers.iter().map(|tier| tier.require.clone());
                let plain = shape(anywhere.collect::<Option<_>>().map(Selector::Any));
                let is_at_once = tiers.iter().all(|tier| tier.wait.is_zero() && tier.turns == 0);
                let named_nodes = if is_at_once { &tiers[0].named_nodes[..] } else { &[] };
                let tiers = tiers.iter().map(|tier| (shape(tier.require.clone()), tier.step()));
                (plain, Tiers::Listed(tiers.collect()), named_nodes)
            }
        };
        // The size of a node decides where an exclusive task goes.
        if context.app.exclusive {
            return plain;
        }
        self.preferring.get((plain.id, preference.clone()), &mut self.made, |number, _| Shape {
            id: ShapeId(number),
            demand: plain.demand.clone(),
            has_command: plain.has_command,
            program: plain.program.clone(),
            preemptible: plain.preemptible,
            opportunistic: plain.opportunistic,
            require: plain.require.clone(),
            affinity_terms,
            with_soft_rules: plain.with_soft_rules.clone(),
            replica_set: plain.replica_set.clone(),
            compact: plain.compact.clone(),
            fallbacks: plain.fallbacks.clone(),
            asked: None,
            external_limit: plain.external_limit,
            preferring: Some(Box::new(Preferring {
                plain: Arc::clone(&plain),
                tiers,
                named_nodes: named_nodes.to_vec(),
            })),
        })
    }

    fn plain(
        &mut self,
        group: &TaskGroup,
        GroupContext { app, leaf, .. }: GroupContext,
        require: Option<Selector>,
        affinity_terms: Option<Arc<Numbered<Affinity>>>,
        with_soft_rules: Box<[Arc<Shape>]>,
    ) -> Arc<Shape> {
        let require = require.map(|one| self.selectors.get(one, &mut self.made, numbered));
        let program =
            group.launch.as_ref().map(|launch| Arc::new(Program::new(&app.owner.user, launch)));
        let (preemptible, opportunistic) = (group.preemptible, may_be_lent(group, app));
        let replica_set = group.constraints.as_ref().and_then(|own| own.replica_set.clone());
        let replica_set = replica_set.filter(|_| !app.gang).map(|name| {
            self.replica_sets.get(ReplicaSet { leaf: leaf.clone(), name }, &mut self.made, numbered)
        });
        let compact = group.constraints.as_ref().map(|own| &own.compact[..]);
        let selection = group.constraints.as_ref().and_then(|own| own.devices.as_ref());
        let demand = Demand::new(group.resources, self.device_kinds).selecting(selection);
        let fallbacks = group.constraints.as_ref().map(|own| &own.fallbacks[..]);
        let demand_of = |Fallback { resources, devices }: &Fallback| {
            Demand::new(*resources, self.device_kinds).selecting(Some(devices))
        };
        let key = Key {
            fallbacks: fallbacks
                .filter(|all| !all.is_empty() && !app.exclusive)
                .map(|all| all.iter().take(FALLBACKS_MAX).map(demand_of).collect()),
            demand: if app.exclusive { demand.exclusive() } else { demand },
            program,
            preemptible,
            opportunistic,
            require: require.as_ref().map(|require| require.number),
            affinity_terms: affinity_terms.as_ref().map(|terms| terms.number),
            replica_set: replica_set.as_ref().map(|set| set.number),
            compact: compact.filter(|levels| !levels.is_empty()).map(Arc::from),
            strictest: with_soft_rules.first().map(|shape| shape.id),
            external_limit: group.constraints.as_ref().and_then(|own| own.external_limit),
        };
        self.shapes.get(key, &mut self.made, |number, key| Shape {
            id: ShapeId(number),
            demand: key.demand.clone(),
            has_command: key.program.is_some(),
            program: key.program.clone(),
            preemptible,
            opportunistic,
            require,
            affinity_terms,
            preferring: None,
            with_soft_rules,
            replica_set,
            compact: key.compact.clone(),
            fallbacks: key.fallbacks.clone(),
            asked: None,
            external_limit: key.external_limit,
        })
    }

    /// The affinity terms with all the soft rules made hard, and then with ever fewer.
    fn soft_affinity_terms(
        &mut self,
        group: &TaskGroup,
        constraints: &Constraints,
        context: GroupContext,
    ) -> Vec<Arc<Numbered<Affinity>>> {
        let all = constraints.soft_rules.len();
        let counts = (1..=all).rev().filter(|&count| count == all || count < SOFT_RULE_STEPS_MAX);
        let with = |count| {
            let rules = [&constraints.rules[..], &constraints.soft_rules[..count]].concat();
            self.affinity_terms(group, &constraints.labels, &rules, context)
        };
        counts.filter_map(with).collect()
    }

    fn affinity_terms(
        &mut self,
        group: &TaskGroup,
        labels: &Labels,
        rules: &[Rule],
        GroupContext { app, leaf, position }: GroupContext,
    ) -> Option<Arc<Numbered<Affinity>>> {
        if labels.is_empty() && rules.is_empty() {
            return None;
        }
        let counts_itself = |rule: &Rule| matches!(rule, Rule::AtMost { .. } | Rule::Within(_));
        let is_like = |other: &TaskGroup| {
            (&other.resources, &other.constraints) == (&group.resources, &group.constraints)
        };
        let group = rules.iter().any(counts_itself).then(|| {
            (Arc::clone(&app.name), position.or_else(|| app.groups.iter().position(is_like)))
        });
        let affinity_terms =
            Affinity { labels: labels.clone(), rules: rules.to_vec(), leaf: leaf.clone(), group };
        Some(self.affinities.get(affinity_terms, &mut self.made, numbered))
    }
}

/// Whether neither has a command, and tasks of this group would be given the shape of the app's
/// `earlier` ones if they were added.
pub(super) fn has_shape_of(group: &TaskGroup, earlier: &AcceptedGroup, app: &AppRequest) -> bool {
    let shape = &earlier.shape;
    let has_rules = |own: &Constraints| !own.rules.is_empty() || !own.soft_rules.is_empty();
    // A rule can make a submitted group's position part of its shape.
    (app.groups.is_empty() || !group.constraints.as_deref().is_some_and(has_rules))
        && shape.opportunistic == group.opportunistic
        && (!shape.has_command && group.launch.is_none())
        && shape.preemptible == group.preemptible
        && *shape.demand.resources() == group.resources.with(ResourceId::SLOTS, 1)
        && earlier.constraints == group.constraints
}

/// Only what is measured can be lent. And no guaranteed task may come to depend on an opportunistic
/// one, as a gang's members do, or tasks that must be near their own kind.
fn may_be_lent(group: &TaskGroup, app: &AppRequest) -> bool {
    let follows_itself = |own: &Constraints| {
        own.rules
            .iter()
            .any(|rule| matches!(rule, Rule::Near { among, .. } if among.matches(&own.labels)))
    };
    group.opportunistic
        && !app.gang
        && !app.exclusive
        && Usage::of(&group.resources).resources() == group.resources.with(ResourceId::SLOTS, 0)
        && !group.constraints.as_deref().is_some_and(follows_itself)
        && group.constraints.as_deref().is_none_or(|own| own.fallbacks.is_empty())
}

fn numbered<T: Clone>(number: u64, value: &T) -> Numbered<T> {
    Numbered { number, value: value.clone() }
}

#[derive(Debug)]
struct Table<K, V> {
    known: HashMap<K, Arc<V>>,
    sweep_size: usize,
}

impl<K: Clone, V> Clone for Table<K, V> {
    fn clone(&self) -> Self {
        Self { known: self.known.clone(), sweep_size: self.sweep_size }
    }
}

impl<K, V> Default for Table<K, V> {
    fn default() -> Self {
        Self { known: HashMap::default(), sweep_size: SWEEP_SIZE_MIN }
    }
}

impl<K: Hash + Eq, V> Table<K, V> {
    fn get(&mut self, key: K, made: &mut u64, make: impl FnOnce(u64, &K) -> V) -> Arc<V> {
        if self.known.len() >= self.sweep_size {
            self.known.retain(|_, value| Arc::strong_count(value) > 1);
            self.sweep_size = SWEEP_SIZE_MIN.max(2 * self.known.len());
        }
        Arc::clone(self.known.entry(key).or_insert_with_key(|key| {
            *made += 1;
            Arc::new(make(*made, key))
        }))
    }
}
