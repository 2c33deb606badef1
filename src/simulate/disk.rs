//! What a server would have stored, in its format, for a simulation that restarts.

use allotter_actors::model::Event;
use allotter_actors::recovery::{Condenser, Record, records_of};

use crate::spec::Catalog;
use crate::store::{Decoder, Encoder, Error, TAIL_BYTES, parts};

#[derive(Debug, Default)]
pub struct Disk {
    blobs: Vec<Vec<u8>>,
    /// A smaller log gets no snapshot.
    snapshot_bytes_min: usize,
}

impl Disk {
    /// Starts with these records and, as a server does, makes no snapshot of a short log.
    pub fn of_server(records: &[Record], catalog: &Catalog) -> Self {
        let blobs =
            Encoder::blob(catalog, records.iter().cloned(), usize::MAX).into_iter().collect();
        Self { blobs, snapshot_bytes_min: TAIL_BYTES }
    }

    pub fn commit(&mut self, batch: &[Event], catalog: &Catalog) {
        self.blobs.extend(Encoder::blob(catalog, records_of(batch).into_iter(), usize::MAX));
    }

    /// The older half first becomes a snapshot, so that a restart meets both that and a log.
    pub fn read_back(&mut self, catalog: &Catalog) -> Result<Vec<Record>, Error> {
        if self.blobs.iter().map(Vec::len).sum::<usize>() < self.snapshot_bytes_min {
            return read(&self.blobs, catalog);
        }
        let older = ..self.blobs.len().div_ceil(2);
        let mut condenser = Condenser::default();
        condenser.extend(read(&self.blobs[older], catalog)?);
        self.blobs.splice(older, parts(condenser, catalog));
        read(&self.blobs, catalog)
    }
}

fn read(blobs: &[Vec<u8>], catalog: &Catalog) -> Result<Vec<Record>, Error> {
    let (mut decoder, mut records) = (Decoder::new(catalog), Vec::new());
    for blob in blobs {
        records.extend(decoder.read(blob)?);
    }
    Ok(records)
}
