//! The Partition's state, and how messages from the other actors change it.

use std::sync::Arc;
use std::time::Duration;

use super::books::{Books, Dossier};
use super::holds::Holds;
use super::lending::Lending;
use super::line::{Ask, Clock, Entrant, GangOffer, Line, Request, Run, Terms};
use super::news::News;
use super::nodes::{Fleet, Standing};
use super::outsiders::Stray;
use super::preemption::Preemptions;
use super::round::{Alarm, Foundings};
use crate::model::{
    Allocation, App, AppId, AppOrder, Cause, Contention, Delay, LaunchScope, Node, NodeId,
    NodePolicy, PartitionConfig, Pause, QueueConfig, QueueId, Resources, TaskId, Tenancy, Time,
    Usage,
};
use crate::node::Indexes;

/// A change in what a Queue has waiting. `predicted` is how long it expects the app to run.
#[derive(Clone, Debug)]
pub(crate) enum Offer {
    Tasks { app: Arc<App>, predicted: Duration, since: Option<Time>, run: Run },
    Gang { app: Arc<App>, predicted: Duration, since: Option<Time>, gang: GangOffer },
    Floor { app: AppId, task: TaskId, floor: Usage },
    Stray { app: Arc<App>, predicted: Duration, stray: Box<Stray> },
    Dropped(Arc<App>, TaskId),
    Withdrawn(AppId),
}

/// From the engine: a change to the tree or the rules.
#[derive(Clone, Debug)]
pub(crate) enum Reshape {
    Queue {
        id: QueueId,
        parent: Option<QueueId>,
        config: Arc<QueueConfig>,
    },
    /// It has no apps and no children.
    Remove(QueueId),
    Shield {
        task: (AppId, TaskId),
        shielded: bool,
    },
    Suspend {
        node: NodeId,
        suspended: bool,
    },
    ExtendTimeLimits {
        node: NodeId,
        pauses: Vec<Pause>,
    },
    SetAside {
        node: NodeId,
        scope: LaunchScope,
        set_aside: bool,
    },
    /// Ends a reload, after the changes to its queues.
    Rules {
        contention: Contention,
        node_policy: NodePolicy,
        delay: Option<Delay>,
    },
}

/// Since when tasks have waited, and for how long they have held out.
type Waited = (Time, Option<Clock>);

#[derive(Clone)]
pub(crate) struct Partition {
    pub(super) contention: Contention,
    pub(super) delay: Option<Delay>,
    pub(super) books: Books,
    pub(super) line: Line,
    pub(super) fleet: Fleet,
    pub(super) news: News,
    /// Those of the round that is running, or else of the last one.
    pub(super) holds: Holds,
    pub(super) preemptions: Preemptions,
    pub(super) lending: Lending,
    /// Those that the next round takes in, each with its app and its predicted length.
    pub(super) strays: Vec<(Arc<App>, Duration, Stray)>,
    pub(super) foundings: Foundings,
    pub(super) alarm: Alarm,
    pub(super) ranked_at: Time,
}

impl Partition {
    pub fn new(config: &PartitionConfig, indexes: &Indexes) -> Self {
        Self {
            contention: config.contention,
            delay: config.delay.clone(),
            books: Books::default(),
            line: Line::default(),
            fleet: Fleet::new(Arc::clone(&indexes.guaranteed), config.node_policy),
            lending: Lending::new(&indexes.idle),
            news: News::default(),
            holds: Holds::default(),
            preemptions: Preemptions::default(),
            strays: Vec::new(),
            foundings: Foundings::default(),
            alarm: Alarm::default(),
            ranked_at: Time::ZERO,
        }
    }

    /// A copy that works on duplicates of its indexes.
    pub fn duplicate(&self, indexes: &Indexes) -> Self {
        let mut copy = self.clone();
        copy.fleet.move_to(&indexes.guaranteed);
        copy.lending.idle.move_to(&indexes.idle);
        copy
    }

    pub fn capacity(&self) -> Resources {
        self.fleet.capacity()
    }

    /// The tasks that have been told to stop.
    pub fn leaving(&self) -> Vec<Arc<Allocation>> {
        let leaving = self.books.roster.iter().filter(|(_, tenant)| tenant.stopping);
        leaving.map(|(_, tenant)| Arc::clone(&tenant.allocation)).collect()
    }

    pub fn offer(&mut self, offer: Offer, now: Time) {
        // A new request may be ahead of a holder, and the one that is withdrawn may be a holder.
        self.stir();
        match offer {
            Offer::Tasks { app, predicted, since, run } => {
                self.preemptions.note_arrival(app.id);
                self.books.open(&app, predicted);
                self.queue_tasks(&app, run, (since.unwrap_or(now), None), now);
            }
            Offer::Gang { app, predicted, since, gang } => {
                self.preemptions.note_arrival(app.id);
                self.books.open(&app, predicted);
                self.queue_gang(&app, Arc::new(Ask::gang(gang)), (since.unwrap_or(now), None), now);
            }
            Offer::Floor { app, task, floor } => self.books.set_floor(app, task, floor),
            Offer::Stray { app, predicted, stray } => self.strays.push((app, predicted, *stray)),
            Offer::Dropped(app, task) => self.drop_waiting(&app, task, now),
            Offer::Withdrawn(app) => {
                self.strays.retain(|(own, ..)| own.id != app);
                self.withdraw(app);
            }
        }
    }

