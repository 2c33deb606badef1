//! The messages of a Node, and what it sends on.

use std::sync::Arc;

use actix::{Actor, Context, Handler};
use parking_lot::Mutex;

use super::state::NodeState;
use crate::audit::AuditReport;
use crate::messages::{Inspection, Measured, NodeOrder, Sample, ToApp, ToNode, ToPartition};
use crate::model::batches;
use crate::runtime::{Envelope, NodeHandler, Router};

pub(crate) struct NodeActor {
    /// The router has it too. In each step only one of the two uses it.
    pub state: Arc<Mutex<NodeState>>,
    pub router: Arc<Router>,
}

impl Actor for NodeActor {
    type Context = Context<Self>;
}

impl Handler<Envelope<ToNode>> for NodeActor {
    type Result = ();

    fn handle(&mut self, envelope: Envelope<ToNode>, _: &mut Context<Self>) {
        self.state.handle(&self.router, envelope.body);
    }
}

impl NodeHandler for Mutex<NodeState> {
    fn handle(&self, router: &Router, message: ToNode) {
        let state = &mut *self.lock();
        match message {
            ToNode::Order(order) => apply_order(state, router, order),
            ToNode::Sample(sample) => measure(state, router, *sample),
            ToNode::Commit(attempts) => {
                state.commit(attempts, router.now());
                review_idle_resources(state, router);
            }
            ToNode::Promote(allocation) => {
                state.promote(allocation);
                review_idle_resources(state, router);
            }
            ToNode::Release(released) => {
                for (attempt, _) in &released {
                    state.release(attempt);
                }
                review_idle_resources(state, router);
                // After the write to the index, so that the Partition finds the resources free.
                router.report_freed(released);
            }
            ToNode::Inspect(Inspection::Audit(reply)) => {
                reply.send(AuditReport::Node(state.audit_report()));
            }
            ToNode::Inspect(Inspection::Duplicate(indexes, reply)) => {
                reply.send(Box::new(state.duplicate(&indexes)));
            }
        }
    }
}

/// Updates what the node can lend, after any change to it or its tasks.
fn review_idle_resources(state: &mut NodeState, router: &Router) {
    if let Some(measured) = state.write_idle_resources().filter(|measured| measured.grew) {
        router.to_partition(ToPartition::Measured(measured));
    }
}

fn measure(state: &mut NodeState, router: &Router, Sample(measurement, terms): Sample) {
    let overload = state.measure(measurement, terms, router.now());
    if let Some(measured) = state.write_idle_resources() {
        router.to_partition(ToPartition::Measured(Measured { overload, ..measured }));
    }
}

fn apply_order(state: &mut NodeState, router: &Router, order: NodeOrder) {
    let only_withholds = state.only_withholds(&order);
    let lost = state.apply_order(order);
    if only_withholds {
        return router.to_partition(ToPartition::WithheldChanged(state.node.id));
    }
    review_idle_resources(state, router);
    let (node, capacity) = (Arc::clone(&state.node), state.capacity());
    router.to_partition(ToPartition::NodeChanged { node, capacity });
    for (app, batch) in batches(lost, |task| task.app.id) {
        router.to_app(app, ToApp::Lost(batch));
    }
}
