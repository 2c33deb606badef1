//! The tests that a class fails, with their numbers.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::model::{Blocker, Misfit, Node, NodeCensus, Obstacle, Shape, ShapeId, Time};
use crate::partition::nodes::{Base, ClusterOverlay, Unfit, Violation};
use crate::partition::pending::{AppRequests, BlockedOn, RequestClass};
use crate::partition::state::Partition;

/// The numbers of the holds that bound a class in its last turn.
pub(super) type Binding = SmallVec<[usize; 2]>;

/// What one question has found out about the nodes, for single tasks.
pub(in crate::partition) struct Censuses {
    reads_left: usize,
    known: FxHashMap<(ShapeId, Binding), Option<Blocker>>,
}

impl Censuses {
    pub fn with_budget(reads: usize) -> Self {
        Self { reads_left: reads, known: FxHashMap::default() }
    }
}

impl Partition {
    pub(in crate::partition) fn first_blocker(
        &self,
        (class, member): (&RequestClass, &AppRequests),
        censuses: &mut Censuses,
        now: Time,
    ) -> Option<Blocker> {
        let quota = self.quota_blockers(class, now).next();
        quota
            .or_else(|| self.counted_node_blocker(class, censuses, now))
            .or_else(|| self.delay_blocker(class, member, now))
    }

    fn counted_node_blocker(
        &self,
        class: &RequestClass,
        censuses: &mut Censuses,
        now: Time,
    ) -> Option<Blocker> {
        let key =
            class.ask.gang.is_none().then(|| (class.ask.kinds[0].0.id, self.binding(class, now)));
        if let Some(known) = key.as_ref().and_then(|key| censuses.known.get(key)) {
            return known.clone();
        }
        if censuses.reads_left == 0 {
            return class
                .blocked_on()
                .filter(|&blocked_on| blocked_on != BlockedOn::HoldsOut)
                .map(|_| Blocker::NoRoom(None));
        }
        censuses.reads_left =
            censuses.reads_left.saturating_sub(self.node_cache.size() * class.ask.kinds.len());
        let blocker = self.node_blocker(class, now).map(|(blocker, _)| blocker);
        censuses.known.extend(key.map(|key| (key, blocker.clone())));
        blocker
    }

    pub(super) fn quota_blockers(
        &self,
        class: &RequestClass,
        now: Time,
    ) -> impl Iterator<Item = Blocker> {
        let (terms, total) = (class.terms, &class.ask.total);
        let accounts = move || self.accounting.accounts.of(terms.chain).map(|(_, account)| account);
        // Any other request would evict the opportunistic tasks.
        let with_loans =
            class.ask.is_opportunistic() || class.blocked_on() == Some(BlockedOn::Lent);
        let first = &self.accounting.apps[&class.first().app.id];
        let new_apps = u32::from(first.runs_nothing());
        let full = accounts().filter(move |account| {
            terms.adds_an_app && !account.admits_an_app()
                || with_loans && !account.admits_apps_beside_loans(new_apps)
        });
        let apps = full.filter_map(move |account| {
            Some(Blocker::MaxApps {
                limit: account.name.clone(),
                running: account.apps + if with_loans { account.borrowers } else { 0 },
                max: account.max_apps?,
            })
        });
        let amounts = accounts().flat_map(move |account| {
            let used =
                move |r| account.used[r] + if with_loans { account.loans.used[r] } else { 0 };
            let excesses =
                total.amounts().filter(move |&(r, asked)| asked > account.max[r] - used(r));
            excesses.map(move |(resource, asked)| Blocker::Max {
                limit: account.name.clone(),
                resource,
                asked,
                used: used(resource),
                max: account.max[resource],
            })
        });
        let holds = self.holds.on_quota(&self.accounting, terms, total, now);
        let ahead = holds.filter(move |&(number, account)| {
            number < class.holds_ahead && self.accounting.accounts[account].admits(total)
        });
        let held = ahead.map(|(number, account)| Blocker::QuotaHeld {
            limit: self.accounting.accounts[account].name.clone(),
            holder: self.holds.all()[number].holder(),
        });
        apps.chain(amounts).chain(held)
    }

    pub(super) fn binding(&self, class: &RequestClass, now: Time) -> Binding {
        let mut binding = self.holds_on(class, now);
        binding.retain(|number| *number < class.holds_ahead);
        binding
    }

