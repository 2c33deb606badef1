//! Plays the time limits forward, to find when a request could start.

use std::collections::{BTreeMap, BTreeSet, btree_set};
use std::iter::Peekable;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::model::{
    AppId, Demand, Devices, Node, NodeId, ResourceId, Resources, Shape, TenantId, Time,
};
use crate::partition::books::{Books, MeterId, PayerId};
use crate::partition::line::{Ask, Terms};
use crate::partition::nodes::{Base, Fleet, Seat, Sketch, Standing};

/// After this many failures to seat a request, it is tried half as often each time.
const EXACT_TRIES: u32 = 16;

pub(in crate::partition) struct Forecast<'a> {
    books: &'a Books,
    fleet: &'a Fleet,
    pub sketch: Sketch<'a>,
    pub at: Time,
    ends: Peekable<btree_set::Iter<'a, (Time, TenantId)>>,
    /// The ends of what the forecast itself has started.
    planned: BTreeMap<Time, Vec<(AppId, Seat)>>,
    /// By meter, how much less is in use than now, and by how many fewer apps.
    relief: FxHashMap<MeterId, (Resources, i64)>,
    /// By app, how many of its tasks are charged for, where that has changed.
    charged: FxHashMap<AppId, i64>,
}

/// How many tasks of each kind of a request there would be room for, and on which nodes.
struct Tally<'a> {
    fleet: &'a Fleet,
    ask: &'a Ask,
    fitting: Vec<u64>,
    nodes: BTreeSet<NodeId>,
}

impl Tally<'_> {
    fn count(&mut self, sketch: &Sketch, node: &Node, sign: i64) {
        let Some(room) = sketch.room(node.id) else { return };
        for ((shape, _), fitting) in self.ask.kinds.iter().zip(&mut self.fitting) {
            let copies = i64::from(self.fleet.copies(shape, node, &room));
            *fitting = fitting.wrapping_add_signed(sign * copies);
            self.nodes.extend((copies > 0).then_some(node.id));
        }
    }

    fn suffices(&self) -> bool {
        self.ask
            .kinds
            .iter()
            .zip(&self.fitting)
            .all(|(&(_, needed), &fitting)| fitting >= needed.into())
    }
}

impl<'a> Forecast<'a> {
    /// Tasks that have been told to stop count as gone.
    pub fn new(books: &'a Books, fleet: &'a Fleet, now: Time) -> Self {
        let sketch = Sketch::new(fleet, Base::AfterStops(&books.roster));
        let (planned, relief, charged) = Default::default();
        Self {
            books,
            fleet,
            sketch,
            at: now,
            ends: books.roster.ends().peekable(),
            planned,
            relief,
            charged,
        }
    }

    pub fn headroom(&self, id: MeterId, resource: ResourceId) -> i64 {
        let meter = &self.books.meters[id];
        let relief = self.relief.get(&id).map_or(0, |(amounts, _)| amounts[resource]);
        (meter.headroom(resource) + meter.leaving[resource]).saturating_add(relief)
    }

    /// Goes on until the request's quotas allow it. Returns false if no time limit gets it there.
    pub fn wait_for_quota(&mut self, app: AppId, terms: Terms, total: &Demand) -> bool {
        while !self.quotas_allow(app, terms, total) {
            if !self.advance(None) {
                return false;
            }
        }
        true
    }

    /// Goes on until the request could start, and returns its seats. It takes the room that is free
    /// now last, which leaves most of that to others.
    pub fn wait_for_room(&mut self, app: AppId, terms: Terms, ask: &Ask) -> Option<Vec<Seat>> {
        if !self.wait_for_quota(app, terms, &ask.total) {
            return None;
        }
        let mut tally = Tally {
            fleet: self.fleet,
            ask,
            fitting: vec![0; ask.kinds.len()],
            nodes: BTreeSet::new(),
        };
        self.fleet.nodes().for_each(|node| tally.count(&self.sketch, node, 1));
        // Unlike tasks and rules can leave a request unseated although there is room.
        let (mut instants, mut next_try) = (0, 0);
        loop {
            let is_last = self.next_end().is_none();
            if tally.suffices() && (instants >= next_try || is_last) {
                let mut nodes: Vec<_> =
                    tally.nodes.iter().filter_map(|&id| self.fleet.node(id)).collect();
                nodes.sort_by_cached_key(|node| {
                    self.fleet
                        .room(node.id)
                        .map(|room| self.fleet.copies(&ask.kinds[0].0, node, &room))
                });
                if let Some(seats) = self.sketch.seat(ask, nodes.into_iter()) {
                    return Some(seats);
                }
                next_try = if instants < EXACT_TRIES { 0 } else { 2 * instants };
            }
            instants += u32::from(tally.suffices());
            if !self.advance(Some(&mut tally)) {
                return None;
            }
        }
    }

