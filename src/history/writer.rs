//! A recorder and the file that its changes go to. The rows and the progress change in one
//! transaction, so after a crash the file says exactly which batches it has.

use allotter_actors::model::Seq;
use rusqlite::{Connection, TransactionBehavior};

use super::amounts::Units;
use super::progress::Progress;
use super::recorder::Recorder;
use super::samples::{Sampled, Samples};
use super::{Error, resumption, retention, rows};
use crate::spec::Catalog;

#[derive(Debug)]
pub(super) struct Writer {
    connection: Connection,
    pub recorder: Recorder,
    /// As it is on disk, but for `batch`, which is the last that the recorder has taken.
    pub progress: Progress,
}

impl Writer {
    /// For a recorder that has taken the batches that the file has.
    pub fn continuing(
        connection: Connection,
        mut recorder: Recorder,
        progress: Progress,
    ) -> Result<Self, Error> {
        recorder.take_samples(&stored_samples(&connection, &progress)?);
        recorder.clear_changes();
        Ok(Self { connection, recorder, progress })
    }

    /// For a log of which the file has nothing. `old` is the progress under another, if there was one.
    pub fn starting(
        mut connection: Connection,
        old: Option<Progress>,
        begins_at: i64,
    ) -> Result<Self, Error> {
        let progress = match old {
            Some(old) => {
                let transaction =
                    connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
                let progress = resumption::end_all(&transaction, &old)?;
                progress.save(&transaction)?;
                transaction.commit()?;
                progress
            }
            None => Progress { begins_at, ..Progress::default() },
        };
        Ok(Self { connection, recorder: Recorder::new(progress.resumed_at), progress })
    }

    /// `complete_at` is a time up to which the recorder has all records, if that is later than its last.
    pub fn write(
        &mut self,
        catalog: &Catalog,
        samples: &Samples,
        complete_at: Option<i64>,
    ) -> Result<(), Error> {
        self.recorder.take_last_samples(samples);
        let latest = self.recorder.latest.max(self.progress.written_at);
        let written_at = complete_at.map_or(latest, |at| at.max(latest));
        let progress = Progress { written_at, counts: self.recorder.counts, ..self.progress };
        let transaction =
            self.connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        Units::save(&transaction, catalog)?;
        rows::write(&transaction, &self.recorder, &progress)?;
        progress.save(&transaction)?;
        transaction.commit()?;
        self.progress = progress;
        self.recorder.clear_changes();
        Ok(())
    }

    /// See [`retention::delete_oldest_day`]. Everything that the recorder has taken must have been written.
    pub fn delete_oldest_day(&mut self, keep_from: i64) -> Result<(), Error> {
        let transaction =
            self.connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        if let Some(end) = retention::delete_oldest_day(&transaction, keep_from)? {
            let progress =
                Progress { begins_at: end.max(self.progress.begins_at), ..self.progress };
            progress.save(&transaction)?;
            transaction.commit()?;
            self.progress = progress;
        }
        Ok(())
    }
}

/// What the running tasks had been measured to use when they were last written.
fn stored_samples(connection: &Connection, progress: &Progress) -> rusqlite::Result<Samples> {
    let mut select = connection.prepare(
        "SELECT id - ?, mean_cpu * sampled_seconds, mean_memory * sampled_seconds, sampled_seconds
        FROM runs WHERE ended_at IS NULL AND sampled_seconds > 0",
    )?;
    let samples = Samples::default();
    for row in select.query_map([progress.run_offset], |row| row.try_into())? {
        let (placement, cpu, memory, seconds): (i64, _, _, _) = row?;
        samples.add([(Seq(placement.cast_unsigned()), Sampled { cpu, memory, seconds })]);
    }
    Ok(samples)
}
