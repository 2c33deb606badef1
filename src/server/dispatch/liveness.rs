//! What becomes of a node whose agent is not heard from.

use std::sync::Arc;
use std::time::{Duration, Instant};

use allotter_actors::model::{Command, Resources};
use futures_util::future::join_all;

use super::assignments::Placed;
use super::ends::lost;
use super::{AgentError, AgentNode, Agents, Presence};
use crate::server::view::NodeEntry;

const ROLL_CALL_PAUSE_MAX: Duration = Duration::from_secs(1);

const IN_USE: &str = "its agent is connected, or its tasks may be running";

impl Agents {
    pub async fn check_liveness_for_ever(self: Arc<Self>) {
        let mut last_call = Instant::now();
        loop {
            tokio::time::sleep(self.hold().min(ROLL_CALL_PAUSE_MAX)).await;
            let was_frozen =
                std::mem::replace(&mut last_call, Instant::now()).elapsed() > self.silent_after();
            let agent_nodes = self.all();
            self.spare_in_an_outage(&agent_nodes, was_frozen);
            // What the scheduler refuses for lack of disk is found undone the next time.
            join_all(
                agent_nodes.iter().map(|(name, agent_node)| self.look_after(name, agent_node)),
            )
            .await;
            self.reopen_due_nodes().await;
            self.quick_failures.lock().forget_old(last_call);
            self.drop_spent_restart_leases();
        }
    }

    /// Removes a node whose agent has gone, if it has no tasks or their lease has ended.
    pub async fn deregister(&self, name: &Arc<str>) -> Result<(), AgentError> {
        let agent_node = self.agent_node(name).ok_or(AgentError::UnknownAgent)?;
        let _guard = agent_node.update_lock.lock().await;
        if agent_node.agent_state.lock().presence == Presence::Connected {
            return Err(AgentError::Conflict(IN_USE));
        }
        self.suspend(name, &agent_node).await?;
        if agent_node.agent_state.lock().withdraw_if_lease_ended() {
            self.requeue(name, |_| true).await?;
        }
        if !self.assignments.tasks(name).is_empty() {
            return Err(AgentError::Conflict(IN_USE));
        }
        self.execute(Command::RemoveNode(name.clone())).await?;
        self.registry.remove(name);
        let mut agent_state = agent_node.agent_state.lock();
        (agent_state.entry, agent_state.admitted, agent_state.lost_at) = (None, None, None);
        (agent_state.presence, agent_state.heard_at, agent_state.restart_lease) =
            (Presence::Lost, None, None);
        Ok(())
    }

    /// Marks the server's own node as lost when its folder has gone, so that its tasks cannot be
    /// found.
    pub async fn mark_lost(&self, name: &Arc<str>) -> Result<(), AgentError> {
        self.requeue(name, |_| true).await?;
        self.deregister(name).await
    }

    /// When most nodes fall silent together, or the server itself has stood still, the fault is not
    /// the nodes'. Their tasks are paused, and would lose their work if they started elsewhere.
    fn spare_in_an_outage(&self, agent_nodes: &[(Arc<str>, Arc<AgentNode>)], was_frozen: bool) {
        let now = Instant::now();
        let heard_at = |agent_node: &AgentNode| {
            let agent_state = agent_node.agent_state.lock();
            if agent_state.is_local() { Some(now) } else { agent_state.heard_at }
        };
        let mut last_heard: Vec<_> =
            agent_nodes.iter().filter_map(|(_, one)| heard_at(one)).collect();
        last_heard.sort_unstable();
        for (name, agent_node) in agent_nodes {
            let Some(heard_at) = heard_at(agent_node).filter(|&at| at + self.silent_after() < now)
            else {
                continue;
            };
            // A node with no tasks has no work to lose, and should not count in shares for ever.
            let is_worth_it = last_heard.len() > 1 && now < heard_at + self.restart_timeout()
                || self.assignments.any_task(name, |_| true);
            if was_frozen
                || is_worth_it && most_fell_silent(&last_heard, heard_at, self.silent_after(), now)
            {
                // A whole timeout more, since nodes come back one by one.
                agent_node.agent_state.lock().spared_until = Some(now + self.settings.node_timeout);
            }
        }
    }

