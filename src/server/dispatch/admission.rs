//! Decides whether an agent may have a node, and makes the node as the agent describes it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use allotter_actors::model::{AvailabilityChange, Command, NodeRequest, Resources};

use super::health::health_change;
use super::registry::Entry;
use super::{AgentError, AgentNode, AgentState, Agents, Origin, Presence};
use crate::agent::protocol::Heartbeat;
use crate::server::view::NodeEntry;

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
    ) -> Result<Arc<AgentNode>, AgentError> {
        let unknown = || AgentNode::new(None, Presence::Lost, None);
        let agent_node =
            self.agent_nodes.lock().entry(request.name.clone()).or_insert_with(unknown).clone();
        let timeout = (origin == Origin::Remote).then_some(self.settings.node_timeout);
        {
            let mut agent_state = agent_node.agent_state.lock();
            if agent_state.admitted.as_ref() == Some(request) && agent_state.is_from(beat) {
                agent_state.renew(beat, timeout);
                return Ok(agent_node.clone());
            }
        }
        let _guard = agent_node.update_lock.lock().await;
        let (node, agent) = (request.name.to_string(), beat.agent.clone());
        let amounts = beat.node.resources.iter();
        let resources = amounts.map(|(name, amount)| (name.into(), amount.to_string())).collect();
        let entry = Entry { node, agent, timeout, resources };
        self.admit(&agent_node, beat, request, entry).await?;
        let mut agent_state = agent_node.agent_state.lock();
        (agent_state.admitted, agent_state.instance) =
            (Some(request.clone()), Some(beat.instance.clone()));
        if agent_state.presence == Presence::Lost {
            agent_state.presence = Presence::Silent;
        }
        agent_state.renew(beat, timeout);
        Ok(agent_node.clone())
    }

    async fn admit(
        &self,
        agent_node: &AgentNode,
        beat: &Heartbeat,
        request: &NodeRequest,
        entry: Entry,
    ) -> Result<(), AgentError> {
        let name = &request.name;
        let Some(node) = self.node(name) else {
            if beat.joined {
                return Err(AgentError::UnknownAgent);
            }
            self.enter(agent_node, entry).await?;
            let join = Command::AddNodes(vec![request.clone()]);
            return self
                .execute_together([join].into_iter().chain(health_change(name, None, &beat.health)))
                .await;
        };
        let (known, may_be_running) = self.check_claim(agent_node, beat, &node, &entry)?;
        if known.is_none() {
            self.suspend(name, agent_node).await?;
            if may_be_running && !self.assignments.tasks(name).is_empty() {
                return Err(AgentError::Taken);
            }
            self.requeue(name, |_| true).await?;
        }
        if (NodeRequest { capacity: request.capacity, ..node.as_request() }) != *request {
            self.replace(agent_node, &node, request).await?;
        } else if node.capacity == Resources::ZERO
            || known.is_none_or(|known| known.resources != entry.resources)
        {
            let (node, capacity) = (name.clone(), request.capacity);
            self.execute(Command::ResizeNode { node, capacity }).await?;
        }
        self.enter(agent_node, entry).await
    }

    /// Returns the agent's entry if the node is its own, and whether the node's tasks may be running.
    fn check_claim(
        &self,
        agent_node: &AgentNode,
        beat: &Heartbeat,
        node: &NodeEntry,
        claim: &Entry,
    ) -> Result<(Option<Entry>, bool), AgentError> {
        let mut agent_state = agent_node.agent_state.lock();
        let known = agent_state.entry.clone().filter(|entry| entry.agent == beat.agent);
        let is_local = claim.timeout.is_none();
        if known.is_none() && beat.joined {
            return Err(AgentError::UnknownAgent);
        }
        if !node.node.runs_commands {
            return Err(AgentError::Conflict(MANAGED));
        }
        if agent_state.is_local() && !is_local {
            return Err(AgentError::Conflict(SERVERS_OWN));
        }
        let is_vacant = agent_state.presence == Presence::Lost
            || agent_state.withdraw_if_lease_ended()
            || is_local && (agent_state.is_local() || agent_state.entry.is_none());
        if !is_vacant && !agent_state.is_from(beat) && !self.is_silent(&agent_state) {
            return Err(AgentError::Taken);
        }
        agent_state.admitted = None;
        Ok((known, !is_vacant))
    }

    /// Replaces a node with a new one, since nothing but a node's capacity can be changed in place.
    async fn replace(
        &self,
        agent_node: &AgentNode,
        old: &NodeEntry,
        new: &NodeRequest,
    ) -> Result<(), AgentError> {
        let name = &new.name;
        self.suspend(name, agent_node).await?;
        if !self.assignments.tasks(name).is_empty() {
            return Err(AgentError::Conflict(REDESCRIBED));
        }
        let change = AvailabilityChange::Replace(old.availability.clone());
        self.execute_together([
            Command::RemoveNode(name.clone()),
            Command::AddNodes(vec![new.clone()]),
            Command::ChangeAvailability { nodes: vec![name.clone()], change },
        ])
        .await
    }

    /// Runs no round between the commands, which could place a task on a node that should be drained.
    async fn execute_together(
        &self,
        commands: impl IntoIterator<Item = Command>,
    ) -> Result<(), AgentError> {
        let outcomes = self.scheduler.execute_together(commands.into_iter().collect()).await;
        let outcomes = outcomes.map_err(|fault| AgentError::Refused(fault.at(0)))?;
        outcomes.into_iter().try_for_each(|outcome| outcome.map(drop).map_err(AgentError::Refused))
    }

    async fn enter(&self, agent_node: &AgentNode, entry: Entry) -> Result<(), AgentError> {
        if agent_node.agent_state.lock().entry.as_ref() != Some(&entry) {
            self.registry.save(entry.clone()).await?;
            agent_node.agent_state.lock().entry = Some(entry);
        }
        Ok(())
    }
}

impl AgentState {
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
