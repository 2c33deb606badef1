//! Passes input from a client's call to an agent's. A piece is held, in memory, only while the call
//! that brought it is open.

use std::collections::HashMap;
use std::sync::Arc;

use allotter_actors::model::{Command, ManagedTasks, Stdin};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use super::assignments::Placed;
use super::{AgentError, Agents};
use crate::agent::protocol::{InputOrder, InputRequest};
use crate::wire::{INPUT_HOLD, InputPiece, InputState, InputTaken};

/// The runs that have a call about their input open, by placement.
#[derive(Debug, Default)]
pub struct Inputs(Mutex<HashMap<u64, watch::Sender<Exchange>>>);

#[derive(Debug, Default)]
struct Exchange {
    offered: Option<Arc<InputPiece>>,
    /// As the agent last said.
    taken: Option<InputTaken>,
}

/// One call's share in a run's exchange, which goes with the last of them.
struct Call<'a> {
    inputs: &'a Inputs,
    placement: u64,
    exchange: watch::Sender<Exchange>,
    offered: Option<Arc<InputPiece>>,
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        let mut all = self.inputs.0.lock();
        if let Some(own) = &self.offered {
            self.exchange.send_modify(|now| drop(now.offered.take_if(|one| Arc::ptr_eq(one, own))));
        }
        // Under the lock, so that of two calls that end together the second sees itself as the last.
        drop(std::mem::take(&mut self.exchange));
        if all.get(&self.placement).is_some_and(|exchange| exchange.sender_count() == 1) {
            all.remove(&self.placement);
        }
    }
}

impl Inputs {
    fn join(&self, placement: u64, offered: Option<Arc<InputPiece>>) -> Call<'_> {
        let exchange = self.0.lock().entry(placement).or_default().clone();
        Call { inputs: self, placement, exchange, offered }
    }

    /// Returns once the run has taken the piece, or cannot.
    pub async fn offer(&self, placement: u64, piece: InputPiece) -> Option<InputTaken> {
        let piece = Arc::new(piece);
        let call = self.join(placement, Some(piece.clone()));
        call.exchange.send_modify(|now| now.offered = Some(piece.clone()));
        let is_settled = |now: &Exchange| now.taken.is_some_and(|taken| !piece.adds_to(&taken));
        call.exchange.subscribe().wait_for(is_settled).await.ok()?.taken
    }

    /// Returns once a piece is offered that adds to what the run has taken.
    async fn next(&self, placement: u64, taken: InputTaken) -> Option<Arc<InputPiece>> {
        let call = self.join(placement, None);
        call.exchange.send_modify(|now| {
            // A call that its agent has given up may arrive after a later one.
            now.taken = now.taken.filter(|known| known.bytes > taken.bytes).or(Some(taken));
        });
        let has_more = |now: &Exchange| now.offered.as_ref().is_some_and(|one| one.adds_to(&taken));
        call.exchange.subscribe().wait_for(has_more).await.ok()?.offered.clone()
    }
}

impl Agents {
    /// Waits a few seconds for the next input of a run on this node.
    pub async fn input(&self, node: &str, request: InputRequest) -> Result<InputOrder, AgentError> {
        let InputRequest { agent, placement, taken } = request;
        if self.agent_node(node).is_none_or(|known| !known.agent_state.lock().is_of(&agent)) {
            return Err(AgentError::UnknownAgent);
        }
        let mut changes = self.assignments.changes(node).ok_or(AgentError::UnknownAgent)?;
        let until = Instant::now() + INPUT_HOLD;
        // It joins the exchange at its first poll, and so only for a run that is this node's.
        let mut next = std::pin::pin!(self.inputs.next(placement, taken));
        loop {
            let Some(run) = self.assignments.tasks(node).get(&placement).cloned() else {
                return Ok(InputOrder::Over);
            };
            tokio::select! {
                Some(piece) = &mut next => return Ok(InputOrder::Piece(InputPiece::clone(&piece))),
                Ok(()) = changes.changed() => {}
                () = sleep_until(until) => return self.without_input(&run, taken).await,
            }
        }
    }

    /// A task must not wait for ever for a writer that has gone, nor take part of its input for the
    /// whole.
    async fn without_input(
        &self,
        run: &Placed,
        taken: InputTaken,
    ) -> Result<InputOrder, AgentError> {
        let (app, task) = (&run.allocation.app, run.allocation.task);
        let Some(launch) = self.launch(app.id, task) else { return Ok(InputOrder::Nothing) };
        let is_abandoned = launch.attached && self.logs.has_lost_reader(app.id, task);
        if !is_abandoned || taken.state != InputState::Open || run.is_stopping {
            return Ok(InputOrder::Nothing);
        }
        if launch.stdin != Stdin::Pipe || taken.bytes == 0 {
            return Ok(InputOrder::Abandoned);
        }
        tracing::info!(
            "cancelling {:?}, whose writer has gone with its input unfinished",
            app.name()
        );
        let cancel =
            Command::Cancel { app: app.name().clone(), managed: ManagedTasks::AwaitReport };
        self.execute(cancel).await.map(|()| InputOrder::Nothing)
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn a_piece_is_answered_once_it_is_taken_and_is_kept_no_longer_than_its_call() {
        let (inputs, nothing) = (Inputs::default(), InputTaken::default());
        let piece = || InputPiece { bytes: b"secret".into(), ..InputPiece::default() };
        let mut waiting = Box::pin(inputs.next(7, nothing));
        assert!((&mut waiting).now_or_never().is_none());
        assert!(inputs.offer(7, piece()).now_or_never().is_none());
        assert!((&mut waiting).now_or_never().is_none());

        let mut offer = Box::pin(inputs.offer(7, piece()));
        assert!((&mut offer).now_or_never().is_none());
        assert_eq!(waiting.now_or_never().flatten().unwrap().bytes, b"secret");
        let all = InputTaken { bytes: 6, ..nothing };
        assert!(inputs.next(7, all).now_or_never().is_none());
        assert_eq!(offer.now_or_never(), Some(Some(all)));
        assert!(inputs.0.lock().is_empty());
    }
}
