//! Turns the scheduler's events into orders for the local agent.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use allotter_actors::model::{Allocation, App, AppId, Decision, DecisionKind, Event, Seq};
use rustc_hash::{FxHashMap, FxHashSet};
use tokio::sync::mpsc;

use crate::agent::{Assignment, Order, Roster};
use crate::view::View;

/// Lives on the commit thread. Its channel needs no bound of its own: an order is about a task
/// that holds one of the node's slots, or about files that one left.
#[derive(Debug)]
pub struct Dispatcher {
    orders: mpsc::UnboundedSender<Order>,
    have_files: HashSet<AppId>,
    /// Of the gangs that have a command and have not ended.
    rosters: FxHashMap<AppId, Arc<Roster>>,
}

impl Dispatcher {
    pub fn new(orders: mpsc::UnboundedSender<Order>) -> Self {
        Self { orders, have_files: HashSet::new(), rosters: FxHashMap::default() }
    }

    /// Puts the batch in the view, and only then gives its orders. The rosters take in the whole
    /// batch first, so that members that are placed together know of each other.
    pub fn commit(&mut self, batch: Vec<Event>, view: &View) {
        let changed: FxHashSet<_> = batch.iter().filter_map(|event| self.enrol(event)).collect();
        let selected: Vec<_> = batch.iter().filter(|event| self.matters(event)).cloned().collect();
        view.apply(batch);
        for app in changed {
            if let Some(roster) = self.rosters.get(&app) {
                self.have_files.insert(app);
                self.send(Order::Publish(app, roster.clone()));
            }
        }
        for event in selected {
            if let Some(order) = self.order(event, view) {
                self.send(order);
            }
        }
    }

    fn send(&self, order: Order) {
        // The agent stops listening when the server shuts down.
        let _ = self.orders.send(order);
    }

    /// Returns the gang whose members the event changes.
    fn enrol(&mut self, event: &Event) -> Option<AppId> {
        match event {
            Event::AppAccepted(app) => self.rosters.extend(empty_roster(app).map(|r| (app.id, r))),
            Event::AppEnded { app, .. } => drop(self.rosters.remove(&app.id)),
            Event::Decision(Decision { kind, .. }) => {
                let (allocation, runs) = match kind {
                    DecisionKind::Placed(allocation) => (allocation, true),
                    DecisionKind::Stopping { allocation, .. }
                    | DecisionKind::Released { allocation, .. } => (allocation, false),
                    DecisionKind::Rejected { .. } => return None,
                };
                let nodes = &mut Arc::make_mut(self.rosters.get_mut(&allocation.app.id)?).nodes;
                if runs {
                    nodes.insert(allocation.task, allocation.node.name.clone());
                } else {
                    nodes.remove(&allocation.task)?;
                }
                return Some(allocation.app.id);
            }
            _ => {}
        }
        None
    }

    /// Few events need an order.
    fn matters(&self, event: &Event) -> bool {
        match event {
            Event::Decision(Decision {
                kind: DecisionKind::Placed(allocation) | DecisionKind::Stopping { allocation, .. },
                ..
            }) => allocation.shape.has_command,
            Event::AppForgotten(app) => self.have_files.contains(&app.id),
            _ => false,
        }
    }

    fn order(&mut self, event: Event, view: &View) -> Option<Order> {
        match event {
            Event::Decision(Decision { seq, kind: DecisionKind::Placed(allocation), .. }) => {
                self.have_files.insert(allocation.app.id);
                self.assignment(seq, &allocation, view).map(Order::Start)
            }
            Event::Decision(Decision {
                kind: DecisionKind::Stopping { placement, .. }, ..
            }) => Some(Order::Stop(placement)),
            Event::AppForgotten(app) => self.have_files.take(&app.id).map(Order::Forget),
            _ => None,
        }
    }

    fn assignment(&self, placement: Seq, placed: &Allocation, view: &View) -> Option<Assignment> {
        let Allocation { app, task, .. } = placed;
        Some(Assignment {
            placement,
            app_id: app.id,
            app: app.name().clone(),
            task: *task,
            launch: view.read().apps.get(app.id)?.group(*task)?.launch.clone()?,
            gang: self.rosters.get(&app.id).cloned(),
        })
    }
}

fn empty_roster(app: &App) -> Option<Arc<Roster>> {
    let groups = || app.request.groups.iter();
    (app.request.gang && groups().any(|group| group.launch.is_some())).then(|| {
        Arc::new(Roster {
            size: groups().map(|group| group.count).sum(),
            min: groups().map(|group| group.min).sum(),
            nodes: BTreeMap::new(),
        })
    })
}
