//! Past shares, budgets and guarantees as they now stand. They follow from the clock and from the
//! scheduler's own rules, so they come from it and not from the read model.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use allotter_actors::model::{QueuePath, ResourceId, Scope, Standing};

use super::Api;
use crate::server::view::QueueSummary;

/// A scheduler that takes longer must not keep an operator from the rest of a listing or a scrape.
pub(super) const WAIT_MAX: Duration = Duration::from_secs(3);

/// Empty while the scheduler does not answer, as when it waits for the disk.
#[derive(Debug, Default)]
pub(super) struct Standings(HashMap<(Arc<str>, QueuePath), Vec<Standing>>);

impl Standings {
    pub async fn fetch(api: &Api) -> Self {
        let answer = tokio::time::timeout(WAIT_MAX, api.scheduler.standings()).await;
        let Ok(Ok(partitions)) = answer else { return Self::default() };
        let sort = move || {
            let mut all = Self::default();
            for (partition, standings) in partitions {
                for standing in standings {
                    let key = (partition.clone(), standing.name.queue.clone());
                    all.0.entry(key).or_default().push(standing);
                }
            }
            all
        };
        actix_web::web::block(sort).await.unwrap_or_default()
    }

    /// Each with its partition, in no order.
    pub fn all(&self) -> impl Iterator<Item = (&Arc<str>, &Standing)> {
        self.0.iter().flat_map(|((partition, _), all)| all.iter().map(move |one| (partition, one)))
    }

    pub fn own(&self, queue: &QueueSummary) -> Option<&Standing> {
        self.of(queue).iter().find(|standing| standing.name.scope == Scope::Queue)
    }

    /// Without the scheduler's answer, percentages are of all nodes, the drained ones too.
    pub fn guaranteed(&self, queue: &QueueSummary) -> Vec<(ResourceId, i64)> {
        match self.own(queue) {
            Some(standing) => standing.guaranteed.clone(),
            None => queue.config.guaranteed.resolve(&queue.capacity).collect(),
        }
    }

    /// The queue's own, and those of users and groups in it.
    pub fn of(&self, queue: &QueueSummary) -> &[Standing] {
        self.0.get(&(queue.partition.clone(), queue.config.path.clone())).map_or(&[], Vec::as_slice)
    }
}
