//! What a server's memory comes to after very many apps that have ended and been forgotten.

use std::path::Path;
use std::sync::Arc;

use allotter_actors::model::{
    AppRequest, Command, Identity, Outcome, ResourceId, TaskEnd, TaskGroup,
};
use miette::{Result, miette};
use serde::Serialize;
use ureq::http::Method;

use super::{Decision, OverHttp};
use crate::bench::target::Target;
use crate::bench::usage;
use crate::bench::workload::{CPUS_PER_NODE, Plan, node, node_request, size};
use crate::wire::DecisionPage;

const QUEUES: usize = 200;
const ENDED_APPS_KEPT: usize = 1_000;

/// So many apps run at once. Each such batch has a user of its own.
const BATCH: usize = 1_000;

/// The memory is read this many times.
const READINGS: usize = 10;

#[derive(Clone, Copy, Debug)]
pub struct ShortApps {
    pub apps: usize,
}

#[derive(Debug, Serialize)]
pub struct ShortAppFigures {
    pub apps: usize,
    /// The decisions that can still be read afterwards.
    pub decisions_kept: u64,
    /// The server's memory after each tenth of the apps.
    pub rss_bytes: Vec<u64>,
    pub peak_rss_bytes: Option<u64>,
}

impl ShortApps {
    /// Places and ends apps of one task. No two have the same name or ask for the same memory.
    pub fn measure(&self, threads: usize, program: &Path) -> Result<ShortAppFigures> {
        let mut config = Plan::uniform(0, 0, 0, QUEUES).config(threads);
        config.tuning.ended_apps_kept = ENDED_APPS_KEPT;
        let mut target = OverHttp::start(program, &config)?;
        let nodes = (0..BATCH / 10).map(|number| node_request(number, node(CPUS_PER_NODE.into())));
        target.send(Command::AddNodes(nodes.collect()))?;
        target.flush()?;
        let mut rss_bytes = Vec::new();
        for reading in 0..READINGS {
            let end = self.apps * (reading + 1) / READINGS;
            for first in (self.apps * reading / READINGS..end).step_by(BATCH) {
                run_batch(&mut target, first, BATCH.min(end - first))?;
            }
            rss_bytes.extend(usage::rss_bytes(target.process()));
        }
        let peak_rss_bytes = usage::peak_rss_bytes(target.process());
        let page: DecisionPage<Decision> =
            target.reader.call(Method::GET, "/v1/decisions?limit=1")?;
        let oldest = page.items.first().ok_or_else(|| miette!("no decision is kept"))?;
        target.audit()?;
        let decisions_kept = page.latest - oldest.seq + 1;
        Ok(ShortAppFigures { apps: self.apps, decisions_kept, rss_bytes, peak_rss_bytes })
    }
}

fn run_batch(target: &mut OverHttp, first: usize, count: usize) -> Result<()> {
    let owner = Arc::new(Identity { user: format!("user{first}"), groups: Vec::new() });
    target.add_user(&owner.user)?;
    let app = |number: usize| {
        let resources = size(1_000, 1).with(ResourceId::MEMORY, (1 << 30) + number as i64);
        let (name, groups) = (format!("short-app-{number}"), vec![TaskGroup::new(1, resources)]);
        let queue = Some(Plan::queue_path(number % QUEUES));
        AppRequest { queue, ..AppRequest::new(name.into(), Arc::clone(&owner), groups) }
    };
    target.send(Command::Submit((first..first + count).map(app).collect()))?;
    target.flush()?;
    let mut ends = Vec::new();
    while ends.len() < count {
        let (outcome, placement, exit_code, observed) = (Outcome::Finished, None, None, None);
        let end = |(app, task)| TaskEnd { app, task, placement, outcome, exit_code, observed };
        ends.extend(target.receive()?.into_iter().map(end));
    }
    target.send(Command::Report(ends))?;
    target.flush()
}