    async fn look_after(&self, name: &Arc<str>, agent_node: &AgentNode) -> Result<(), AgentError> {
        let Ok(_guard) = agent_node.update_lock.try_lock() else { return Ok(()) };
        let (presence, has_lease_ended) = {
            let mut agent_state = agent_node.agent_state.lock();
            if agent_state.lost_at.is_none() {
                return Ok(());
            }
            let has_lease_ended = agent_state.withdraw_if_lease_ended();
            let is_spared = agent_state.spared_until.is_some_and(|until| Instant::now() < until);
            match agent_state.presence {
                Presence::Lost => {}
                _ if has_lease_ended && !is_spared => {
                    tracing::warn!("the node {name:?} is lost, and its tasks wait again");
                    agent_state.presence = Presence::Lost;
                }
                Presence::Connected if self.is_silent(&agent_state) => {
                    tracing::warn!("the node {name:?} is silent, and takes no new tasks");
                }
                Presence::Silent if has_lease_ended => {}
                _ => return Ok(()),
            }
            (agent_state.presence, has_lease_ended)
        };
        match presence {
            Presence::Connected => return self.suspend(name, agent_node).await,
            // A task that was told to stop has no work to lose, and something may wait for it.
            Presence::Silent if has_lease_ended => {
                return self.requeue(name, |task| task.is_stopping).await;
            }
            Presence::Silent | Presence::Lost => {}
        }
        let counts = |node: NodeEntry| {
            node.node.runs_commands && (node.running > 0 || node.capacity != Resources::ZERO)
        };
        if self.node(name).is_some_and(counts) {
            self.suspend(name, agent_node).await?;
            self.requeue(name, |_| true).await?;
            // Shares of the cluster are shares of what is left. Unlike removal, this keeps a drain.
            let capacity = Resources::ZERO;
            self.execute(Command::ResizeNode { node: name.clone(), capacity }).await?;
        }
        Ok(())
    }

    /// Reports these tasks of the node as lost.
    pub(super) async fn requeue(
        &self,
        node: &str,
        which: impl Fn(&Placed) -> bool,
    ) -> Result<(), AgentError> {
        let tasks = self.assignments.tasks(node);
        let ends = tasks.iter().filter(|(_, task)| which(task)).map(|(&key, task)| lost(key, task));
        let ends: Vec<_> = ends.collect();
        if ends.is_empty() { Ok(()) } else { self.execute(Command::Report(ends)).await }
    }
}

/// Whether most of the nodes that were there at `when` fell silent within `span` of it, and are
/// still silent. `last_heard` is in order.
fn most_fell_silent(last_heard: &[Instant], when: Instant, span: Duration, now: Instant) -> bool {
    let present = &last_heard[last_heard.partition_point(|&at| at + span < when)..];
    let silent = present.partition_point(|&at| at <= when + span && at + span < now);
    silent * 2 > present.len()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_majority_that_falls_silent_at_one_time_is_an_outage() {
        let start = Instant::now();
        let at = |seconds: u64| start + Duration::from_secs(seconds);
        let is_outage = |heard: &[u64], when| {
            let heard: Vec<_> = heard.iter().copied().map(at).collect();
            most_fell_silent(&heard, at(when), Duration::from_secs(15), at(1000))
        };
        assert!(is_outage(&[500, 504], 500) && is_outage(&[500, 504, 999], 504));
        assert!(is_outage(&[500], 500) && !is_outage(&[500, 999], 500));
        assert!(!is_outage(&[500, 504, 999, 999], 500));
        // Nodes that left long before neither make an outage nor hide one.
        assert!(!is_outage(&[1, 2, 3, 500, 999], 500) && is_outage(&[1, 2, 3, 500, 501], 500));
    }
}
