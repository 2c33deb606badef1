//! The blobs in a redb file. Every call is one short transaction, so that none holds up a commit.

use std::fs::File;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::sync::Arc;

use allotter_actors::model::Variables;
use parking_lot::{Mutex, MutexGuard};
use redb::backends::FileBackend;
use redb::{
    Builder, Database, ReadableDatabase, ReadableTable, ReadableTableMetadata, TableDefinition,
    WriteTransaction,
};

use super::Error;
use super::format::VERSION;
use super::overlay::Overlay;

pub const STATE_FILE: &str = "state.redb";

const BLOBS: TableDefinition<Key, &[u8]> = TableDefinition::new("blobs");
const META: TableDefinition<&str, u64> = TableDefinition::new("meta");
/// Only a backup has these two tables. The second has the bytes of the history's file, in parts.
const ENVIRONMENTS: TableDefinition<u64, &[u8]> = TableDefinition::new("environments");
const HISTORY: TableDefinition<u64, &[u8]> = TableDefinition::new("history");
const FORMAT: &str = "format";
/// The last batch that the snapshot in force stands for, or 0.
const SNAPSHOT: &str = "snapshot";

/// Blobs are read once, so only the tree above them is worth keeping.
const CACHE_BYTES: usize = 16 << 20;

/// A transaction reads or removes about this much at most.
const BYTES_AT_ONCE: usize = 1 << 20;
const BLOBS_AT_ONCE: usize = 1024;

/// [`LOG`] and a batch's number, from 1; or a snapshot's last batch and the number of a part of it.
pub(super) type Key = (u64, u64);
pub(super) type Keys = RangeInclusive<Key>;
pub(super) type Row = (Key, Vec<u8>);

pub(super) const LOG: u64 = u64::MAX;

/// The batches up to `snapshot` are in the snapshot, and those from there to `last` in the log.
#[derive(Clone, Copy, Debug, Default)]
pub struct Extent {
    pub snapshot: u64,
    pub last: u64,
}

impl Extent {
    pub(super) fn snapshot_keys(self) -> Keys {
        (self.snapshot, 0)..=(self.snapshot, u64::MAX)
    }

    pub(super) fn log_keys(self) -> Keys {
        (LOG, self.snapshot + 1)..=(LOG, self.last)
    }
}

#[derive(Debug)]
pub(super) struct BlobStore {
    database: Mutex<Option<Database>>,
    /// Opened at the first call, and after a failed one: redb then takes no more.
    path: Option<PathBuf>,
}

fn builder() -> Builder {
    let mut builder = Builder::new();
    builder.set_cache_size(CACHE_BYTES).set_check_integrity_on_open(true);
    builder
}

impl BlobStore {
    pub fn at(path: PathBuf) -> Self {
        Self { database: Mutex::new(None), path: Some(path) }
    }

    /// Checks every page and the format version. The file is never written.
    pub fn inspect(file: File) -> Result<Self, Error> {
        if file.metadata()?.len() == 0 {
            return Err(Error::Damaged("it is empty".into()));
        }
        let blob_store = Self::over(Overlay::new(file)?)?;
        match blob_store.meta(FORMAT)? {
            1..=VERSION => Ok(blob_store),
            other => Err(Error::UnknownVersion(other)),
        }
    }

    /// Creates a database in an empty file.
    pub fn create(file: File) -> Result<Self, Error> {
        let blob_store = Self::over(FileBackend::new(file))?;
        blob_store.write(|transaction| {
            transaction.open_table(BLOBS)?;
            transaction.open_table(META)?.insert(FORMAT, VERSION)?;
            Ok(())
        })?;
        blob_store.adopt_snapshot(0)?;
        Ok(blob_store)
    }

    fn over(backend: impl redb::StorageBackend) -> Result<Self, Error> {
        let database = builder().create_with_backend(backend).map_err(redb::Error::from)?;
        Ok(Self { database: Mutex::new(Some(database)), path: None })
    }

    /// Later calls never return.
    pub fn close(&self) -> Result<(), Error> {
        let database = MutexGuard::leak(self.database.lock()).take();
        Ok(database.map_or(Ok(()), Database::close).map_err(redb::Error::from)?)
    }

    /// Opens the path again, after another file has taken the place of this one.
    pub fn reopen(&self) {
        self.database.lock().take();
    }

    pub fn version(&self) -> Result<u64, Error> {
        self.meta(FORMAT)
    }

    /// The environments in a backup.
    pub fn environments(&self) -> Result<Vec<Variables>, Error> {
        let encoded = self.with(|database| {
            let transaction = database.begin_read()?;
            let table = match transaction.open_table(ENVIRONMENTS).map_err(redb::Error::from) {
                Err(redb::Error::TableDoesNotExist(_)) => return Ok(Vec::new()),
                table => table?,
            };
            table.iter()?.map(|row| Ok(row?.1.value().to_vec())).collect()
        })?;
        encoded.into_iter().map(|bytes: Vec<u8>| Ok(postcard::from_bytes(&bytes)?)).collect()
    }

