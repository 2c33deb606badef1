//! The messages of a Node, and what it sends on.

use std::sync::Arc;

use actix::{Actor, Context, Handler};

use super::state::NodeState;
use crate::audit::AuditReport;
use crate::messages::{Inspection, Measured, NodeOrder, Sample, ToApp, ToNode, ToPartition};
use crate::model::batches;
use crate::runtime::{Envelope, Router};

pub(crate) struct NodeActor {
    pub state: NodeState,
    pub router: Arc<Router>,
}

impl Actor for NodeActor {
    type Context = Context<Self>;
}

impl NodeActor {
    /// Updates what the node can lend, after any change to it or its tasks.
    fn review_idle_resources(&mut self) {
        if let Some(measured) = self.state.write_idle_resources().filter(|measured| measured.grew) {
            self.router.to_partition(ToPartition::Measured(measured));
        }
    }

    fn measure(&mut self, Sample(measurement, terms): Sample) {
        let overload = self.state.measure(measurement, terms, self.router.now());
        if let Some(measured) = self.state.write_idle_resources() {
            self.router.to_partition(ToPartition::Measured(Measured { overload, ..measured }));
        }
    }

    fn apply_order(&mut self, order: NodeOrder) {
        let lost = self.state.apply_order(order);
        self.review_idle_resources();
        let (node, capacity) = (Arc::clone(&self.state.node), self.state.capacity());
        self.router.to_partition(ToPartition::NodeChanged { node, capacity });
        for (app, batch) in batches(lost, |task| task.app.id) {
            self.router.to_app(app, ToApp::Lost(batch));
        }
    }
}

impl Handler<Envelope<ToNode>> for NodeActor {
    type Result = ();

    fn handle(&mut self, envelope: Envelope<ToNode>, _: &mut Context<Self>) {
        match envelope.body {
            ToNode::Order(order) => self.apply_order(order),
            ToNode::Sample(sample) => self.measure(*sample),
            ToNode::Commit(attempts) => {
                self.state.commit(attempts, self.router.now());
                self.review_idle_resources();
            }
            ToNode::Promote(allocation) => {
                self.state.promote(allocation);
                self.review_idle_resources();
            }
            ToNode::Release(released) => {
                for (attempt, _) in &released {
                    self.state.release(attempt);
                }
                self.review_idle_resources();
                // After the write to the index, so that the Partition finds the resources free.
                self.router.report_freed(released);
            }
            ToNode::Inspect(Inspection::Audit(reply)) => {
                reply.send(AuditReport::Node(self.state.audit_report()));
            }
            ToNode::Inspect(Inspection::Duplicate(indexes, reply)) => {
                reply.send(Box::new(self.state.duplicate(&indexes)));
            }
        }
    }
}
