//! Volcano's Queues, and the configuration of its scheduler, which decides what their fields mean.

mod objects;
mod queue;
mod scheduler;
mod tree;

use miette::{Result, WrapErr, bail};

use self::objects::Objects;
pub use self::objects::claims;
use self::queue::Queue;
use self::scheduler::Scheduler;
use super::Source;
use super::draft::{Draft, Partition, Remark, Rule};
use crate::spec::wording::quoted;

const OWNER: &str = "Volcano";

/// The scheduler makes these two Queues if they are missing.
const ROOT: &str = "root";
const DEFAULT: &str = "default";

pub fn import(sources: &[Source]) -> Result<Draft> {
    let scheduler_names = vec!["allotter".into(), "volcano".into()];
    let mut draft = Draft { scheduler_names, ..Draft::default() };
    let objects = Objects::find(sources, &mut draft.remarks)?;
    if objects.queues.is_empty() {
        let help = "add what `kubectl get queues.scheduling.volcano.sh -o yaml` prints";
        bail!(help = help, "the files have none of Volcano's Queues, which hold its quotas");
    }
    let scheduler = match &objects.configuration {
        Some((file, document)) => Scheduler::read(document, &mut draft.remarks)
            .wrap_err_with(|| format!("cannot import the scheduler's configuration in {file}"))?,
        None => Scheduler::unknown(&mut draft.remarks),
    };
    let mut queues = Vec::new();
    for (name, (file, object)) in &objects.queues {
        let queue = Queue::read(name, object, &scheduler, &mut draft.resources);
        queues.push(
            queue
                .wrap_err_with(|| format!("cannot import the Queue {} in {file}", quoted(name)))?,
        );
    }
    queues.extend(
        [ROOT, DEFAULT]
            .into_iter()
            .filter(|name| !objects.queues.contains_key(*name))
            .map(Queue::bare),
    );
    let tree = tree::build(queues, &scheduler, &mut draft.remarks)?;

    let mut placement = vec![Rule { rule: "named", short_names: true, ..Rule::default() }];
    match tree.default_leaf {
        Some(queue) => {
            placement.push(Rule { rule: "fixed", queue: Some(queue), ..Rule::default() })
        }
        None => {
            let text = "`default` has queues below it, so a pod that names no queue is rejected";
            draft.remarks.push(Remark::Note(text.into()));
        }
    }
    let (name, node_policy) = ("default".into(), scheduler.node_policy);
    draft.partitions.push(Partition { name, node_policy, placement, ..Partition::default() });
    draft.queues = tree.queues;
    Ok(draft)
}
