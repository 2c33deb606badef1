//! The queues that a page names: the largest few, and the others as one.

use std::collections::BTreeMap;

use super::COLOURS;
use super::chart::Key;
use crate::simulate::comparison::Run;
use crate::simulate::history::QueueHistory;

pub struct Group<'a> {
    pub key: Key,
    queues: Vec<&'a str>,
}

impl<'a> Group<'a> {
    /// The same for all runs, so that a colour means one thing on the whole page.
    pub fn all(runs: &'a [Run]) -> Vec<Self> {
        let mut sizes = BTreeMap::<&str, (f64, u64)>::new();
        for run in runs {
            for (name, queue) in &run.outcome.history.queues {
                let (share, tasks) = sizes.entry(name).or_default();
                *share += dominant_share(run, queue);
                *tasks += queue.tasks.submitted;
            }
        }
        let mut ranked: Vec<_> = sizes.into_iter().collect();
        ranked.sort_by(|(_, a), (_, b)| b.0.total_cmp(&a.0).then(b.1.cmp(&a.1)));
        let mut names = ranked.into_iter().map(|(name, _)| name);
        let alone = |(colour, name): (usize, &'a str)| Self {
            key: Key { name: name.into(), colour: Some(colour) },
            queues: vec![name],
        };
        let mut groups: Vec<_> = names.by_ref().take(COLOURS).enumerate().map(alone).collect();
        let queues: Vec<_> = names.collect();
        let name = match queues[..] {
            [] => return groups,
            [only] => only.into(),
            _ => format!("{} others", queues.len()),
        };
        groups.push(Self { key: Key { name, colour: None }, queues });
        groups
    }

    pub fn members(&self, run: &'a Run) -> impl Iterator<Item = &'a QueueHistory> {
        self.queues.iter().filter_map(|&name| run.outcome.history.queues.get(name))
    }
}

/// A queue's dominant share over the whole run.
fn dominant_share(run: &Run, queue: &QueueHistory) -> f64 {
    let shares = queue.held.iter().filter_map(|(&id, held)| run.outcome.history.share(id, held));
    shares.fold(0.0, f64::max)
}
