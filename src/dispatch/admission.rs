//! Decides whether an agent may have a node, and makes the node as the agent describes it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use allotter_actors::model::{Command, NodeRequest, Resources};

use super::register::Entry;
use super::{Agents, Member, Origin, Presence, Rebuff, Standing};
use crate::agent::protocol::Heartbeat;
use crate::view::NodeEntry;

const MANAGED: &str = "a node that a resource manager added has this name";
const SERVERS_OWN: &str = "the server's own node has this name";
const REDESCRIBED: &str = "the node has tasks, so its partition, --no-overcommit and labels \
    cannot change: start it as before, and drain the node first";

impl Agents {
    /// Extends the agent's time, or refuses it.
    pub(super) async fn hear(
        &self,
        beat: &Heartbeat,
        request: &NodeRequest,
        origin: Origin,
    ) -> Result<Arc<Member>, Rebuff> {
        let unknown = || Member::new(None, Presence::Lost, None);
        let member =
            self.members.lock().entry(request.name.clone()).or_insert_with(unknown).clone();
        let timeout = (origin == Origin::Remote).then_some(self.settings.node_timeout);
        {
            let mut standing = member.standing.lock();
            if standing.admitted.as_ref() == Some(request) && standing.is_from(beat) {
                standing.renew(beat, timeout);
                return Ok(member.clone());
            }
        }
        let _turn = member.turn.lock().await;
        let (node, agent) = (request.name.to_string(), beat.agent.clone());
        let amounts = beat.node.resources.iter();
        let resources = amounts.map(|(name, amount)| (name.into(), amount.to_string())).collect();
        let entry = Entry { node, agent, timeout, resources };
        self.admit(&member, beat, request, entry).await?;
        let mut standing = member.standing.lock();
        (standing.admitted, standing.instance) =
            (Some(request.clone()), Some(beat.instance.clone()));
        if standing.presence == Presence::Lost {
            standing.presence = Presence::Silent;
        }
        standing.renew(beat, timeout);
        Ok(member.clone())
    }

    async fn admit(
        &self,
        member: &Member,
        beat: &Heartbeat,
        request: &NodeRequest,
        entry: Entry,
    ) -> Result<(), Rebuff> {
        let name = &request.name;
        let Some(node) = self.node(name) else {
            if beat.joined {
                return Err(Rebuff::Disowned);
            }
            self.enter(member, entry).await?;
            return self.execute(Command::AddNodes(vec![request.clone()])).await;
        };
        let (known, may_be_running) = self.check_claim(member, beat, &node, &entry)?;
        if known.is_none() {
            self.suspend(name, member).await?;
            if may_be_running && !self.board.tasks(name).is_empty() {
                return Err(Rebuff::Taken);
            }
            self.requeue(name, |_| true).await?;
        }
        if (NodeRequest { capacity: request.capacity, ..node.as_request() }) != *request {
            self.replace(member, &node, request).await?;
        } else if node.capacity == Resources::ZERO
            || known.is_none_or(|known| known.resources != entry.resources)
        {
            let (node, capacity) = (name.clone(), request.capacity);
            self.execute(Command::ResizeNode { node, capacity }).await?;
        }
        self.enter(member, entry).await
    }

    /// Returns the agent's entry if the node is its own, and whether the node's tasks may be running.
    fn check_claim(
        &self,
        member: &Member,
        beat: &Heartbeat,
        node: &NodeEntry,
        claim: &Entry,
    ) -> Result<(Option<Entry>, bool), Rebuff> {
        let mut standing = member.standing.lock();
        let known = standing.entry.clone().filter(|entry| entry.agent == beat.agent);
        let is_local = claim.timeout.is_none();
        if known.is_none() && beat.joined {
            return Err(Rebuff::Disowned);
        }
        if !node.node.runs_commands {
            return Err(Rebuff::Conflict(MANAGED));
        }
        if standing.is_local() && !is_local {
            return Err(Rebuff::Conflict(SERVERS_OWN));
        }
        let is_vacant = standing.presence == Presence::Lost
            || standing.withdraw_if_lease_ended()
            || is_local && (standing.is_local() || standing.entry.is_none());
        if !is_vacant && !standing.is_from(beat) && !self.is_silent(&standing) {
            return Err(Rebuff::Taken);
        }
        standing.admitted = None;
        Ok((known, !is_vacant))
    }

    /// All but a node's capacity is fixed, so another takes its place.
    async fn replace(
        &self,
        member: &Member,
        old: &NodeEntry,
        new: &NodeRequest,
    ) -> Result<(), Rebuff> {
        let name = &new.name;
        self.suspend(name, member).await?;
        if !self.board.tasks(name).is_empty() {
            return Err(Rebuff::Conflict(REDESCRIBED));
        }
        let commands = [
            Command::RemoveNode(name.clone()),
            Command::AddNodes(vec![new.clone()]),
            Command::DrainNode { node: name.clone(), drained: old.drained },
        ];
        // Queued together, to leave no time for a placement on a node that should be drained.
        for answer in commands.map(|command| self.scheduler.execute(command)) {
            answer.await.map_err(Rebuff::Refused)?;
        }
        Ok(())
    }

    async fn enter(&self, member: &Member, entry: Entry) -> Result<(), Rebuff> {
        if member.standing.lock().entry.as_ref() != Some(&entry) {
            self.register.save(entry.clone()).await?;
            member.standing.lock().entry = Some(entry);
        }
        Ok(())
    }
}

impl Standing {
    fn renew(&mut self, beat: &Heartbeat, timeout: Option<Duration>) {
        let now = Instant::now();
        (self.heard_at, self.spared_until) = (Some(now), None);
        self.confirmed = beat.timeout_ms.map(Duration::from_millis);
        self.confinement.clone_from(&beat.confinement);
        let lost_at = timeout.map(|timeout| now + timeout);
        // A lease from before a restart may be the longer, until the agent has replaced it.
        let is_replaced = self.confirmed.is_some() && self.confirmed <= timeout;
        if lost_at.is_none() || is_replaced || self.lost_at <= lost_at {
            (self.lost_at, self.restart_lease) = (lost_at, None);
        }
    }

    pub(super) fn is_from(&self, beat: &Heartbeat) -> bool {
        self.is_of(&beat.agent) && self.instance.as_ref().is_none_or(|one| *one == beat.instance)
    }
}
