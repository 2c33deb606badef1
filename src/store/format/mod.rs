//! How records are written. A blob is a list of the declared resources and then [`Entry`]s, each in
//! postcard's encoding, and can be read without any other.
//!
//! postcard writes no names, so old data stays readable only while the types here keep their fields
//! and the order of their variants. Add a kind of record as a last variant of [`Entry`], and a field
//! as a last variant of the record's extras. Any other change needs a new [`VERSION`].

mod apps;
mod changes;
mod constraints;
mod decode;
mod encode;
pub mod json;
mod life_cycle;
mod meters;
mod queues;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use allotter_actors::model::{self, ResourceId};
use serde::{Deserialize, Serialize};

pub use self::decode::Decoder;
pub use self::encode::Encoder;
use crate::spec;

/// Version 1 differs only in that its records have the variables of environments in them.
pub const VERSION: u64 = 2;

/// A stored twin of an enum, whose numbering does not move when the original's does.
macro_rules! twin {
    ($module:ident::$name:ident { $($variant:ident $(($field:ident: $type:ty))?),* }) => {
        #[derive(Debug, PartialEq, Serialize, Deserialize)]
        pub(super) enum $name {
            $($variant $(($type))?),*
        }

        impl From<$module::$name> for $name {
            fn from(value: $module::$name) -> Self {
                match value {
                    $($module::$name::$variant $(($field))? => Self::$variant $(($field))?),*
                }
            }
        }

        impl From<$name> for $module::$name {
            fn from(value: $name) -> Self {
                match value {
                    $($name::$variant $(($field))? => Self::$variant $(($field))?),*
                }
            }
        }
    };
}
use twin;

twin!(spec::Kind { Cpu, Bytes, Device, Count });
twin!(model::Cause { Finished, Failed, Evicted, Cancelled, TimeLimit, NodeLost, Requeued });
twin!(model::Incident { Shutdown, NodeFault, NoAccount, NoProgram, OutOfMemory });
twin!(model::AppOutcome { Finished, Failed, Cancelled });
twin!(model::Locality { Node, Rack, Anywhere, Tier(tier: u8) });

/// Resources are numbered in this order, and then in that of the blob's own list.
const BUILT_IN: [ResourceId; ResourceId::BUILT_IN] =
    [ResourceId::CPU, ResourceId::MEMORY, ResourceId::GPU, ResourceId::SLOTS];

type Name = Arc<str>;
type Declared = Vec<(Name, Kind)>;
type Amounts = Vec<(u8, i64)>;

/// Nanoseconds or decisions since the last that the blob gave, or since zero.
type Delta = i64;

#[derive(Serialize, Deserialize)]
enum Entry {
    Node {
        name: Name,
        partition: Name,
        capacity: Amounts,
        extras: Vec<NodeExtra>,
    },
    NodeRemoved(Name),
    Queue {
        partition: Name,
        queue: queues::Queue,
    },
    QueueRemoved {
        partition: Name,
        path: String,
    },
    App {
        id: u64,
        at: Delta,
        queue: String,
        request: apps::Request,
    },
    Tasks {
        app: u64,
        at: Delta,
        group: apps::Group,
    },
    Closed(u64),
    Cancelled(u64),
    Ended {
        app: u64,
        at: Delta,
        outcome: AppOutcome,
    },
    Forgotten(u64),
    Placed {
        run: AttemptRef,
        node: Name,
        extras: Vec<PlacedExtra>,
    },
    Stopping {
        run: AttemptRef,
        cause: Cause,
        extras: Vec<EndExtra>,
    },
    Released {
        run: AttemptRef,
        cause: Cause,
        extras: Vec<EndExtra>,
    },
    EarlierAttempts {
        app: u64,
        task: u32,
        at: Delta,
        attempts: u32,
        evicted: u32,
    },
    Counters {
        decisions: u64,
        apps: u64,
    },
    Promoted(AttemptRef),
    Meter {
        partition: Name,
        subject: meters::Subject,
        at: Delta,
        totals: Vec<meters::Total>,
    },
    Clock(Delta),
    Suspended {
        app: u64,
        at: Delta,
        suspended: bool,
    },
    Dependency {
        app: u64,
        at: Delta,
        position: u32,
        state: life_cycle::DependencyState,
    },
    CountedAttempts {
        app: u64,
        task: u32,
        at: Delta,
        attempts: u32,
        ends: AttemptCounts,
    },
    TaskCancelled {
        app: u64,
        task: u32,
    },
    Updated {
        app: u64,
        terms: changes::Terms,
    },
    /// An `App` whose number is that of an earlier one.
    AppAgain {
        id: u64,
        number: u64,
        at: Delta,
        queue: String,
        request: apps::Request,
    },
    Rerun {
        app: u64,
        earlier: u64,
        tasks: Vec<changes::Task>,
    },
    TaskRequeued {
        app: u64,
        task: u32,
        at: Delta,
    },
    /// `CountedAttempts` of which some were requeued.
    RequeuedAttempts {
        app: u64,
        task: u32,
        at: Delta,
        attempts: u32,
        ends: AttemptCounts,
        requeued: u32,
    },
}

