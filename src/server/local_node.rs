//! Joins an agent in this process to the scheduler: decisions become its orders, and its ends
//! become reports.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use allotter_actors::Scheduler;
use allotter_actors::model::{
    Allocation, AppId, Command, Config, Decision, DecisionKind, Event, NodeRequest,
    PartitionConfig, Seq, TaskEnd,
};
use miette::{Result, miette};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use crate::agent::{Agent, Assignment, LogStore, Machine, Order, STOP_GRACE};
use crate::spec::{Catalog, wording};
use crate::view::View;

/// How long shutting down waits for processes that outlast SIGKILL.
const KILL_WAIT: Duration = Duration::from_secs(10);

const ENDS_PER_REPORT_MAX: usize = 1024;

/// Lives on the commit thread. Its channel needs no bound of its own: an order is about a task
/// that holds one of the node's slots, or about logs that one left.
#[derive(Debug)]
pub struct Dispatcher {
    orders: mpsc::UnboundedSender<Order>,
    have_logs: HashSet<AppId>,
}

impl Dispatcher {
    /// The few events of a batch that may need an order.
    pub fn select(&self, batch: &[Event]) -> Vec<Event> {
        let matters = |event: &&Event| match event {
            Event::Decision(Decision {
                kind: DecisionKind::Placed(allocation) | DecisionKind::Stopping { allocation, .. },
                ..
            }) => allocation.shape.has_command,
            Event::AppForgotten(app) => self.have_logs.contains(&app.id),
            _ => false,
        };
        batch.iter().filter(matters).cloned().collect()
    }

    /// `view` has the batch already.
    pub fn dispatch(&mut self, selected: Vec<Event>, view: &View) {
        for event in selected {
            if let Some(order) = self.order(event, view) {
                // The agent stops listening when the server shuts down.
                let _ = self.orders.send(order);
            }
        }
    }

    fn order(&mut self, event: Event, view: &View) -> Option<Order> {
        match event {
            Event::Decision(Decision { seq, kind: DecisionKind::Placed(allocation), .. }) => {
                self.have_logs.insert(allocation.app.id);
                assignment(seq, &allocation, view).map(Order::Start)
            }
            Event::Decision(Decision {
                kind: DecisionKind::Stopping { placement, .. }, ..
            }) => Some(Order::Stop(placement)),
            Event::AppForgotten(app) => self.have_logs.take(&app.id).map(Order::Forget),
            _ => None,
        }
    }
}

fn assignment(placement: Seq, allocation: &Allocation, view: &View) -> Option<Assignment> {
    let Allocation { app, task, .. } = allocation;
    let launch = view.read().apps.get(app.id)?.group(*task)?.launch.clone()?;
    Some(Assignment { placement, app_id: app.id, app: app.name().clone(), task: *task, launch })
}

/// This machine as a node, before it has joined.
#[derive(Debug)]
pub struct LocalNode {
    request: NodeRequest,
    orders: mpsc::UnboundedSender<Order>,
    inbox: mpsc::UnboundedReceiver<Order>,
}

impl LocalNode {
    /// It joins the default partition or, where there is none of that name, the first.
    pub fn detect(config: &Config) -> Result<Self> {
        let Machine { name, capacity } = Machine::detect()?;
        let names = || config.partitions.iter().map(|partition| &partition.name);
        let default = names().find(|name| ***name == *PartitionConfig::DEFAULT_NAME);
        let partition =
            default.or(names().next()).expect("a configuration has a partition").clone();
        let labels = BTreeMap::new();
        let request =
            NodeRequest { name: name.into(), partition, capacity, labels, runs_commands: true };
        let (orders, inbox) = mpsc::unbounded_channel();
        Ok(Self { request, orders, inbox })
    }

    pub fn dispatcher(&self) -> Dispatcher {
        Dispatcher { orders: self.orders.clone(), have_logs: HashSet::new() }
    }

    pub async fn join(
        self,
        scheduler: Scheduler,
        logs: LogStore,
        catalog: &Catalog,
    ) -> Result<Joined> {
        let name = self.request.name.clone();
        let added = scheduler.execute(Command::AddNodes(vec![self.request])).await;
        added.map_err(|refusal| miette!("{}", wording::refusal(&refusal, catalog).message))?;
        tracing::info!("this machine is the node {name:?}");

        let (ends, outbox) = mpsc::unbounded_channel();
        tokio::spawn(Agent::new(name.clone(), logs, ends).run(self.inbox));
        let reporter = tokio::spawn(report(outbox, scheduler.clone()));
        Ok(Joined { name, scheduler, orders: self.orders, reporter })
    }
}

async fn report(mut outbox: mpsc::UnboundedReceiver<TaskEnd>, scheduler: Scheduler) {
    let mut ends = Vec::new();
    while outbox.recv_many(&mut ends, ENDS_PER_REPORT_MAX).await > 0 {
        if let Err(refusal) = scheduler.execute(Command::Report(std::mem::take(&mut ends))).await {
            tracing::error!("the ends of local tasks were refused: {refusal:?}");
        }
    }
}

#[derive(Debug)]
pub struct Joined {
    name: Arc<str>,
    scheduler: Scheduler,
    orders: mpsc::UnboundedSender<Order>,
    /// Ends when the agent has, and its last end is reported.
    reporter: JoinHandle<()>,
}

impl Joined {
    pub async fn shut_down(self) {
        // Otherwise the room that stopping frees would go to tasks that never start.
        let _ = self.scheduler.execute(Command::DrainNode { node: self.name, drained: true }).await;
        let _ = self.orders.send(Order::ShutDown);
        if tokio::time::timeout(STOP_GRACE + KILL_WAIT, self.reporter).await.is_err() {
            tracing::warn!("leaving processes behind that SIGKILL did not stop");
        }
    }
}
