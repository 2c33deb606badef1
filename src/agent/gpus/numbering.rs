//! Which GPU each of the node's device numbers stands for.
//!
//! The server books shares of the numbers from 0 up to the node's count. No GPU is overbooked as
//! long as all the tasks on it have it under one number, whatever else has changed.

use serde::{Deserialize, Serialize};

use super::smi::GpuDevice;

/// One GPU of a running task.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Held {
    pub number: u32,
    /// An entry of `CUDA_VISIBLE_DEVICES`.
    pub name: String,
}

/// The entries of a `CUDA_VISIBLE_DEVICES`, which CUDA reads up to a negative number.
pub(super) fn entries(list: &str) -> Vec<String> {
    let names = list.split(',').map(str::trim);
    names.take_while(|name| !name.is_empty() && !name.starts_with('-')).map(Into::into).collect()
}

/// Replaces an index by the UUID of the card that has it now, and says whether it did.
pub(super) fn pin(name: &mut String, cards: &[GpuDevice]) -> bool {
    let Some(card) = cards.iter().find(|card| name.parse() == Ok(card.index)) else { return false };
    name.clone_from(&card.uuid);
    true
}

/// The GPUs that the node may use, in order. Without `cards`, nothing can be checked, and the names
/// are the `allowed` ones or else indices, for as many as `stated`.
pub(super) fn usable(
    cards: &[GpuDevice],
    allowed: Option<&[String]>,
    stated: Option<usize>,
) -> Vec<String> {
    let most = stated.unwrap_or(if cards.is_empty() { 0 } else { usize::MAX });
    let names: Vec<String> = match allowed {
        Some(allowed) => allowed.iter().flat_map(|name| devices_named(name, cards)).collect(),
        None if cards.is_empty() => (0..most).map(|index| index.to_string()).collect(),
        None => cards.iter().flat_map(|card| card.devices.clone()).collect(),
    };
    let mut distinct = Vec::new();
    for name in names {
        if distinct.len() < most && !distinct.contains(&name) {
            distinct.push(name);
        }
    }
    distinct
}

/// The GPU of each number that can be offered. A GPU that is held under a number beyond those is
/// left out until its tasks have ended.
pub(super) fn by_number(usable: &[String], held: &[Held], cards: &[GpuDevice]) -> Vec<String> {
    let holders = |device: &String| -> Vec<u32> {
        let on_it = held.iter().filter(|held| may_be(&held.name, device, cards));
        on_it.map(|held| held.number).collect()
    };
    let (free, busy): (Vec<_>, Vec<_>) = usable
        .iter()
        .map(|device| (device, holders(device)))
        .partition(|(_, numbers)| numbers.is_empty());
    let mut free = free.iter();
    let device_of = |number: u32| {
        let own = busy.iter().find(|(_, numbers)| numbers.iter().all(|&other| other == number));
        own.or_else(|| free.next()).map(|&(device, _)| device.clone())
    };
    (0..).map_while(device_of).collect()
}

/// The index of the card that a device is, or is a part of.
pub(super) fn index_of(device: &str, cards: &[GpuDevice]) -> Option<u32> {
    let card = cards.iter().find(|card| card.devices.iter().any(|own| own == device));
    card.map(|card| card.index).or_else(|| device.parse().ok())
}

/// CUDA takes the start of a UUID for the whole. A card in MIG mode stands for its MIG devices.
fn devices_named(name: &str, cards: &[GpuDevice]) -> Vec<String> {
    if cards.is_empty() {
        return vec![name.into()];
    }
    let of_card = |card: &GpuDevice| -> Vec<String> {
        let named = |device: &&String| card.uuid.starts_with(name) || device.starts_with(name);
        card.devices.iter().filter(named).cloned().collect()
    };
    cards.iter().flat_map(of_card).collect()
}

fn may_be(name: &str, device: &str, cards: &[GpuDevice]) -> bool {
    if !cards.is_empty() {
        return devices_named(name, cards).iter().any(|named| named == device);
    }
    // Only the listing could tell an index from a UUID, or a card from a MIG device.
    let is_mig = |name: &str| name.starts_with("MIG-");
    match (name.parse::<u32>(), device.parse::<u32>()) {
        (Ok(one), Ok(other)) => one == other,
        (Err(_), Err(_)) if is_mig(name) == is_mig(device) => {
            name.starts_with(device) || device.starts_with(name)
        }
        _ => true,
    }
}

#[cfg(test)]
mod tests {
    use rand::seq::SliceRandom;
    use rand::{RngExt, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::*;

    fn cards(uuids: &[&str]) -> Vec<GpuDevice> {
        let card = |(index, &uuid): (u32, &&str)| GpuDevice {
            index,
            uuid: uuid.into(),
            devices: vec![uuid.into()],
        };
        (0..).zip(uuids).map(card).collect()
    }

    #[test]
    fn a_list_is_read_as_cuda_reads_it_and_names_each_gpu_once() {
        let cards = cards(&["GPU-a1", "GPU-b2", "GPU-c3"]);
        let mut allowed = entries("2, GPU-a,GPU-c3,7,-1,1");
        for name in &mut allowed {
            pin(name, &cards);
        }
        assert_eq!(usable(&cards, Some(&allowed), None), ["GPU-c3", "GPU-a1"]);
        assert_eq!(usable(&cards, None, Some(2)), ["GPU-a1", "GPU-b2"]);
        assert!(usable(&cards, Some(&entries("")), None).is_empty());
    }

    #[test]
    fn without_a_listing_no_index_is_offered_beside_a_task_that_has_a_uuid() {
        let held = |name: &str| [Held { number: 1, name: name.into() }];
        let usable = usable(&[], None, Some(2));
        assert_eq!(by_number(&usable, &held("0"), &[]), ["1", "0"]);
        assert!(by_number(&usable, &held("GPU-a"), &[]).is_empty());
    }

    #[test]
    fn no_gpu_is_held_under_two_numbers_whatever_comes_and_goes() {
        let mut random = ChaCha8Rng::seed_from_u64(1);
        let mut uuids = ["GPU-a", "GPU-b", "GPU-c", "GPU-d", "GPU-e"];
        let (mut held, mut started) = (Vec::<Held>::new(), 0);
        for _ in 0..2000 {
            uuids.shuffle(&mut random);
            held.retain(|_| random.random_bool(0.8));
            let cards = cards(&uuids[..random.random_range(1..=5)]);
            let usable = usable(&cards, None, None);
            let offered = by_number(&usable, &held, &cards);
            assert!(!held.is_empty() || offered == usable);
            let number = random.random_range(0..5);
            if let Some(name) = offered.get(number as usize).cloned() {
                assert!(usable.contains(&name));
                assert!(held.iter().all(|other| other.name != name || other.number == number));
                held.push(Held { number, name });
                assert_eq!(by_number(&usable, &held, &cards), offered);
                started += 1;
            }
        }
        assert!(started > 500, "{started}");
    }
}
