//! Sends output and ends to the server, and keeps them until it has taken them.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::folder::{RunOutcome, SupervisorCommand};
use super::protocol::{End, LinkError, NodeReport, Output};
use super::retries::Retries;
use super::runs::{Run, Table};
use super::{Agent, Stream};

/// The most output in one report. It is shared evenly among the streams.
const BYTES_MAX: u64 = 2 << 20;
const RUNS_MAX: usize = 1024;

/// Output that the server held back is offered again after the first pause, and ever less often
/// while it takes none. Only this much of it is sent then.
const HELD_BACK_PAUSE_MIN: Duration = Duration::from_millis(2);
const HELD_BACK_PAUSE_MAX: Duration = Duration::from_millis(250);
const HELD_BACK_BYTES: u64 = 1024;

/// One stream's part of a report.
struct Offered {
    placement: u64,
    stream: Stream,
    /// The offset in the task's log at which this part ends.
    end: u64,
}

impl Run {
    /// Each offer comes with the length that the server's log then had, unless it wants no more.
    fn note_taken(&mut self, taken: &[(&Offered, Option<u64>)]) {
        let sent_before = self.sent;
        for &(offered, length) in taken {
            let (stream, length) = (offered.stream as usize, length.unwrap_or(u64::MAX));
            self.sent[stream] = length.saturating_sub(self.log_offsets[stream]);
            self.is_held_back[stream] = length < offered.end;
        }
        let pause =
            if self.sent == sent_before { self.held_back_pause * 2 } else { Duration::ZERO };
        self.held_back_pause = pause.clamp(HELD_BACK_PAUSE_MIN, HELD_BACK_PAUSE_MAX);
    }
}

impl Agent {
    pub(super) fn report_for_ever(&self) -> ! {
        let mut retries = Retries::default();
        loop {
            self.await_news();
            match self.report() {
                Ok(()) => retries.succeed(),
                Err(link_error) => retries.pause_after("cannot report to the server", &link_error),
            }
        }
    }

    fn await_news(&self) {
        let mut table = self.runs.table.lock();
        let is_quiet = |table: &mut Table| table.news.is_empty();
        match table.held_back.values().min().copied() {
            Some(due) => drop(self.runs.changed.wait_while_until(&mut table, is_quiet, due)),
            None => self.runs.changed.wait_while(&mut table, is_quiet),
        }
        let (Table { news, held_back, .. }, now) = (&mut *table, Instant::now());
        news.extend(held_back.extract_if(.., |_, due| *due <= now).map(|(placement, _)| placement));
    }

    fn report(&self) -> Result<(), LinkError> {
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
        let offer = |&Output { placement, stream, offset, ref bytes, .. }: &Output| Offered {
            placement,
            stream,
            end: offset + bytes.len() as u64,
        };
        let offered: Vec<_> = report.output.iter().map(offer).collect();
        let ended: Vec<_> = report.ends.iter().map(|end| end.placement).collect();
        let taken = self.link.report(self.name(), report);
        let taken = taken.inspect_err(|_| self.runs.table.lock().news.extend(news))?;

        let mut table = self.runs.table.lock();
        for placement in &ended {
            table.runs.remove(placement);
        }
        let mut lengths = taken.lengths.into_iter();
        for streams in offered.chunk_by(|one, next| one.placement == next.placement) {
            let taken: Vec<_> = streams.iter().zip(lengths.by_ref()).collect();
            let placement = streams[0].placement;
            let Some(run) = table.runs.get_mut(&placement) else { continue };
            run.note_taken(&taken);
            // It may have ended since.
            let _ = self.runs.home.run(placement).send_command(SupervisorCommand::Sent(run.sent));
            let is_held_back = |offered: &Offered| run.is_held_back[offered.stream as usize];
            let offer_at = Instant::now() + run.held_back_pause;
            if streams.iter().all(is_held_back) {
                unfinished.remove(&placement);
            }
            if streams.iter().any(is_held_back) {
                table.held_back.insert(placement, offer_at);
            }
        }
        table.news.append(&mut unfinished);
        drop(table);
        ended.into_iter().for_each(|placement| self.runs.home.remove(placement));
        Ok(())
    }

    /// Adds up to `share` bytes of each stream, and says whether that was all.
    fn gather(&self, placement: u64, run: &Run, share: u64, report: &mut NodeReport) -> bool {
        let folder = self.runs.home.run(placement);
        let can_wait = run.is_attached && run.ending.is_none();
        let written = run.ending.and_then(|_| folder.output_lengths()).unwrap_or_default();
        let mut is_all = true;
        for stream in Stream::BOTH {
            let (log, index) = (folder.log(stream), stream as usize);
            let mut add = |offset: u64, bytes| {
                let offset = offset.saturating_add(run.log_offsets[index]);
                report.output.push(Output { placement, stream, offset, bytes, can_wait });
            };
            let (stored, sent) = (log.length(), run.sent[index]);
            let length = stored.max(written[index]);
            let share = if can_wait && run.is_held_back[index] { HELD_BACK_BYTES } else { share };
            let read = if sent < stored { log.read(sent, share) } else { Ok(None) };
            match read {
                Ok(Some((offset, bytes))) => {
                    is_all &= offset + bytes.len() as u64 >= length;
                    add(offset, bytes);
                }
                Ok(None) if sent >= length => {}
                unreadable => {
                    if let Err(error) = unreadable {
                        tracing::error!("cannot read {}: {error}", log.0.display());
                    }
                    // The gap shows in the server's log as a cut.
                    add(length, Vec::new());
                }
            }
            if let Some(remark) = run.remark.as_ref().filter(|_| is_all && stream == Stream::Stderr)
            {
                add(length, format!("allotter: {remark}\n").into_bytes());
            }
        }
        let Some(ending) = run.ending.filter(|_| is_all) else { return is_all };
        let incident =
            if let RunOutcome::Incident(incident, _) = ending { Some(incident) } else { None };
        report.ends.push(End {
            placement,
            exit_code: ending.exit_code(),
            evicted: ending == RunOutcome::Evicted,
            incident,
            reason: incident.and_then(|_| run.remark.clone().or_else(|| folder.reason())),
            peak: run.peak.map(Into::into),
            cpu_micros: run.final_usage.and_then(|it| it.cpu_time.as_micros().try_into().ok()),
            signal: run.final_usage.and_then(|it| it.signal),
        });
        true
    }
}
