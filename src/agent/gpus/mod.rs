//! The node's GPUs: how many it offers, and which of them a task gets.

mod numbering;
mod smi;

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use allotter_actors::model::DEVICES_PER_NODE_MAX;
use miette::Result;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use self::numbering::Held;
use self::smi::{GpuDevice, NvidiaSmi};
use super::folder::RunSpec;
use super::protocol::Assignment;
use super::runs::Runs;
use super::{in_one_line, spawn};
use crate::data_dir::private::Versioned;
use crate::spec::Amounts;

const RESOURCE: &str = "gpu";
const VISIBLE: &str = "CUDA_VISIBLE_DEVICES";

/// How long an agent waits for the first listing of GPUs. It then joins without them, and offers
/// them once they are listed.
const FIRST_LISTING_WAIT: Duration = Duration::from_secs(5);
const LISTING_PAUSE: Duration = Duration::from_secs(30);
/// The pause after a failed listing. It doubles with each failure in a row, up to `LISTING_PAUSE`.
const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// How long after a change of GPUs the server's orders may still follow the earlier offer.
const OFFER_DELAY: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub(super) struct Gpus {
    runs: Arc<Runs>,
    /// The count that the operator gave, in place of the one detected.
    stated: Option<String>,
    state: Mutex<State>,
}

#[derive(Debug)]
struct State {
    cards: Vec<GpuDevice>,
    /// When `cards` last changed. It never does on a machine where none has been listed.
    changed_at: Option<Instant>,
    started_at: Instant,
    /// The agent's own `CUDA_VISIBLE_DEVICES`.
    allowed: Option<Vec<String>>,
    /// The GPUs that running tasks have, by placement.
    held: BTreeMap<u64, Holder>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Holder {
    mark: String,
    gpus: Vec<Held>,
}

/// What the indices of running tasks stood for when they were first listed. A task that was given
/// UUIDs needs no entry, since its job has them.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct PinnedGpus {
    holders: Vec<Holder>,
}

impl Versioned for PinnedGpus {
    const VERSION: u32 = 1;
}

#[derive(Debug)]
pub(super) enum Unavailable {
    /// The task was placed before the server knew that the GPU had gone.
    Withdrawn,
    /// The server counts more GPUs than the node offers.
    Missing(io::Error),
}

impl Gpus {
    /// Takes note of the adopted tasks' GPUs, and keeps the listing fresh from now on.
    pub fn watch(runs: &Arc<Runs>, resources: &Amounts) -> Result<Arc<Self>> {
        let stated = resources.iter().find(|&(name, _)| name == RESOURCE);
        let state = State {
            cards: Vec::new(),
            changed_at: None,
            started_at: Instant::now(),
            allowed: std::env::var(VISIBLE).ok().as_deref().map(numbering::entries),
            held: adopted(runs),
        };
        let stated = stated.map(|(_, amount)| amount.to_string());
        let gpus = Arc::new(Self { runs: runs.clone(), stated, state: Mutex::new(state) });
        let (watcher, (listed, first_listing)) = (gpus.clone(), mpsc::sync_channel(1));
        spawn("gpus", move || watcher.list_for_ever(&listed))?;
        let _ = first_listing.recv_timeout(FIRST_LISTING_WAIT);
        Ok(gpus)
    }

    pub fn offer(&self, resources: &mut Amounts) {
        // An amount that is no count is left for the server to judge.
        if self.stated.is_none() || self.stated_count().is_some() {
            let count = self.by_number(&mut self.state.lock(), self.stated_count()).len();
            resources.insert(RESOURCE, count as i64);
        }
    }

    /// Names the task's GPUs in its environment. They are its own until its run has ended.
    pub fn assign(&self, task: &mut Assignment, mark: &str) -> Result<(), Unavailable> {
        let mut state = self.state.lock();
        let mut names = Vec::new();
        if let Some(&highest) = task.gpus.iter().max() {
            // Where none was ever listed, a count that an operator set on the server counts as stated.
            let implied = state.changed_at.is_none().then_some(highest as usize + 1);
            let offered = self.by_number(&mut state, self.stated_count().or(implied));
            if highest as usize >= offered.len() {
                return Err(state.lack_of(highest));
            }
            names.extend(task.gpus.iter().map(|&number| offered[number as usize].clone()));
            state.held.insert(task.placement, Holder::new(mark, &task.gpus, names.clone()));
        }
        let indices = names.iter().filter_map(|name| numbering::index_of(name, &state.cards));
        let indices: Vec<_> = indices.map(|index| index.to_string()).collect();
        let variables = [
            (VISIBLE, names.join(",")),
            ("ALLOTTER_GPU_INDICES", indices.join(",")),
            // So that an index means the same card to CUDA as to nvidia-smi.
            ("CUDA_DEVICE_ORDER", "PCI_BUS_ID".into()),
        ];
        task.environment.extend(variables.map(|(name, value)| (name.into(), value)));
        Ok(())
    }

