//! `/v1/usage`: what an outside resource manager's nodes are measured to use.

use std::collections::HashSet;

use actix_web::web::{Data, Json};
use allotter_actors::model::{Command, Measurement, Seq};

use super::input::{Batch, resolve_each};
use super::{Api, Problem, Reply, Session};
use crate::spec::wording::{self, quoted};
use crate::spec::{Catalog, FieldError, Within};
use crate::wire::{NodeUse, Reported, TaskUse};

/// Report what nodes use
///
/// All are taken or none. Only a node with a fresh sample lends capacity, so report each every few
/// seconds. Nodes that run commands are refused: their agents measure them.
#[utoipa::path(post, path = "/v1/usage", tag = "nodes", request_body = Vec<NodeUse>,
    responses((status = 200, description = "How many nodes were reported.", body = Reported)))]
pub async fn report_use(api: Data<Api>, Batch(samples): Batch<NodeUse>) -> Reply<Reported> {
    let api = api.session().await;
    let mut seen = HashSet::new();
    let measurements = resolve_each(samples, |sample| {
        if !seen.insert(sample.node.clone()) {
            let error = FieldError::new(format!("{} is given twice", quoted(&sample.node)));
            return Err(error.with_help("send only its latest sample").within("node"));
        }
        against_view(&api, resolve(sample, &api.catalog)?)
    })?;
    api.scheduler.execute(Command::Measure(measurements.clone())).await.map_err(|refusal| {
        let error = wording::refusal(&refusal, &api.catalog);
        Problem::refused_entry(&refusal, FieldError { path: "node".into(), ..error })
    })?;
    api.view.measure(&measurements);
    Ok(Json(Reported { reports: measurements.len() }))
}

fn resolve(sample: NodeUse, catalog: &Catalog) -> Result<Measurement, FieldError> {
    let total = catalog.usage(&sample.used).within("used")?;
    let mut seen = HashSet::new();
    let mut read = |&TaskUse { placement, ref used }| {
        if !seen.insert(placement) {
            return Err(FieldError::new(format!("{placement} is given twice")).within("placement"));
        }
        Ok((Seq(placement), catalog.usage(used).within("used")?))
    };
    let task = |(position, task)| read(task).within(format_args!("tasks[{position}]"));
    let tasks = sample.tasks.iter().enumerate().map(task).collect::<Result<_, _>>()?;
    Ok(Measurement { node: sample.node, total, tasks })
}

/// The scheduler takes a run that it does not know to have left, along with its use. A wrong number
/// must not make capacity look idle, so such a run stays a part of the node's total.
fn against_view(api: &Session<'_>, mut sample: Measurement) -> Result<Measurement, FieldError> {
    let state = api.view.read();
    if state.nodes.named(&sample.node).is_some_and(|entry| entry.node.runs_commands) {
        let message =
            format!("{} runs commands, so only its agent measures it", quoted(&sample.node));
        return Err(FieldError::new(message).within("node"));
    }
    sample.tasks.retain(|&(placement, _)| state.nodes.hosts(&sample.node, placement));
    Ok(sample)
}
