//! Keeps opportunistic tasks from running the machine out of memory, with or without the server.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use allotter_actors::model::Usage;
use allotter_actors::policy::pressure::victims;

use super::final_usage::CPU_SPAN_MIN;
use super::levels::MemoryLevels;
use super::protocol::{Assignment, NodeSample, NodeTerms};
use super::runs::{Run, Table};
use super::supervisor::EVICTION_GRACE;
use super::{Agent, in_one_line, sampler};

/// The pause between checks of memory. With the grace, an eviction is over within a second.
const WATCH_PAUSE: Duration = Duration::from_millis(200);

/// Where a check takes long, the pause is this many times as long, up to the next constant.
const PAUSE_PER_LOOK: u32 = 10;
const WATCH_PAUSE_MAX: Duration = Duration::from_millis(500);

impl Agent {
    /// Sleeps for as long as no task is opportunistic.
    pub(super) fn guard_for_ever(&self) -> ! {
        loop {
            let has_none = |table: &mut Table| !table.runs.values().any(Run::is_on_loan);
            self.runs.lent.wait_while(&mut self.runs.table.lock(), has_none);
            let (started, terms) = (Instant::now(), self.terms());
            let has_evicted =
                terms.filter(sampler::may_be_short).is_some_and(|t| self.evict_under_pressure(&t));
            let pause = (started.elapsed() * PAUSE_PER_LOOK).clamp(WATCH_PAUSE, WATCH_PAUSE_MAX);
            // A process that is exiting has memory that only the machine's figure shows.
            std::thread::sleep(if has_evicted { pause + EVICTION_GRACE } else { pause });
        }
    }

    /// Says whether it evicted any that it had not before.
    fn evict_under_pressure(&self, terms: &NodeTerms) -> bool {
        let (levels, memory) = sampler::memory(&self.runs, terms);
        let chosen = choose(&self.runs.table.lock(), &memory, levels.excess());
        let mut has_evicted = false;
        for (placement, used) in chosen {
            self.runs.note_use(placement, used);
            if self.runs.evict(placement) {
                tracing::warn!(placement, "evicting an opportunistic task: memory is short");
                has_evicted = true;
            }
        }
        has_evicted
    }

    /// The scheduler goes by a sample that may be seconds old. `levels` is read at the first need,
    /// and kept for the tasks that start together.
    pub(super) fn can_fit(&self, task: &Assignment, levels: &mut Option<MemoryLevels>) -> bool {
        let Some(bytes) = task.loan_bytes else { return true };
        let Some(terms) = self.terms() else { return false };
        levels.get_or_insert_with(|| sampler::memory(&self.runs, &terms).0).admit(bytes)
    }

    /// Takes a sample if one is due, and says how long it is until the next.
    pub(super) fn sample_if_due(
        &self,
        last: &mut Option<Instant>,
    ) -> (Option<NodeSample>, Duration) {
        let pause = Duration::from_millis(self.terms().map_or(0, |terms| terms.sample_ms));
        let is_due = last.is_none_or(|then| then.elapsed() >= pause);
        let sample = is_due.then(|| self.sample()).flatten();
        if sample.is_some() {
            *last = Some(Instant::now());
        }
        (sample, last.map_or(CPU_SPAN_MIN, |then| pause.saturating_sub(then.elapsed())))
    }

    pub(super) fn sample(&self) -> Option<NodeSample> {
        self.sampler.lock().sample(&self.runs, &self.terms()?)
    }

    pub(super) fn terms(&self) -> Option<NodeTerms> {
        *self.terms.lock()
    }

    /// Takes on the server's terms, and saves them for an agent that starts again while the server
    /// is down.
    pub(super) fn accept(&self, terms: NodeTerms) {
        let earlier = self.terms.lock().replace(terms);
        if earlier != Some(terms)
            && let Err(error) = self.runs.home.save_terms(&terms)
        {
            tracing::error!("{}", in_one_line(&error));
        }
    }
}

/// The tasks to evict for `excess` bytes: those that are stopping already, and then the newest.
fn choose(table: &Table, memory: &BTreeMap<u64, i64>, excess: i64) -> Vec<(u64, Usage)> {
    let mut loans: Vec<_> = table.runs.iter().rev().filter(|(_, run)| run.is_on_loan()).collect();
    loans.sort_by_key(|(_, run)| (!run.is_evicted, !run.is_stopping));
    let measured = loans.into_iter().filter_map(|(&placement, _)| {
        let used = Usage { cpu: 0, memory: *memory.get(&placement)? };
        Some(((placement, used), used))
    });
    victims(Usage { cpu: 0, memory: excess }, measured).map(|(victim, _)| victim).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_loan_that_is_stopping_goes_before_the_newest_and_a_guaranteed_task_never() {
        let run =
            |is_opportunistic, is_stopping| Run { is_opportunistic, is_stopping, ..Run::default() };
        let runs = [run(true, true), run(true, false), run(true, false), run(false, true)];
        let table = Table { runs: (0..).zip(runs).collect(), ..Table::default() };
        let memory = (0..4).map(|placement| (placement, 10)).collect();
        let chosen = |excess| -> Vec<_> {
            choose(&table, &memory, excess).into_iter().map(|(placement, _)| placement).collect()
        };
        assert_eq!([0, 10, 11, 99].map(chosen), [vec![], vec![0], vec![0, 2], vec![0, 2, 1]]);
    }
}
