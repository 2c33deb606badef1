//! What becomes of a node whose agent is not heard from.

use std::sync::Arc;
use std::time::{Duration, Instant};

use allotter_actors::model::{Command, Outcome, Resources};
use futures_util::future::join_all;

use super::calls::task_end;
use super::{Agents, Member, Presence, Rebuff};
use crate::view::NodeEntry;

const ROLL_CALL_PAUSE_MAX: Duration = Duration::from_secs(1);

const IN_USE: &str = "its agent is connected, or its tasks may be running";

impl Agents {
    pub async fn call_the_roll_for_ever(self: Arc<Self>) {
        loop {
            tokio::time::sleep(self.hold().min(ROLL_CALL_PAUSE_MAX)).await;
            // What the scheduler refuses for lack of disk is found undone the next time.
            join_all(self.all().iter().map(|(name, member)| self.look_after(name, member))).await;
        }
    }

    /// Removes a node that has no tasks, and whose agent has gone.
    pub async fn dismiss(&self, name: &Arc<str>) -> Result<(), Rebuff> {
        let member = self.member(name).ok_or(Rebuff::Disowned)?;
        let _turn = member.turn.lock().await;
        if member.standing.lock().presence == Presence::Connected {
            return Err(Rebuff::Conflict(IN_USE));
        }
        self.suspend(name, &member).await?;
        if !self.board.tasks(name).is_empty() {
            return Err(Rebuff::Conflict(IN_USE));
        }
        self.execute(Command::RemoveNode(name.clone())).await?;
        self.register.remove(name);
        let mut standing = member.standing.lock();
        (standing.entry, standing.admitted, standing.lost_at) = (None, None, None);
        standing.presence = Presence::Lost;
        Ok(())
    }

    /// For a node of the server's own whose folder has gone, so that its tasks cannot be found.
    pub async fn write_off(&self, name: &Arc<str>) -> Result<(), Rebuff> {
        self.requeue_all(name).await?;
        self.dismiss(name).await
    }

    async fn look_after(&self, name: &Arc<str>, member: &Member) -> Result<(), Rebuff> {
        let Ok(_turn) = member.turn.try_lock() else { return Ok(()) };
        let presence = {
            let mut standing = member.standing.lock();
            let Some(lost_at) = standing.lost_at else { return Ok(()) };
            match standing.presence {
                Presence::Lost => {}
                _ if Instant::now() >= lost_at => {
                    tracing::warn!("the node {name:?} is lost, and its tasks wait again");
                    (standing.presence, standing.admitted) = (Presence::Lost, None);
                }
                Presence::Connected if self.is_silent(&standing) => {
                    tracing::warn!("the node {name:?} is silent, and takes no new tasks");
                }
                _ => return Ok(()),
            }
            standing.presence
        };
        if presence != Presence::Lost {
            return self.suspend(name, member).await;
        }
        let counts = |node: NodeEntry| {
            node.node.runs_commands && (node.running > 0 || node.capacity != Resources::ZERO)
        };
        if self.node(name).is_some_and(counts) {
            self.suspend(name, member).await?;
            self.requeue_all(name).await?;
            // Shares of the cluster are shares of what is left. Unlike removal, this keeps a drain.
            let capacity = Resources::ZERO;
            self.execute(Command::ResizeNode { node: name.clone(), capacity }).await?;
        }
        Ok(())
    }

    pub(super) async fn requeue_all(&self, node: &str) -> Result<(), Rebuff> {
        let tasks = self.board.tasks(node);
        let ends = tasks.iter().map(|(&key, task)| task_end(key, task, Outcome::Lost, None));
        self.execute(Command::Report(ends.collect())).await
    }
}