    pub fn put_environments(&self, environments: &[Arc<Variables>]) -> Result<(), Error> {
        self.write(|transaction| {
            let mut table = transaction.open_table(ENVIRONMENTS)?;
            for variables in environments {
                let bytes = postcard::to_stdvec(variables).expect("a vector takes any bytes");
                table.insert(table.len()?, &bytes[..])?;
            }
            Ok(())
        })
    }

    pub fn history_part(&self, number: u64) -> Result<Option<Vec<u8>>, Error> {
        self.with(|database| {
            match database.begin_read()?.open_table(HISTORY).map_err(redb::Error::from) {
                Err(redb::Error::TableDoesNotExist(_)) => Ok(None),
                table => Ok(table?.get(number)?.map(|part| part.value().to_vec())),
            }
        })
    }

    pub fn append_history_parts<'a>(
        &self,
        parts: impl Iterator<Item = &'a [u8]>,
    ) -> Result<(), Error> {
        self.write(|transaction| {
            let mut table = transaction.open_table(HISTORY)?;
            for part in parts {
                table.insert(table.len()?, part)?;
            }
            Ok(())
        })
    }

    pub fn extent(&self) -> Result<Extent, Error> {
        let snapshot = self.meta(SNAPSHOT)?;
        let last = self.with(|database| {
            Ok(database.begin_read()?.open_table(BLOBS)?.last()?.map(|(key, _)| key.value()))
        })?;
        let last = last.filter(|&(part, _)| part == LOG).map_or(snapshot, |(_, batch)| batch);
        Ok(Extent { snapshot, last })
    }

    pub fn adopt_snapshot(&self, last_batch: u64) -> Result<(), Error> {
        self.write(|transaction| {
            transaction.open_table(META)?.insert(SNAPSHOT, last_batch)?;
            Ok(())
        })
    }

    /// Writes the rows with one sync. They are on disk when this returns.
    pub fn put(&self, rows: &[Row]) -> Result<(), Error> {
        self.write(|transaction| {
            let mut table = transaction.open_table(BLOBS)?;
            rows.iter().try_for_each(|(key, blob)| table.insert(key, &blob[..]).map(drop))?;
            Ok(())
        })
    }

    /// Gives `take` the rows in order, some at a time and never none.
    pub fn scan<E: From<Error>>(
        &self,
        keys: Keys,
        mut take: impl FnMut(Vec<Row>) -> Result<(), E>,
    ) -> Result<(), E> {
        let (mut from, to) = keys.into_inner();
        while from <= to {
            let rows = self.first_rows(from..=to)?;
            let Some(&((part, number), _)) = rows.last() else { break };
            from = (part, number + 1);
            take(rows)?;
        }
        Ok(())
    }

    pub fn remove(&self, keys: Keys) -> Result<(), Error> {
        self.scan(keys, |rows| {
            self.write(|transaction| {
                let some = rows[0].0..=rows[rows.len() - 1].0;
                Ok(transaction.open_table(BLOBS)?.retain_in(some, |_, _| false)?)
            })
        })
    }

    fn first_rows(&self, keys: Keys) -> Result<Vec<Row>, Error> {
        self.with(|database| {
            let table = database.begin_read()?.open_table(BLOBS)?;
            let (mut rows, mut bytes) = (Vec::new(), 0);
            for row in table.range(keys)?.take(BLOBS_AT_ONCE) {
                let (key, blob) = row?;
                rows.push((key.value(), blob.value().to_vec()));
                bytes += blob.value().len();
                if bytes >= BYTES_AT_ONCE {
                    break;
                }
            }
            Ok(rows)
        })
    }

    fn meta(&self, key: &str) -> Result<u64, Error> {
        let value = self.with(|database| {
            Ok(database.begin_read()?.open_table(META)?.get(key)?.map(|value| value.value()))
        });
        value?.ok_or_else(|| Error::Damaged(format!("it has no `{key}`")))
    }

    fn write(
        &self,
        change: impl FnOnce(&WriteTransaction) -> Result<(), redb::Error>,
    ) -> Result<(), Error> {
        self.with(|database| {
            let transaction = database.begin_write()?;
            change(&transaction)?;
            Ok(transaction.commit()?)
        })
    }

    fn with<T>(&self, work: impl FnOnce(&Database) -> Result<T, redb::Error>) -> Result<T, Error> {
        let mut slot = self.database.lock();
        let database = match (slot.take(), &self.path) {
            (Some(database), _) => database,
            (None, Some(path)) => builder().open(path).map_err(redb::Error::from)?,
            (None, None) => return Err(redb::Error::PreviousIo.into()),
        };
        let value = work(&database)?;
        *slot = Some(database);
        // Or a snapshot's next call would get in ahead of a commit that waits.
        MutexGuard::unlock_fair(slot);
        Ok(value)
    }
}
