//! What a reload changes, in words.

pub(super) mod keys;

use std::collections::BTreeMap;

use allotter_actors::model::{PartitionConfig, QueueConfig, QueuePath};

use self::keys::Keys;
use super::table::qualified;
use super::{Catalog, Settings};

/// One line for each thing that is added or removed, and for each key that changes.
pub fn differences(old: &Settings, new: &Settings) -> Vec<String> {
    let mut lines = changes("scheduler", keys::scheduler(old), keys::scheduler(new));
    lines.extend(changes("server", keys::server(old), keys::server(new)));
    lines.extend(changes("kubernetes", keys::kubernetes(old), keys::kubernetes(new)));
    lines.extend(compare([old, new].map(|settings| keys::resources(&settings.catalog))));
    lines.extend(compare([old, new].map(|settings| keys::profiles(&settings.catalog))));
    lines.extend(compare([old, new].map(keys::partitions)));
    let [before, after] = [old, new].map(queues);
    for (key @ (partition, path), queue) in &after {
        let name = || format!("queue {}", qualified(partition, path.as_str()));
        lines.extend(match before.get(key) {
            Some(was) if was == queue && same_names(&old.catalog, &new.catalog) => continue,
            Some(was) => {
                changes(&name(), keys::queue(was, &old.catalog), keys::queue(queue, &new.catalog))
            }
            None => vec![added(&name(), keys::declared(queue, &new.catalog))],
        });
    }
    lines.extend(before.keys().filter(|key| !after.contains_key(key)).map(|(partition, path)| {
        let name = qualified(partition, path.as_str());
        format!("removed queue {name}: it takes no new apps, and goes when its last has ended")
    }));
    lines
}

/// Whether an id means the same resource in both, as it does after a reload.
fn same_names(old: &Catalog, new: &Catalog) -> bool {
    old.ids().zip(new.ids()).all(|(a, b)| old.name(a) == new.name(b))
}

fn queues(settings: &Settings) -> BTreeMap<(&str, &QueuePath), &QueueConfig> {
    fn of(partition: &PartitionConfig) -> impl Iterator<Item = ((&str, &QueuePath), &QueueConfig)> {
        partition.queues().iter().map(|queue| ((&*partition.name, &queue.path), queue))
    }
    settings.scheduler.partitions.iter().flat_map(of).collect()
}

/// Compares the old and the new things of one kind, each given by name.
fn compare([mut before, after]: [BTreeMap<String, Keys>; 2]) -> Vec<String> {
    let mut lines = Vec::new();
    for (name, keys) in after {
        match before.remove(&name) {
            Some(was) => lines.extend(changes(&name, was, keys)),
            None => lines.push(added(&name, keys)),
        }
    }
    lines.extend(before.keys().map(|name| format!("removed {name}")));
    lines
}

/// A line for each key that differs. `before` and `after` have the same keys in the same order.
fn changes(name: &str, before: Keys, after: Keys) -> Vec<String> {
    let changed = before.into_iter().zip(after).filter(|(was, now)| was != now);
    changed.map(|((key, was), (_, now))| format!("{name}: {key} was {was}, is now {now}")).collect()
}

fn added(name: &str, mut keys: Keys) -> String {
    keys.retain(|(_, value)| value != keys::NONE);
    if keys.is_empty() {
        format!("added {name}")
    } else {
        format!("added {name} with {}", keys::assignments(&keys))
    }
}
