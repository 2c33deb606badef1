//! Notices that a kind of object cannot be listed or watched. The health check fails at first, and
//! the leader steps down if that lasts.

use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use kube::runtime::watcher::{self, Event};
use miette::{Report, miette};
use tokio::time::{Instant, timeout};

use crate::kubernetes::host::FailingWatches;
use crate::spec::wording::printable;

pub const POD_GROUPS: &str = "podgroups";
pub const VOLCANO_GROUPS: &str = "podgroups.scheduling.volcano.sh";
pub const JOB_SETS: &str = "jobsets";
pub const RESOURCE_SLICES: &str = "resourceslices";
pub const DEVICE_CLASSES: &str = "deviceclasses";
pub const RESOURCE_CLAIMS: &str = "resourceclaims";

/// A cluster has these kinds only if their definitions are installed, or from Kubernetes 1.34.
const OPTIONAL_KINDS: [&str; 6] =
    [POD_GROUPS, VOLCANO_GROUPS, JOB_SETS, RESOURCE_SLICES, DEVICE_CLASSES, RESOURCE_CLAIMS];

/// A watch that resumes gives no event, so one that goes this long without failing counts as working.
const QUIET_MIN: Duration = Duration::from_secs(5);

/// A kind may be out of reach for this many times `lease_duration`.
const TIMEOUT_IN_LEASES: u32 = 2;

type Watched<K> = watcher::Result<Event<K>>;

#[derive(Debug)]
pub struct WatchHealth {
    kind: &'static str,
    failing: FailingWatches,
    timeout_after: Duration,
    is_listing: bool,
    /// Since the watch last worked. A list that succeeds does not show that it does.
    first_failure: Option<Instant>,
}

impl WatchHealth {
    pub fn new(kind: &'static str, failing: FailingWatches, lease_duration: Duration) -> Self {
        let timeout_after = TIMEOUT_IN_LEASES * lease_duration;
        Self { kind, failing, timeout_after, is_listing: true, first_failure: None }
    }

    /// The watcher's next event or failure, or else the reason to step down.
    pub async fn next<K>(
        &mut self,
        events: &mut BoxStream<'_, Watched<K>>,
    ) -> Result<Watched<K>, Report> {
        let event = loop {
            let wait = if self.is_listing { self.timeout_after } else { QUIET_MIN };
            match timeout(wait, events.next()).await {
                Ok(event) => break event.expect("a watcher never ends"),
                Err(_) if self.is_listing => return Err(self.give_up("no answer came")),
                Err(_) => self.recover(),
            }
        };
        match &event {
            Ok(Event::Init | Event::InitApply(_)) => self.is_listing = true,
            Ok(Event::InitDone) => self.is_listing = false,
            Ok(Event::Apply(_) | Event::Delete(_)) => self.recover(),
            Err(error) if is_not_installed(self.kind, error) => self.recover(),
            Err(error) => self.fail(error)?,
        }
        Ok(event)
    }

    fn fail(&mut self, error: &watcher::Error) -> Result<(), Report> {
        let Some(first_failure) = self.first_failure else {
            // One failure is routine: watches expire, and API servers restart.
            self.first_failure = Some(Instant::now());
            return Ok(());
        };
        if first_failure.elapsed() >= self.timeout_after {
            return Err(self.give_up(&error.to_string()));
        }
        self.failing.insert(self.kind);
        Ok(())
    }

    fn recover(&mut self) {
        if self.first_failure.take().is_some() {
            self.failing.remove(self.kind);
        }
    }

    fn give_up(&self, cause: &str) -> Report {
        self.failing.insert(self.kind);
        miette!("cannot list or watch {}: {}", self.kind, printable(cause))
    }
}

pub fn is_not_installed(kind: &str, error: &watcher::Error) -> bool {
    use watcher::Error::{InitialListFailed, WatchStartFailed};
    match error {
        InitialListFailed(kube::Error::Api(status))
        | WatchStartFailed(kube::Error::Api(status)) => {
            OPTIONAL_KINDS.contains(&kind) && status.code == 404
        }
        _ => false,
    }
}
