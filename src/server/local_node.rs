//! Joins an agent in this process to the scheduler: decisions become its orders, and its ends
//! become reports.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use allotter_actors::Scheduler;
use allotter_actors::model::{Command, Config, NodeRequest, PartitionConfig, TaskEnd};
use miette::{Result, miette};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use super::dispatcher::Dispatcher;
use crate::agent::{Agent, LogStore, Machine, Order};
use crate::spec::{Catalog, wording};

/// How long shutting down waits for processes that outlast SIGKILL.
const KILL_WAIT: Duration = Duration::from_secs(10);

const ENDS_PER_REPORT_MAX: usize = 1024;

/// This machine as a node, before it has joined.
#[derive(Debug)]
pub struct LocalNode {
    request: NodeRequest,
    stop_grace: Duration,
    orders: mpsc::UnboundedSender<Order>,
    inbox: mpsc::UnboundedReceiver<Order>,
}

impl LocalNode {
    /// It joins the default partition or, where there is none of that name, the first.
    pub fn detect(config: &Config, stop_grace: Duration) -> Result<Self> {
        let Machine { name, capacity } = Machine::detect()?;
        let names = || config.partitions.iter().map(|partition| &partition.name);
        let default = names().find(|name| ***name == *PartitionConfig::DEFAULT_NAME);
        let partition =
            default.or(names().next()).expect("a configuration has a partition").clone();
        let labels = BTreeMap::new();
        let request =
            NodeRequest { name: name.into(), partition, capacity, labels, runs_commands: true };
        let (orders, inbox) = mpsc::unbounded_channel();
        Ok(Self { request, stop_grace, orders, inbox })
    }

    pub fn dispatcher(&self) -> Dispatcher {
        Dispatcher::new(self.orders.clone())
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
        tokio::spawn(Agent::new(name.clone(), logs, self.stop_grace, ends).run(self.inbox));
        let reporter = tokio::spawn(report(outbox, scheduler.clone()));
        Ok(Joined { name, scheduler, stop_grace: self.stop_grace, orders: self.orders, reporter })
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
    stop_grace: Duration,
    orders: mpsc::UnboundedSender<Order>,
    /// Ends when the agent has, and its last end is reported.
    reporter: JoinHandle<()>,
}

impl Joined {
    pub async fn shut_down(self) {
        // Otherwise the room that stopping frees would go to tasks that never start.
        let _ = self.scheduler.execute(Command::DrainNode { node: self.name, drained: true }).await;
        let _ = self.orders.send(Order::ShutDown);
        if tokio::time::timeout(self.stop_grace + KILL_WAIT, self.reporter).await.is_err() {
            tracing::warn!("leaving processes behind that SIGKILL did not stop");
        }
    }
}