    /// The quota is credited last, when the room is already free, so it never undercounts.
    pub fn freed(&mut self, tenancy: &Tenancy, cause: Cause, now: Time) {
        if cause != Cause::Evicted {
            self.preemptions.forgive();
        }
        self.books.shielded.remove(&(tenancy.app.id, tenancy.task));
        let dossier = self.books.move_out(tenancy.tenant, cause);
        if dossier.charged == 0 || dossier.order == AppOrder::Fair {
            self.review(tenancy.app.id, now);
        }
        self.fleet.neighbours.note_home(&tenancy.shape, tenancy.app.id, tenancy.node.id);
        self.fleet.depart(&tenancy.shape, tenancy.node.id, Standing::of(tenancy));
        if tenancy.is_opportunistic() {
            self.note_loan_ended(tenancy);
        } else {
            self.note_room(tenancy.node.id);
        }
    }

    /// Its app has told a task to stop. The news may come after the task has gone.
    pub fn stopping(&mut self, tenancy: &Tenancy) {
        if self.books.roster.holds(tenancy.tenant, &tenancy.allocation)
            && self.books.give_notice(tenancy.tenant)
        {
            self.stir();
        }
    }

    pub fn node_changed(&mut self, node: Arc<Node>, capacity: Option<Box<Resources>>) {
        self.note_room(node.id);
        if capacity.is_none() {
            self.books.roster.suspend(node.id, false);
        }
        self.fleet.update(node, capacity);
        self.foundings.forget_nodes();
        self.news.upheaval = true;
    }

    pub fn reshape(&mut self, change: Reshape, now: Time) {
        let Books { tree, meters, capacity, .. } = &mut self.books;
        match change {
            Reshape::Queue { id, parent, config } => {
                tree.configure((id, parent), config, meters, &capacity.total)
            }
            Reshape::Remove(id) => {
                tree.remove(id, meters);
                if self.holds.all().iter().any(|hold| hold.terms.leaf == id) {
                    self.holds.clear();
                    self.stir();
                }
            }
            Reshape::Suspend { node, suspended } => self.books.roster.suspend(node, suspended),
            Reshape::ExtendTimeLimits { node, pauses } => {
                self.books.roster.extend_time_limits(node, &pauses);
                // A hold may have counted on their ends.
                self.stir();
            }
            Reshape::SetAside { node, scope, set_aside } => {
                if self.fleet.set_aside(node, scope, set_aside) {
                    self.note_room(node);
                    self.foundings.forget_nodes();
                    self.news.upheaval = true;
                }
            }
            Reshape::Shield { task, shielded } => self.shield(task, shielded),
            Reshape::Rules { contention, node_policy, delay } => {
                (self.contention, self.delay) = (contention, delay);
                self.fleet.set_policy(node_policy);
                self.books.reopen();
                self.lending.idle.forget_searches();
                self.holds.clear();
                self.line.start_afresh();
                self.review_all(now, |_| true);
                self.news.upheaval = true;
            }
        }
    }

    pub(super) fn withdraw(&mut self, app: AppId) {
        self.line.withdraw(&mut self.books.tree, app);
        self.drop_reservations_of(app);
        self.books.close_if_idle(app);
    }

    pub(super) fn queue_tasks(
        &mut self,
        app: &Arc<App>,
        (shape, tasks): Run,
        waited: Waited,
        now: Time,
    ) {
        shape.company.iter().for_each(|company| self.fleet.neighbours.enrol(company));
        let entrant = self.entrant(app, waited, now);
        self.line.add_tasks(&mut self.books.tree, entrant, &shape, tasks);
    }

    fn queue_gang(&mut self, app: &Arc<App>, ask: Arc<Ask>, waited: Waited, now: Time) {
        let companies = ask.kinds.iter().filter_map(|(shape, _)| shape.company.as_ref());
        companies.for_each(|company| self.fleet.neighbours.enrol(company));
        let entrant = self.entrant(app, waited, now);
        self.line.add_gang(&mut self.books.tree, entrant, ask);
    }

    /// Puts a request back as if it had never left.
    pub(super) fn requeue(&mut self, request: Request, now: Time) {
        let (waited, task) = ((request.since, request.clock()), request.task.0);
        if request.ask.gang.is_some() {
            self.queue_gang(&request.app, request.ask, waited, now);
        } else {
            self.queue_tasks(
                &request.app,
                (Arc::clone(request.shape()), task..task + 1),
                waited,
                now,
            );
        }
    }

    /// Brings an app's place in line up to date with what it is charged.
    pub(super) fn review(&mut self, app: AppId, now: Time) {
        if self.line.has(app) {
            let dossier = &self.books.dossiers[&app];
            self.line.amend(app, self.terms(dossier), dossier.rank(&self.books.capacity, now));
        } else {
            self.books.close_if_idle(app);
        }
    }

    pub(super) fn review_all(&mut self, now: Time, which: impl Fn(&Dossier) -> bool) {
        let waiting = self.line.waiters().map(|(_, rank)| rank.app);
        let apps: Vec<_> = waiting.filter(|app| which(&self.books.dossiers[app])).collect();
        apps.into_iter().for_each(|app| self.review(app, now));
    }

    fn entrant<'a>(&self, app: &'a Arc<App>, (since, clock): Waited, now: Time) -> Entrant<'a> {
        let dossier = &self.books.dossiers[&app.id];
        Entrant {
            app,
            terms: self.terms(dossier),
            rank: dossier.rank(&self.books.capacity, now),
            since,
            clock,
        }
    }

    pub(super) fn terms(&self, dossier: &Dossier) -> Terms {
        Terms {
            leaf: dossier.app.queue_id,
            payer: dossier.payer,
            time_limit: dossier.app.request.time_limit,
            never_preempts: dossier.app.request.never_preempts,
            adds_an_app: dossier.charged == 0 && self.books.meters.counts_apps(dossier.payer),
        }
    }
}
