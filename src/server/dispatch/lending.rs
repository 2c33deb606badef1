//! Passes an agent's samples on, and tells it the terms on which its node lends.

use std::sync::Arc;
use std::time::Duration;

use allotter_actors::model::{Command, Measurement, Seq, Usage};

use super::{AgentNode, Agents, HOLD_MAX};
use crate::agent::protocol::{NodeSample, NodeTerms};

/// How many samples are taken in the time for which one stays fresh, unless that is too often or
/// too seldom.
const SAMPLES_WHILE_FRESH: u32 = 6;
const SAMPLE_PAUSE_MIN: Duration = Duration::from_millis(100);

impl Agents {
    pub(super) fn terms(&self, node: &str) -> Option<NodeTerms> {
        let entry = self.node(node)?;
        let terms = self.assignments.terms(&entry.node.partition)?;
        let pause = (terms.stale_after / SAMPLES_WHILE_FRESH).clamp(SAMPLE_PAUSE_MIN, HOLD_MAX);
        Some(NodeTerms {
            capacity: Usage::of(&entry.capacity).into(),
            admit: terms.admit,
            evict: terms.evict,
            sample_ms: pause.as_millis() as u64,
        })
    }

    /// A heartbeat does not wait for the scheduler. Its sample is dropped if that has yet to take
    /// the one before.
    pub(super) fn measure_unless_busy(
        &self,
        node: &str,
        agent_node: &AgentNode,
        sample: &NodeSample,
    ) {
        if let Ok(guard) = agent_node.measuring.clone().try_lock_owned() {
            let taken = self.measure(node, sample);
            tokio::spawn(async move {
                taken.await;
                drop(guard);
            });
        }
    }

    pub(super) fn measure(
        &self,
        node: &str,
        sample: &NodeSample,
    ) -> impl Future<Output = ()> + use<> {
        let here = self.assignments.tasks(node);
        let (mut tasks, mut ended) = (Vec::new(), Usage::from(sample.ended));
        for (&placement, &used) in &sample.tasks {
            if here.contains_key(&placement) {
                tasks.push((Seq(placement), used.into()));
            } else {
                ended = ended.plus(used.into());
            }
        }
        tasks.push((Measurement::ENDED, ended));
        let measured =
            vec![Measurement { node: Arc::from(node), total: sample.total.into(), tasks }];
        self.view.measure(&measured);
        let answer = self.scheduler.execute(Command::Measure(measured));
        // The next sample does as well as one that was refused.
        async { drop(answer.await) }
    }
}
