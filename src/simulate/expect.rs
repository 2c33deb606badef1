//! What a scenario expects at an instant, and how the simulated cluster differs from it.

use std::collections::BTreeSet;
use std::sync::Arc;

use allotter_actors::model::Time;

use super::cluster::Cluster;
use crate::spec::{Catalog, wording};

pub type Names = BTreeSet<Arc<str>>;

#[derive(Debug)]
pub struct Expectation {
    pub at: Time,
    /// Where it is in the file.
    pub path: String,
    pub claims: Vec<Claim>,
}

#[derive(Debug)]
pub struct Claim {
    /// Inside the expectation, such as `running.a`.
    pub path: String,
    /// The apps that it is about.
    pub apps: Names,
    pub test: Test,
}

#[derive(Debug)]
pub enum Test {
    Running(u64),
    Opportunistic(u64),
    Nodes(Names),
    Granted(String, i64),
    Evictions(u64),
    /// These apps were rejected, and no others.
    Rejected,
}

#[derive(Debug)]
pub struct Mismatch {
    pub path: String,
    pub message: String,
    /// The apps whose state may explain it, sorted.
    pub apps: Vec<Arc<str>>,
}

impl Expectation {
    pub fn misses(&self, cluster: &Cluster, catalog: &Catalog) -> Vec<Mismatch> {
        self.claims.iter().filter_map(|claim| claim.miss(cluster, catalog)).collect()
    }
}

impl Claim {
    fn miss(&self, cluster: &Cluster, catalog: &Catalog) -> Option<Mismatch> {
        let tasks = self.apps.iter().flat_map(|app| cluster.running_of(app));
        let mut apps = None;
        let message = match &self.test {
            Test::Running(wanted) => differ(*wanted, tasks.count() as u64, "running")?,
            Test::Opportunistic(wanted) => {
                let found = tasks.filter(|task| task.is_opportunistic()).count();
                differ(*wanted, found as u64, "opportunistic")?
            }
            Test::Evictions(wanted) => differ(*wanted, cluster.evictions, "evicted")?,
            Test::Nodes(wanted) => {
                differ_in_names(wanted, &tasks.map(|task| task.node.name.clone()).collect())?
            }
            Test::Granted(name, wanted) => match catalog.id(name) {
                Ok(id) => {
                    let found = tasks.map(|task| task.shape.demand.resources()[id]).collect();
                    differ_in_amounts(*wanted, &found, |amount| catalog.show(id, amount))?
                }
                Err(_) => format!("no reload has declared `{name}`"),
            },
            Test::Rejected => {
                let found: Names = cluster.rejections.iter().map(|(app, _)| app.clone()).collect();
                apps = Some(found.symmetric_difference(&self.apps).cloned().collect());
                differ_in_names(&self.apps, &found)?
            }
        };
        let apps = apps.unwrap_or_else(|| self.apps.iter().cloned().collect());
        Some(Mismatch { path: self.path.clone(), message, apps })
    }
}

fn differ(wanted: u64, found: u64, state: &str) -> Option<String> {
    (wanted != found).then(|| format!("wanted {wanted} {state}, found {found}"))
}

fn differ_in_names(wanted: &Names, found: &Names) -> Option<String> {
    let list = |names: &Names| match names.len() {
        0 => "none".into(),
        _ => wording::list(names.iter().map(|name| &**name)),
    };
    (wanted != found).then(|| format!("wanted {}, found {}", list(wanted), list(found)))
}

fn differ_in_amounts(
    wanted: i64,
    found: &BTreeSet<i64>,
    show: impl Fn(i64) -> String,
) -> Option<String> {
    let show = |amount| format!("{amount} ({})", show(amount));
    let found = match found.iter().find(|&&amount| amount != wanted) {
        Some(&other) => show(other),
        None if found.is_empty() => "no task running".into(),
        None => return None,
    };
    Some(format!("wanted {}, found {found}", show(wanted)))
}
