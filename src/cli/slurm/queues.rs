//! Slurm's partitions and accounts, as names of queues.

use miette::{Result, miette};

use crate::spec::wording::quoted;
use crate::wire::QueueRecord;

/// The partition, and the queue below `root`, that take an app which names neither.
pub const DEFAULT: &str = "default";

/// What Slurm's commands call a queue: its path without `root.`, after its partition if that is not
/// the default. A leaf has this name as a Slurm partition, and any queue as an account.
pub fn name(partition: &str, queue: &str) -> String {
    let path = queue.strip_prefix("root.").unwrap_or(queue);
    if partition == DEFAULT { path.into() } else { format!("{partition}/{path}") }
}

/// Whether jobs that name no queue go here, unless placement rules say otherwise.
pub fn is_default(partition: &str, queue: &str) -> bool {
    name(partition, queue) == DEFAULT
}

/// Whether `wanted` names this queue or one above it. Each part of `wanted` must be among the parts of the
/// partition and path, in a row: `gpu` and `physics.gpu` both cover `root.physics.gpu`.
pub fn covers(wanted: &str, partition: &str, queue: &str) -> bool {
    let (wanted_partition, path) = wanted.split_once('/').unwrap_or((partition, wanted));
    wanted == partition && wanted != DEFAULT
        || wanted_partition == partition && format!(".{queue}.").contains(&format!(".{path}."))
}

/// The queues that a filter's partitions or accounts stand for. A queue's whole [`name`] stands for
/// that queue and those below it, and any other word for all that it [`covers`].
#[derive(Debug)]
pub struct Filter<'a>(Vec<(&'a str, Option<&'a QueueRecord>)>);

impl<'a> Filter<'a> {
    pub fn new(words: impl IntoIterator<Item = &'a str>, all: &'a [QueueRecord]) -> Self {
        // Each of Allotter's partitions has a root, and `root` stands for all of them.
        let named =
            |word| all.iter().find(|it| it.name != "root" && name(&it.partition, &it.name) == word);
        Self(words.into_iter().map(|word| (word, named(word))).collect())
    }

    pub fn takes(&self, partition: &str, queue: &str) -> bool {
        self.0.iter().any(|(word, named)| match named {
            Some(named) => {
                let rest = queue.strip_prefix(&named.name).filter(|_| named.partition == partition);
                rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
            }
            None => covers(word, partition, queue),
        })
    }
}

/// Whether `wanted` is this queue's [`name`], or the end of that.
pub fn is_called(wanted: &str, partition: &str, queue: &str) -> bool {
    let own = name(partition, queue);
    own.strip_suffix(wanted).is_some_and(|rest| rest.is_empty() || rest.ends_with(['.', '/']))
}

/// The leaf that a job's `--partition` and `--account` name together, of which at least one is given.
pub fn choose<'a>(
    queues: &'a [QueueRecord],
    partition: Option<&str>,
    account: Option<&str>,
) -> Result<&'a QueueRecord> {
    let leaves = || queues.iter().filter(|queue| queue.leaf);
    let under = |wanted: Option<&str>, queue: &QueueRecord| {
        wanted.is_none_or(|wanted| covers(wanted, &queue.partition, &queue.name))
    };
    // Tools pass the default partition along with an account, when the user has named only the account.
    let partition = partition.filter(|&name| {
        name != DEFAULT
            || account.is_none()
            || leaves().any(|queue| under(partition, queue) && under(account, queue))
    });
    let help = "`sinfo` lists the partitions, each of which is a leaf queue";
    for (kind, wanted) in [("partition", partition), ("account", account)] {
        if let Some(name) = wanted.filter(|_| !leaves().any(|queue| under(wanted, queue))) {
            return Err(miette!(help = help, "invalid {kind} specified: {}", quoted(name)));
        }
    }
    let matching: Vec<_> =
        leaves().filter(|queue| under(partition, queue) && under(account, queue)).collect();
    let is_named = |queue: &QueueRecord, suffix: &str| {
        let own = name(&queue.partition, &queue.name);
        let wanted = [partition, account].into_iter().flatten();
        wanted.flat_map(|wanted| [".", "/"].map(|mark| (wanted, mark))).any(|(wanted, mark)| {
            if suffix.is_empty() { own == wanted } else { own == format!("{wanted}{mark}{suffix}") }
        })
    };
    let best =
        ["", DEFAULT].iter().find_map(|suffix| matching.iter().find(|q| is_named(q, suffix)));
    match (best, &matching[..]) {
        (Some(queue), _) | (None, [queue]) => Ok(queue),
        (None, []) => {
            Err(miette!(help = help, "Invalid account or account/partition combination specified"))
        }
        (None, several) => {
            let names = several.iter().take(8).map(|queue| name(&queue.partition, &queue.name));
            let help =
                format!("name one with --partition: {}", names.collect::<Vec<_>>().join(", "));
            Err(miette!(help = help, "the partition and account fit {} queues", several.len()))
        }
    }
}
