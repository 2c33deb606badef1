//! Reads the stored records back while commits go on, for the history that follows them.

use std::ops::RangeInclusive;
use std::sync::atomic::Ordering;

use allotter_actors::recovery::Record;

use super::blob_store::{Keys, LOG};
use super::{Decoder, Error, Extent, Store};
use crate::spec::Catalog;

impl Store {
    /// Keeps every later batch whole in the log. Call it before the first commit, and then only with
    /// higher numbers.
    pub fn keep_batches_after(&self, batch: u64) {
        self.condensable.store(batch, Ordering::Release);
    }

    /// What had been committed when the store was opened.
    pub fn extent_at_start(&self) -> Extent {
        self.extent_at_start
    }

    /// What has been committed so far.
    pub fn extent(&self) -> Result<Extent, Error> {
        self.blob_store.extent()
    }

    /// Names every resource in what was committed before the call.
    pub fn catalog(&self) -> Catalog {
        self.catalog.lock().clone()
    }

    /// Gives `take` the records of the snapshot and of the log, blob by blob. All batches after that
    /// snapshot must be [kept](Store::keep_batches_after).
    pub fn read_up_to(
        &self,
        extent: Extent,
        catalog: &Catalog,
        mut take: impl FnMut(Vec<Record>),
    ) -> Result<(), Error> {
        [extent.snapshot_keys(), extent.log_keys()].into_iter().try_for_each(|keys| {
            self.read(keys, catalog, |_, records| {
                take(records);
                Ok(())
            })
        })
    }

    /// Gives `take` the number and the records of each of these batches, which must be [kept](Store::keep_batches_after).
    pub fn read_batches<E: From<Error>>(
        &self,
        batches: RangeInclusive<u64>,
        catalog: &Catalog,
        take: impl FnMut(u64, Vec<Record>) -> Result<(), E>,
    ) -> Result<(), E> {
        self.read((LOG, *batches.start())..=(LOG, *batches.end()), catalog, take)
    }

    fn read<E: From<Error>>(
        &self,
        keys: Keys,
        catalog: &Catalog,
        mut take: impl FnMut(u64, Vec<Record>) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut decoder = Decoder::new(catalog);
        self.blob_store.scan(keys, |rows| {
            rows.into_iter().try_for_each(|((_, number), blob)| take(number, decoder.read(&blob)?))
        })
    }
}