    fn stated_count(&self) -> Option<usize> {
        self.stated.as_ref()?.parse().ok().filter(|&count| count <= DEVICES_PER_NODE_MAX)
    }

    /// Only the heartbeats' thread may call this: it enters a run right after `assign`.
    fn by_number(&self, state: &mut State, stated: Option<usize>) -> Vec<String> {
        let table = self.runs.table.lock();
        state.held.retain(|key, _| table.runs.get(key).is_some_and(|run| run.ending.is_none()));
        drop(table);
        let held: Vec<_> = state.held.values().flat_map(|holder| holder.gpus.clone()).collect();
        let usable = numbering::usable(&state.cards, state.allowed.as_deref(), stated);
        numbering::by_number(&usable, &held, &state.cards)
    }

    fn list_for_ever(&self, listed: &mpsc::SyncSender<()>) {
        let (mut smi, mut failures) = (NvidiaSmi::default(), 0_u32);
        loop {
            let pause = match smi.cards() {
                Ok(cards) => {
                    self.take(cards);
                    failures = 0;
                    LISTING_PAUSE
                }
                Err(error) => {
                    if failures == 0 {
                        tracing::warn!("nvidia-smi lists no GPU, and will be asked again: {error}");
                    } else {
                        self.take(Vec::new());
                    }
                    failures = failures.saturating_add(1);
                    LISTING_PAUSE.min(RETRY_PAUSE * 2_u32.saturating_pow(failures - 1))
                }
            };
            let _ = listed.try_send(());
            std::thread::sleep(pause);
        }
    }

    fn take(&self, cards: Vec<GpuDevice>) {
        let mut state = self.state.lock();
        if cards == state.cards {
            return;
        }
        let count: usize = cards.iter().map(|card| card.devices.len()).sum();
        tracing::info!("nvidia-smi lists {count} GPUs and MIG devices");
        for name in state.allowed.iter_mut().flatten() {
            numbering::pin(name, &cards);
        }
        let mut is_any_pinned = false;
        for held in state.held.values_mut().flat_map(|holder| &mut holder.gpus) {
            is_any_pinned |= numbering::pin(&mut held.name, &cards);
        }
        (state.cards, state.changed_at) = (cards, Some(Instant::now()));
        if is_any_pinned {
            let pinned = PinnedGpus { holders: state.held.values().cloned().collect() };
            if let Err(error) = self.runs.home.save_pinned_gpus(&pinned) {
                tracing::error!("{}", in_one_line(&error));
            }
        }
    }
}

impl State {
    fn lack_of(&self, number: u32) -> Unavailable {
        if self.changed_at.unwrap_or(self.started_at).elapsed() < OFFER_DELAY {
            return Unavailable::Withdrawn;
        }
        Unavailable::Missing(io::Error::other(format!("it has no GPU with the number {number}")))
    }
}

impl Holder {
    fn new(mark: &str, numbers: &[u32], names: Vec<String>) -> Self {
        let gpus = numbers.iter().zip(names).map(|(&number, name)| Held { number, name });
        Self { mark: mark.into(), gpus: gpus.collect() }
    }
}

fn adopted(runs: &Runs) -> BTreeMap<u64, Holder> {
    let pinned = runs.home.pinned_gpus().holders;
    let holder = |RunSpec { task, mark, .. }: RunSpec| {
        let names = numbering::entries(task.environment.get(VISIBLE)?);
        let known = pinned.iter().find(|holder| holder.mark == mark).cloned();
        Some((task.placement, known.unwrap_or_else(|| Holder::new(&mark, &task.gpus, names))))
    };
    runs.home.jobs().filter_map(holder).collect()
}
