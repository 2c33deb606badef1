//! What becomes of a node whose agent is not heard from.

use std::sync::Arc;
use std::time::{Duration, Instant};

use allotter_actors::model::{Command, Resources};
use futures_util::future::join_all;

use super::board::Placed;
use super::ends::lost;
use super::{Agents, Member, Presence, Rebuff};
use crate::view::NodeEntry;

const ROLL_CALL_PAUSE_MAX: Duration = Duration::from_secs(1);

const IN_USE: &str = "its agent is connected, or its tasks may be running";

impl Agents {
    pub async fn call_the_roll_for_ever(self: Arc<Self>) {
        let mut last_call = Instant::now();
        loop {
            tokio::time::sleep(self.hold().min(ROLL_CALL_PAUSE_MAX)).await;
            let was_frozen =
                std::mem::replace(&mut last_call, Instant::now()).elapsed() > self.silent_after();
            let members = self.all();
            self.spare_in_an_outage(&members, was_frozen);
            // What the scheduler refuses for lack of disk is found undone the next time.
            join_all(members.iter().map(|(name, member)| self.look_after(name, member))).await;
            self.reopen_due_nodes().await;
            self.quick_failures.lock().forget_old(last_call);
            self.drop_spent_restart_leases();
        }
    }

    /// Removes a node whose agent has gone, if it has no tasks or their lease has ended.
    pub async fn dismiss(&self, name: &Arc<str>) -> Result<(), Rebuff> {
        let member = self.member(name).ok_or(Rebuff::Disowned)?;
        let _turn = member.turn.lock().await;
        if member.standing.lock().presence == Presence::Connected {
            return Err(Rebuff::Conflict(IN_USE));
        }
        self.suspend(name, &member).await?;
        if member.standing.lock().withdraw_if_lease_ended() {
            self.requeue(name, |_| true).await?;
        }
        if !self.board.tasks(name).is_empty() {
            return Err(Rebuff::Conflict(IN_USE));
        }
        self.execute(Command::RemoveNode(name.clone())).await?;
        self.register.remove(name);
        let mut standing = member.standing.lock();
        (standing.entry, standing.admitted, standing.lost_at) = (None, None, None);
        (standing.presence, standing.heard_at, standing.restart_lease) =
            (Presence::Lost, None, None);
        Ok(())
    }

    /// For a node of the server's own whose folder has gone, so that its tasks cannot be found.
    pub async fn write_off(&self, name: &Arc<str>) -> Result<(), Rebuff> {
        self.requeue(name, |_| true).await?;
        self.dismiss(name).await
    }

    /// When most nodes fall silent together, or the server itself has stood still, the fault is not
    /// the nodes'. Their tasks are paused, and would lose their work if they started elsewhere.
    fn spare_in_an_outage(&self, members: &[(Arc<str>, Arc<Member>)], was_frozen: bool) {
        let now = Instant::now();
        let heard_at = |member: &Member| {
            let standing = member.standing.lock();
            if standing.is_local() { Some(now) } else { standing.heard_at }
        };
        let mut last_heard: Vec<_> = members.iter().filter_map(|(_, one)| heard_at(one)).collect();
        last_heard.sort_unstable();
        for (name, member) in members {
            let Some(heard_at) = heard_at(member).filter(|&at| at + self.silent_after() < now)
            else {
                continue;
            };
            // A node with no tasks has no work to lose, and should not count in shares for ever.
            let is_worth_it = last_heard.len() > 1 && now < heard_at + self.restart_timeout()
                || self.board.any_task(name, |_| true);
            if was_frozen
                || is_worth_it && most_fell_silent(&last_heard, heard_at, self.silent_after(), now)
            {
                // A whole timeout more, since nodes come back one by one.
                member.standing.lock().spared_until = Some(now + self.settings.node_timeout);
            }
        }
    }

    async fn look_after(&self, name: &Arc<str>, member: &Member) -> Result<(), Rebuff> {
        let Ok(_turn) = member.turn.try_lock() else { return Ok(()) };
        let (presence, has_lease_ended) = {
            let mut standing = member.standing.lock();
            if standing.lost_at.is_none() {
                return Ok(());
            }
            let has_lease_ended = standing.withdraw_if_lease_ended();
            let is_spared = standing.spared_until.is_some_and(|until| Instant::now() < until);
            match standing.presence {
                Presence::Lost => {}
                _ if has_lease_ended && !is_spared => {
                    tracing::warn!("the node {name:?} is lost, and its tasks wait again");
                    standing.presence = Presence::Lost;
                }
                Presence::Connected if self.is_silent(&standing) => {
                    tracing::warn!("the node {name:?} is silent, and takes no new tasks");
                }
                Presence::Silent if has_lease_ended => {}
                _ => return Ok(()),
            }
            (standing.presence, has_lease_ended)
        };
        match presence {
            Presence::Connected => return self.suspend(name, member).await,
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
            self.suspend(name, member).await?;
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
    ) -> Result<(), Rebuff> {
        let tasks = self.board.tasks(node);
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
