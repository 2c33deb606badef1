//! The scheduler's meters as the bytes that one leader leaves for the next: the store's encoding, gzipped.

use std::io::{Read, Write};
use std::sync::Arc;

use allotter_actors::model::{Command, Reading, Scope};
use allotter_actors::recovery::Record;
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;

use crate::spec::Catalog;
use crate::store::{Decoder, Encoder};

/// A ConfigMap holds 1 MiB.
const PACKED_BYTES_MAX: usize = 1_000_000;
const UNPACKED_BYTES_MAX: usize = 64 << 20;

#[derive(Debug)]
pub struct PackedMeters {
    pub bytes: Vec<u8>,
    /// Meters for which there was no room.
    pub left_out: usize,
}

/// Where not all fit, users are left out before groups and groups before queues, and of each kind
/// those first that have held least.
pub fn pack(partitions: Vec<(Arc<str>, Vec<Reading>)>, catalog: &Catalog) -> PackedMeters {
    let mut meters = Vec::new();
    for (partition, readings) in partitions {
        meters.extend(readings.into_iter().map(|reading| (partition.clone(), reading)));
    }
    meters.sort_by_cached_key(|(_, reading)| rank(reading, catalog));
    let mut kept = meters.len();
    loop {
        let records = meters[..kept].iter().cloned();
        let records = records.map(|(partition, reading)| Record::Meter { partition, reading });
        let blob = Encoder::blob(catalog, records, usize::MAX).unwrap_or_default();
        let mut packer = GzEncoder::new(Vec::new(), Compression::default());
        let packed = packer.write_all(&blob).and_then(|()| packer.finish());
        let bytes = packed.expect("a vector takes any bytes");
        if bytes.len() <= PACKED_BYTES_MAX && blob.len() <= UNPACKED_BYTES_MAX {
            return PackedMeters { bytes, left_out: meters.len() - kept };
        }
        kept = (kept * PACKED_BYTES_MAX / bytes.len()).min(kept * 19 / 20);
    }
}

fn rank(Reading { name, totals, .. }: &Reading, catalog: &Catalog) -> (u8, i64) {
    let kind = match name.as_ref().map(|name| &name.scope) {
        None => 0,
        Some(Scope::Queue | Scope::Namespace(_)) => 1,
        Some(Scope::Group(_)) => 2,
        Some(Scope::User(_)) => 3,
    };
    let units = totals.iter().map(|one| one.decayed / catalog.kind(one.resource).unit_seconds(1.0));
    (kind, -(units.sum::<f64>() * 3600.0) as i64)
}

/// The commands that restore them. A resource that the catalog lacks is left out.
pub fn unpack(bytes: &[u8], catalog: &Catalog) -> Result<Vec<Command>, String> {
    let mut blob = Vec::new();
    let mut unpacker = GzDecoder::new(bytes).take(UNPACKED_BYTES_MAX as u64 + 1);
    unpacker.read_to_end(&mut blob).map_err(|error| error.to_string())?;
    match blob.len() {
        0 => return Ok(Vec::new()),
        1..=UNPACKED_BYTES_MAX => {}
        _ => return Err("they are too large".into()),
    }
    let mut partitions = std::collections::BTreeMap::<_, Vec<_>>::new();
    for record in Decoder::new(catalog).read(&blob).map_err(|error| error.to_string())? {
        let Record::Meter { partition, reading } = record else {
            return Err("a record is not that of a meter".into());
        };
        partitions.entry(partition).or_default().push(reading);
    }
    let restore = |(partition, readings)| Command::RestoreMeters { partition, readings };
    Ok(partitions.into_iter().map(restore).collect())
}

#[cfg(test)]
mod tests {
    use allotter_actors::model::{LimitName, QueuePath, ResourceId, ResourceTime, Time};

    use super::*;

    fn reading(scope: Scope, seconds: f64) -> Reading {
        let total = |resource: ResourceId| {
            let decayed = seconds * 1000.0 / (resource.index() as f64 + 1.3);
            ResourceTime {
                resource,
                decayed,
                spent: [1.7, 2.9, 3.1].map(|n| decayed.powf(1.0 / n)),
            }
        };
        let name = Some(Arc::new(LimitName { queue: QueuePath::new("q"), scope }));
        Reading { name, at: Time::ZERO, totals: ResourceId::all().take(4).map(total).collect() }
    }

    fn round_trip(readings: Vec<Reading>) -> (Vec<Reading>, usize) {
        let packed = pack(vec![("default".into(), readings)], &Catalog::default());
        assert!(packed.bytes.len() <= 1 << 20);
        match unpack(&packed.bytes, &Catalog::default()).unwrap().pop() {
            Some(Command::RestoreMeters { readings, .. }) => (readings, packed.left_out),
            _ => (Vec::new(), packed.left_out),
        }
    }

    #[test]
    fn meters_come_back_as_they_were() {
        for readings in [vec![], vec![reading(Scope::Queue, 9.0)]] {
            assert_eq!(round_trip(readings.clone()), (readings, 0));
        }
    }

    #[test]
    fn the_users_that_have_held_least_are_left_out_of_a_full_config_map() {
        let user = |number: u32| reading(Scope::User(format!("u{number}")), number.into());
        let queue = reading(Scope::Queue, 1.0);
        let (kept, left_out) = round_trip((1..=12_000).map(user).chain([queue.clone()]).collect());
        assert!(left_out > 0 && kept.len() > 7000, "{left_out} were left out");
        assert_eq!((kept.len() + left_out, &kept[..2]), (12_001, &[queue, user(12_000)][..]));
    }

    #[test]
    fn damaged_bytes_are_an_error() {
        let readings = vec![("default".into(), vec![reading(Scope::Queue, 9.0)])];
        let mut bytes = pack(readings, &Catalog::default()).bytes;
        assert!(unpack(&bytes[..bytes.len() - 1], &Catalog::default()).is_err());
        bytes[40] ^= 1;
        assert!(unpack(&bytes, &Catalog::default()).is_err());
    }
}