/// Attempts that failed, were evicted, and lost their node. `EarlierAttempts`, which is now only read,
/// has only the second.
#[derive(Serialize, Deserialize)]
struct AttemptCounts(u32, u32, u32);

/// What every decision about a task has.
#[derive(Serialize, Deserialize)]
struct AttemptRef {
    seq: Delta,
    at: Delta,
    app: u64,
    task: u32,
}

#[derive(Serialize, Deserialize)]
enum NodeExtra {
    Labels(BTreeMap<String, String>),
    RunsCommands,
    /// By an operator.
    Drained,
    NoOvercommit,
    DrainReason(Name),
    FailedCheck(Name),
    /// The times are since the epoch.
    Window {
        from: Duration,
        until: Duration,
        reason: Name,
    },
}

#[derive(Serialize, Deserialize)]
enum PlacedExtra {
    Device { resource: u8, number: u8 },
    Locality(Locality),
    Loan(Usage),
    WholeNode(Amounts),
}

#[derive(Serialize, Deserialize)]
enum EndExtra {
    ExitCode(i32),
    ForGuarantee { app: Name, queue: String },
    ForPriority { app: Name, priority: i32 },
    GangBroken { task: u32, cause: Cause },
    Peak(Usage),
    Pressure { resource: u8, peak: Usage },
    Recalled { app: Name },
    Incident(Incident),
    ForMinimum { app: Name },
    CpuTime(Duration),
    Signal(u8),
}

/// Millicores, and bytes.
#[derive(Serialize, Deserialize)]
struct Usage(i64, i64);

impl From<model::Usage> for Usage {
    fn from(model::Usage { cpu, memory }: model::Usage) -> Self {
        Self(cpu, memory)
    }
}

impl From<Usage> for model::Usage {
    fn from(Usage(cpu, memory): Usage) -> Self {
        Self { cpu, memory }
    }
}

fn present<T, const N: usize>(extras: [Option<T>; N]) -> Vec<T> {
    extras.into_iter().flatten().collect()
}

fn convert<T, U: From<T>>(all: Vec<T>) -> Vec<U> {
    all.into_iter().map(U::from).collect()
}

fn number(resource: ResourceId) -> u8 {
    BUILT_IN.iter().position(|&known| known == resource).unwrap_or(resource.index()) as u8
}

fn amounts(resources: &model::Resources) -> Amounts {
    resources.iter().map(|(resource, amount)| (number(resource), amount)).collect()
}

/// A blob's resources under the present configuration.
struct Numbering {
    /// The name of one that is gone, or is now of another kind.
    resources: Vec<Result<ResourceId, Name>>,
    /// The last such that was asked for.
    missed: Option<Name>,
}

impl Numbering {
    fn new(declared: Declared, catalog: &spec::Catalog) -> Self {
        let find = |(name, kind): (Name, Kind)| {
            catalog.id(&name).ok().filter(|&id| kind == catalog.kind(id).into()).ok_or(name)
        };
        let resources = BUILT_IN.map(Ok).into_iter().chain(declared.into_iter().map(find));
        Self { resources: resources.collect(), missed: None }
    }

    fn id(&mut self, number: u8) -> Option<ResourceId> {
        let found = self.resources.get(usize::from(number))?.clone();
        found.map_err(|name| self.missed = Some(name)).ok()
    }

    /// Leaves out the resources that are missed.
    fn each<T, U: From<T>, C: FromIterator<(ResourceId, U)>>(&mut self, all: Vec<(u8, T)>) -> C {
        all.into_iter()
            .filter_map(|(number, value)| Some((self.id(number)?, value.into())))
            .collect()
    }
}