    /// Starts a request at the present point, to run until its time limit.
    pub fn start(&mut self, app: AppId, terms: Terms, seats: Vec<Seat>) {
        for seat in seats {
            self.sketch.book(&seat);
            self.recharge(app, &seat.shape.demand, 1);
            if let Some(limit) = terms.time_limit {
                self.planned.entry(self.at + limit).or_default().push((app, seat));
            }
        }
    }

    /// Counts `total` against one meter for good.
    pub fn keep_quota(&mut self, meter: MeterId, total: &Demand) {
        let (relief, _) = self.relief.entry(meter).or_default();
        total.amounts().for_each(|(r, amount)| relief[r] = relief[r].saturating_sub(amount));
    }

    fn quotas_allow(&self, app: AppId, terms: Terms, total: &Demand) -> bool {
        let holds_room = self.charged.get(&app).map_or(!terms.adds_an_app, |&tasks| tasks > 0);
        self.books.meters.of(terms.payer).all(|(id, meter)| {
            let apps = i64::from(meter.apps) - self.relief.get(&id).map_or(0, |&(_, apps)| apps);
            (holds_room || meter.max_apps.is_none_or(|max| apps < max.into()))
                && total.amounts().all(|(r, amount)| amount <= self.headroom(id, r))
        })
    }

    fn next_end(&mut self) -> Option<Time> {
        self.ends
            .peek()
            .map(|&&(end, _)| end)
            .into_iter()
            .chain(self.planned.keys().next().copied())
            .min()
    }

    /// Ends all the tasks of the next instant, if there is one.
    fn advance(&mut self, mut tally: Option<&mut Tally>) -> bool {
        let Some(at) = self.next_end() else { return false };
        self.at = self.at.max(at);
        while let Some(&(_, tenant)) = self.ends.next_if(|&&(end, _)| end == at) {
            let task = &self.books.roster[tenant].allocation;
            if !task.is_opportunistic() {
                self.end(
                    task.app.id,
                    (&task.node, &task.shape, &task.devices),
                    tally.as_deref_mut(),
                );
            }
        }
        for (app, seat) in self.planned.remove(&at).unwrap_or_default() {
            self.end(app, (&seat.node, &seat.shape, &seat.devices), tally.as_deref_mut());
        }
        true
    }

    fn end(
        &mut self,
        app: AppId,
        (node, shape, devices): (&Node, &Arc<Shape>, &Devices),
        mut tally: Option<&mut Tally>,
    ) {
        tally.iter_mut().for_each(|tally| tally.count(&self.sketch, node, -1));
        self.sketch.add((node, shape, devices), Standing::Placed, -1);
        tally.iter_mut().for_each(|tally| tally.count(&self.sketch, node, 1));
        self.recharge(app, &shape.demand, -1);
    }

    /// Charges for one more of an app's tasks, or one fewer.
    fn recharge(&mut self, app: AppId, demand: &Demand, sign: i64) {
        let dossier = &self.books.dossiers[&app];
        let payer: PayerId = dossier.payer;
        let staying = i64::from(dossier.charged) - dossier.leaving[ResourceId::SLOTS];
        let charged = self.charged.entry(app).or_insert(staying);
        let held_room = *charged > 0;
        *charged += sign;
        let fewer_apps = i64::from(held_room) - i64::from(*charged > 0);
        for (meter, _) in self.books.meters.of(payer) {
            let (relief, apps) = self.relief.entry(meter).or_default();
            demand
                .amounts()
                .for_each(|(r, amount)| relief[r] = relief[r].saturating_sub(sign * amount));
            *apps += fewer_apps;
        }
    }
}