    /// With the shape that it is about.
    pub(super) fn node_blocker<'a>(
        &self,
        class: &'a RequestClass,
        now: Time,
    ) -> Option<(Blocker, &'a Shape)> {
        let binding = self.binding(class, now);
        let unheld = self.unheld_overlay(&binding);
        if class.ask.gang.is_some() && unheld.can_fit(&class.ask) {
            return None;
        }
        let count = |(shape, needed): &'a (std::sync::Arc<Shape>, u32)| {
            let (census, mut fitting) = self.census(shape, &binding);
            if class.ask.gang.is_some() && self.node_cache.affinity_index.binds(shape) {
                fitting = unheld.most(shape, *needed, class.ask.kinds.len() > 1);
            }
            (&**shape, *needed, fitting, Box::new(census))
        };
        let part_fitting = |needed: u32, fitting: u32| f64::from(fitting) / f64::from(needed);
        let kinds = class.ask.kinds.iter().map(count);
        let (shape, needed, fitting, census) =
            kinds.min_by(|a, b| part_fitting(a.1, a.2).total_cmp(&part_fitting(b.1, b.2)))?;
        match class.ask.gang {
            Some(_) => Some((
                Blocker::NoRoomForGang { tasks: class.ask.tasks, needed, fitting, census },
                shape,
            )),
            None => (fitting == 0).then_some((Blocker::NoRoom(Some(census)), shape)),
        }
    }

    /// Why each node that takes no task of the shape refuses it, and how many the others take.
    fn census(&self, shape: &Shape, binding: &[usize]) -> (NodeCensus, u32) {
        let mut census = NodeCensus::default();
        let mut held = vec![0; binding.len()];
        let mut fitting: u32 = 0;
        let (overlay, node_cache) =
            (ClusterOverlay::new(&self.node_cache, Base::Now), &self.node_cache);
        for (node, mut resources) in overlay.survey() {
            census.nodes += 1;
            if let Err(unfit) = overlay.fit(shape, node, &resources) {
                *tally(&mut census, shape, node, unfit) += 1;
                continue;
            }
            for (&number, held) in binding.iter().zip(&mut held) {
                let before = node_cache.copies(shape, node, &resources);
                self.holds.all()[number]
                    .spare_resources(node.id)
                    .inspect(|spare| resources.narrow(spare));
                *held += u32::from(node_cache.copies(shape, node, &resources) < before);
            }
            fitting = fitting.saturating_add(node_cache.copies(shape, node, &resources));
        }
        let holders = binding.iter().map(|&number| self.holds.all()[number].holder());
        census.held = holders.zip(held).filter(|&(_, nodes)| nodes > 0).collect();
        (census, fitting)
    }
}

/// For a node that fails the shape's selector, or else a rule.
pub(super) fn obstacle(shape: &Shape, node: &Node, violation: Option<Violation>) -> Obstacle {
    let failure = shape.require.as_ref().and_then(|require| require.first_failure(&node.labels));
    let rule = violation
        .and_then(|Violation(position)| shape.affinity_terms.as_ref()?.rules.get(position?));
    let own = failure.cloned().map(Obstacle::Require).or_else(|| rule.cloned().map(Obstacle::Rule));
    own.unwrap_or(Obstacle::Avoided)
}

fn tally<'a>(census: &'a mut NodeCensus, shape: &Shape, node: &Node, unfit: Unfit) -> &'a mut u32 {
    let count = |obstacles: &'a mut Vec<(Obstacle, u32)>, violation| {
        let obstacle = obstacle(shape, node, violation);
        let position =
            obstacles.iter().position(|(known, _)| *known == obstacle).unwrap_or_else(|| {
                obstacles.push((obstacle, 0));
                obstacles.len() - 1
            });
        &mut obstacles[position].1
    };
    match unfit {
        Unfit::Unselected => count(&mut census.obstacles, None),
        Unfit::Rule(violation) => count(&mut census.obstacles, Some(violation)),
        Unfit::SetAside => &mut census.set_aside,
        Unfit::Managed => &mut census.managed,
        Unfit::RunsCommands => &mut census.run_commands,
        Unfit::Resources(Misfit::Closed) => &mut census.drained,
        Unfit::Resources(Misfit::TooSmall(resource)) => &mut census.too_small[resource.index()],
        Unfit::Resources(Misfit::Short(resource)) => &mut census.short[resource.index()],
    }
}
