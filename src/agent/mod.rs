//! Runs a node's tasks as real processes. Orders come in and ends go out; it knows nothing else of
//! the server.

mod gang;
mod logs;
mod machine;
mod process;
mod supervisor;
mod tree;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use allotter_actors::model::{AppId, Launch, Outcome, Seq, TaskEnd, TaskId};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;

pub use gang::Roster;
pub use logs::{LogStore, Stream};
pub use machine::Machine;
pub use supervisor::supervise;

#[derive(Debug)]
pub enum Order {
    Start(Assignment),
    /// Stops the run that this decision placed, if it has not ended.
    Stop(Seq),
    /// Replaces a gang's peers file. It comes before the starts of the members that it adds.
    Publish(AppId, Arc<Roster>),
    /// Deletes an app's files.
    Forget(AppId),
    /// Stops every task. Later orders are ignored.
    ShutDown,
}

/// One run of a task.
#[derive(Debug)]
pub struct Assignment {
    pub placement: Seq,
    pub app_id: AppId,
    pub app: Arc<str>,
    pub task: TaskId,
    pub launch: Arc<Launch>,
    pub gang: Option<Arc<Roster>>,
}

#[derive(Debug)]
pub struct Agent {
    node: Arc<str>,
    logs: LogStore,
    /// How long a task has between SIGTERM and SIGKILL.
    stop_grace: Duration,
    /// An end is sent only when none of the task's processes is left.
    ends: mpsc::UnboundedSender<TaskEnd>,
    /// Dropping a sender stops its run.
    leashes: HashMap<Seq, oneshot::Sender<()>>,
    runs: JoinSet<Seq>,
}

impl Agent {
    pub fn new(
        node: Arc<str>,
        logs: LogStore,
        stop_grace: Duration,
        ends: mpsc::UnboundedSender<TaskEnd>,
    ) -> Self {
        Self { node, logs, stop_grace, ends, leashes: HashMap::new(), runs: JoinSet::new() }
    }

    /// Returns when it has been told to shut down and every task has ended.
    pub async fn run(mut self, mut orders: mpsc::UnboundedReceiver<Order>) {
        loop {
            tokio::select! {
                order = orders.recv() => match order {
                    Some(Order::Start(assignment)) => self.start(assignment),
                    Some(Order::Stop(placement)) => drop(self.leashes.remove(&placement)),
                    Some(Order::Publish(app, roster)) => self.publish(app, &roster),
                    Some(Order::Forget(app)) => self.logs.delete(app),
                    Some(Order::ShutDown) | None => break,
                },
                Some(Ok(ended)) = self.runs.join_next() => drop(self.leashes.remove(&ended)),
            }
        }
        self.leashes.clear();
        self.runs.join_all().await;
    }

    fn publish(&self, app: AppId, roster: &Roster) {
        if let Err(error) = self.logs.write_peers(app, &roster.lines()) {
            tracing::error!("cannot write {}: {error}", self.logs.peers_path(app).display());
        }
    }

    fn start(&mut self, assignment: Assignment) {
        let (leash, stop) = oneshot::channel();
        self.leashes.insert(assignment.placement, leash);
        let (node, logs, ends) = (self.node.clone(), self.logs.clone(), self.ends.clone());
        let stop_grace = self.stop_grace;
        self.runs.spawn(async move {
            let exit_code = process::run(&assignment, &node, &logs, stop_grace, stop).await;
            let Assignment { app, task, placement, .. } = assignment;
            let outcome = if exit_code == 0 { Outcome::Finished } else { Outcome::Failed };
            let exit_code = Some(exit_code);
            // Nobody listens once the server has gone.
            let _ =
                ends.send(TaskEnd { app, task, placement: Some(placement), outcome, exit_code });
            placement
        });
    }
}
