//! Sends output and ends to the server, and keeps them until it has taken them.

use std::collections::BTreeSet;

use super::folder::Ending;
use super::protocol::{End, NodeReport, Output, Setback};
use super::retries::Retries;
use super::runs::Run;
use super::{Agent, Stream};

/// Of output in one report, shared evenly.
const BYTES_MAX: u64 = 2 << 20;
const RUNS_MAX: usize = 1024;

impl Agent {
    pub(super) fn report_for_ever(&self) -> ! {
        let mut retries = Retries::default();
        loop {
            self.runs
                .changed
                .wait_while(&mut self.runs.table.lock(), |table| table.news.is_empty());
            match self.report() {
                Ok(()) => retries.succeed(),
                Err(setback) => retries.pause_after("cannot report to the server", &setback),
            }
        }
    }

    fn report(&self) -> Result<(), Setback> {
        let _reporting = self.reporting.lock();
        let mut table = self.runs.table.lock();
        let news: Vec<_> = std::iter::from_fn(|| table.news.pop_first()).take(RUNS_MAX).collect();
        let with_run = |&placement| Some((placement, table.runs.get(&placement)?.clone()));
        let runs: Vec<_> = news.iter().filter_map(with_run).collect();
        drop(table);

        let (agent, share) =
            (self.identity.lock().agent.clone(), BYTES_MAX / 2 / news.len().max(1) as u64);
        let mut report = NodeReport { agent, output: Vec::new(), ends: Vec::new(), sample: None };
        let mut unfinished = BTreeSet::new();
        for (placement, run) in &runs {
            if !self.gather(*placement, run, share, &mut report) {
                unfinished.insert(*placement);
            }
        }
        if report.output.is_empty() && report.ends.is_empty() {
            return Ok(());
        }
        if report.ends.iter().any(|end| end.evicted) {
            report.sample = self.sample();
        }
        let streams: Vec<_> = report.output.iter().map(|one| (one.placement, one.stream)).collect();
        let ended: Vec<_> = report.ends.iter().map(|end| end.placement).collect();
        let taken = self.link.report(self.name(), report);
        let taken = taken.inspect_err(|_| self.runs.table.lock().news.extend(news))?;

        let mut table = self.runs.table.lock();
        table.news.append(&mut unfinished);
        for ((placement, stream), length) in streams.into_iter().zip(taken.lengths) {
            if let Some(run) = table.runs.get_mut(&placement) {
                let start = run.log_offsets[stream as usize];
                run.sent[stream as usize] = length.unwrap_or(u64::MAX).saturating_sub(start);
            }
        }
        table.runs.retain(|placement, _| ended.binary_search(placement).is_err());
        drop(table);
        ended.into_iter().for_each(|placement| self.runs.home.remove(placement));
        Ok(())
    }

    /// Adds up to `share` bytes of each stream, and says whether that was all.
    fn gather(&self, placement: u64, run: &Run, share: u64, report: &mut NodeReport) -> bool {
        let mut is_all = true;
        for stream in Stream::BOTH {
            let log = self.runs.home.run(placement).log(stream);
            let mut add = |offset: u64, bytes| {
                let offset = offset.saturating_add(run.log_offsets[stream as usize]);
                report.output.push(Output { placement, stream, offset, bytes });
            };
            let (length, sent) = (log.length(), run.sent[stream as usize]);
            match if sent < length { log.read(sent, share) } else { Ok(None) } {
                Ok(Some((offset, bytes))) => {
                    is_all &= offset + bytes.len() as u64 >= length;
                    add(offset, bytes);
                }
                Ok(None) => {}
                Err(error) => tracing::error!("cannot read {}: {error}", log.0.display()),
            }
            if let Some(remark) = run.remark.as_ref().filter(|_| is_all && stream == Stream::Stderr)
            {
                add(length, format!("allotter: {remark}\n").into_bytes());
            }
        }
        let exit_code = match run.ending.filter(|_| is_all) {
            None => return is_all,
            Some(Ending::Exited(code)) => Some(code),
            Some(Ending::Lost | Ending::Evicted) => None,
        };
        let (evicted, peak) = (run.ending == Some(Ending::Evicted), run.peak.map(Into::into));
        report.ends.push(End { placement, exit_code, evicted, peak });
        true
    }
}
