//! The tests that a lane fails, with their numbers.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::model::{Blocker, Misfit, Node, NodeCensus, Obstacle, Shape, ShapeId, Time};
use crate::partition::line::{Berth, Lane, Member};
use crate::partition::nodes::{Base, Breach, Sketch, Unfit};
use crate::partition::state::Partition;

/// The numbers of the holds that bound a lane in its last turn.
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
        (lane, member): (&Lane, &Member),
        censuses: &mut Censuses,
        now: Time,
    ) -> Option<Blocker> {
        let quota = self.quota_blockers(lane, now).next();
        quota
            .or_else(|| self.counted_room_blocker(lane, censuses, now))
            .or_else(|| self.delay_blocker(lane, member, now))
    }

    fn counted_room_blocker(
        &self,
        lane: &Lane,
        censuses: &mut Censuses,
        now: Time,
    ) -> Option<Blocker> {
        let key =
            lane.ask.gang.is_none().then(|| (lane.ask.kinds[0].0.id, self.binding(lane, now)));
        if let Some(known) = key.as_ref().and_then(|key| censuses.known.get(key)) {
            return known.clone();
        }
        if censuses.reads_left == 0 {
            return lane
                .berth()
                .filter(|&berth| berth != Berth::HoldsOut)
                .map(|_| Blocker::NoRoom(None));
        }
        censuses.reads_left =
            censuses.reads_left.saturating_sub(self.fleet.size() * lane.ask.kinds.len());
        let blocker = self.room_blocker(lane, now).map(|(blocker, _)| blocker);
        censuses.known.extend(key.map(|key| (key, blocker.clone())));
        blocker
    }

    pub(super) fn quota_blockers(&self, lane: &Lane, now: Time) -> impl Iterator<Item = Blocker> {
        let (terms, total) = (lane.terms, &lane.ask.total);
        let meters = move || self.books.meters.of(terms.payer).map(|(_, meter)| meter);
        // Any other request would evict the opportunistic tasks.
        let with_loans = lane.ask.is_opportunistic() || lane.berth() == Some(Berth::Lent);
        let first = &self.books.dossiers[&lane.first().app.id];
        let new_apps = u32::from(first.runs_nothing());
        let full = meters().filter(move |meter| {
            terms.adds_an_app && !meter.admits_an_app()
                || with_loans && !meter.admits_apps_beside_loans(new_apps)
        });
        let apps = full.filter_map(move |meter| {
            Some(Blocker::MaxApps {
                limit: meter.name.clone(),
                running: meter.apps + if with_loans { meter.borrowers } else { 0 },
                max: meter.max_apps?,
            })
        });
        let amounts = meters().flat_map(move |meter| {
            let used = move |r| meter.used[r] + if with_loans { meter.loans.used[r] } else { 0 };
            let excesses =
                total.amounts().filter(move |&(r, asked)| asked > meter.max[r] - used(r));
            excesses.map(move |(resource, asked)| Blocker::Max {
                limit: meter.name.clone(),
                resource,
                asked,
                used: used(resource),
                max: meter.max[resource],
            })
        });
        let holds = self.holds.on_quota(&self.books, terms, total, now);
        let ahead = holds.filter(move |&(number, meter)| {
            number < lane.holds_ahead && self.books.meters[meter].admits(total)
        });
        let held = ahead.map(|(number, meter)| Blocker::QuotaHeld {
            limit: self.books.meters[meter].name.clone(),
            holder: self.holds.all()[number].holder(),
        });
        apps.chain(amounts).chain(held)
    }

    pub(super) fn binding(&self, lane: &Lane, now: Time) -> Binding {
        let mut binding = self.holds_on(lane, now);
        binding.retain(|number| *number < lane.holds_ahead);
        binding
    }

    /// With the shape that it is about.
    pub(super) fn room_blocker<'a>(
        &self,
        lane: &'a Lane,
        now: Time,
    ) -> Option<(Blocker, &'a Shape)> {
        let binding = self.binding(lane, now);
        let unheld = self.unheld_room(&binding);
        if lane.ask.gang.is_some() && unheld.has_room_for(&lane.ask) {
            return None;
        }
        let count = |(shape, needed): &'a (std::sync::Arc<Shape>, u32)| {
            let (census, mut fitting) = self.census(shape, &binding);
            if lane.ask.gang.is_some() && self.fleet.neighbours.binds(shape) {
                fitting = unheld.most(shape, *needed, lane.ask.kinds.len() > 1);
            }
            (&**shape, *needed, fitting, Box::new(census))
        };
        let part_fitting = |needed: u32, fitting: u32| f64::from(fitting) / f64::from(needed);
        let kinds = lane.ask.kinds.iter().map(count);
        let (shape, needed, fitting, census) =
            kinds.min_by(|a, b| part_fitting(a.1, a.2).total_cmp(&part_fitting(b.1, b.2)))?;
        match lane.ask.gang {
            Some(_) => Some((
                Blocker::NoRoomForGang { tasks: lane.ask.tasks, needed, fitting, census },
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
        let (sketch, fleet) = (Sketch::new(&self.fleet, Base::Now), &self.fleet);
        for (node, mut room) in sketch.survey() {
            census.nodes += 1;
            if let Err(unfit) = sketch.fit(shape, node, &room) {
                *tally(&mut census, shape, node, unfit) += 1;
                continue;
            }
            for (&number, held) in binding.iter().zip(&mut held) {
                let before = fleet.copies(shape, node, &room);
                self.holds.all()[number].spare_room(node.id).inspect(|spare| room.narrow(spare));
                *held += u32::from(fleet.copies(shape, node, &room) < before);
            }
            fitting = fitting.saturating_add(fleet.copies(shape, node, &room));
        }
        let holders = binding.iter().map(|&number| self.holds.all()[number].holder());
        census.held = holders.zip(held).filter(|&(_, nodes)| nodes > 0).collect();
        (census, fitting)
    }
}

/// For a node that fails the shape's selector, or else a rule.
pub(super) fn obstacle(shape: &Shape, node: &Node, breach: Option<Breach>) -> Obstacle {
    let failure = shape.require.as_ref().and_then(|require| require.first_failure(&node.labels));
    let rule = breach.and_then(|Breach(position)| shape.company.as_ref()?.rules.get(position?));
    let own = failure.cloned().map(Obstacle::Require).or_else(|| rule.cloned().map(Obstacle::Rule));
    own.unwrap_or(Obstacle::Avoided)
}

fn tally<'a>(census: &'a mut NodeCensus, shape: &Shape, node: &Node, unfit: Unfit) -> &'a mut u32 {
    let count = |obstacles: &'a mut Vec<(Obstacle, u32)>, breach| {
        let obstacle = obstacle(shape, node, breach);
        let position =
            obstacles.iter().position(|(known, _)| *known == obstacle).unwrap_or_else(|| {
                obstacles.push((obstacle, 0));
                obstacles.len() - 1
            });
        &mut obstacles[position].1
    };
    match unfit {
        Unfit::Unselected => count(&mut census.obstacles, None),
        Unfit::Rule(breach) => count(&mut census.obstacles, Some(breach)),
        Unfit::SetAside => &mut census.set_aside,
        Unfit::Managed => &mut census.managed,
        Unfit::RunsCommands => &mut census.run_commands,
        Unfit::Room(Misfit::Closed) => &mut census.drained,
        Unfit::Room(Misfit::TooSmall(resource)) => &mut census.too_small[resource.index()],
        Unfit::Room(Misfit::Short(resource)) => &mut census.short[resource.index()],
    }
}
