//! Carrying out what the answer to a heartbeat says.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::folder::{RunOutcome, RunSpec};
use super::gang::Peers;
use super::gpus::Unavailable;
use super::lease::Lease;
use super::protocol::{Assignment, Orders, Roster};
use super::{Agent, environment, made_up_id, rendezvous};

impl Agent {
    pub(super) fn gangs(&self) -> BTreeMap<u64, Arc<Peers>> {
        self.runs.table.lock().runs.values().filter_map(|run| run.gang.clone()).collect()
    }

    pub(super) fn apply_orders(
        &self,
        Orders { start, stop, promote, signals, terms, rosters, .. }: Orders,
        lease: Option<Lease>,
    ) {
        promote.into_iter().for_each(|placement| self.runs.promote(placement));
        terms.into_iter().for_each(|terms| self.accept(terms));
        self.runs.pass_on(signals);
        stop.into_iter().for_each(|placement| self.runs.stop(placement));
        let mut gangs = self.gangs();
        let rosters: BTreeMap<_, _> = rosters.iter().map(|one| (one.app_id, &**one)).collect();
        for (app, peers) in &gangs {
            if let Some(Err(error)) = rosters.get(app).map(|roster| peers.publish(roster)) {
                tracing::error!("cannot write in {}: {error}", peers.folder.display());
            }
        }
        let mut levels = None;
        for task in start {
            let placement = task.placement;
            if !self.can_fit(&task, &mut levels) {
                tracing::warn!(placement, "not starting an opportunistic task: memory is short");
                self.runs.end(placement, RunOutcome::Evicted, None);
                continue;
            }
            let roster = rosters.get(&task.app_id).copied();
            match roster.map(|roster| peers_of(roster, &mut gangs)).transpose() {
                Ok(peers) => self.start(task, roster.zip(peers), lease),
                Err(error) => self.runs.fail(placement, &error),
            }
        }
    }

    fn start(
        &self,
        mut task: Assignment,
        gang: Option<(&Roster, Arc<Peers>)>,
        lease: Option<Lease>,
    ) {
        let mark = made_up_id();
        match self.gpus.assign(&mut task, &mark) {
            Ok(()) => {}
            Err(Unavailable::Withdrawn) => {
                tracing::warn!(task.placement, "not starting a task: its GPU is no longer offered");
                return self.runs.end(task.placement, RunOutcome::Lost, None);
            }
            Err(Unavailable::Missing(error)) => return self.runs.fail(task.placement, &error),
        }
        environment::complete(&mut task, self.name(), &self.owner, &mark);
        if let Some(token) = task.token.take() {
            self.link.way_for_tasks().set_variables(&mut task.environment, token);
        }
        let peers = gang.map(|(roster, peers)| {
            task.environment.extend(roster.environment(task.task, &peers));
            rendezvous::complete(&mut task, roster, self.address);
            peers
        });
        let job = RunSpec {
            task,
            instance: self.runs.home.instance.clone(),
            owner: self.owner.clone(),
            lease,
            cgroup: self.cgroup.as_ref().ok().map(|parent| parent.child(&mark)),
            gang_folder: peers.as_ref().map(|peers| peers.folder.clone()),
            mark,
            knows_recipients: true,
        };
        self.runs.start(job, peers);
    }
}

fn peers_of(roster: &Roster, gangs: &mut BTreeMap<u64, Arc<Peers>>) -> std::io::Result<Arc<Peers>> {
    if let Some(peers) = gangs.get(&roster.app_id) {
        return Ok(peers.clone());
    }
    let peers = Arc::new(Peers::create()?);
    peers.publish(roster)?;
    gangs.insert(roster.app_id, peers.clone());
    Ok(peers)
}
