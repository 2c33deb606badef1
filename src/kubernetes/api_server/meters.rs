//! Keeps the scheduler's meters in a ConfigMap, so that past shares and budgets outlast a leader.
//!
//! No failure here stops scheduling. Saved meters that this leader could not take up are never overwritten.

use std::sync::Arc;
use std::time::Duration;

use allotter_actors::Scheduler;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{Api, ObjectMeta, Patch, PatchParams};
use metrics::gauge;
use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};

use super::lease::{Lease, NO_ANSWER, describe};
use crate::kubernetes::host::{LiveConfiguration, METERS_UNSAVED};
use crate::kubernetes::options::Options;
use crate::kubernetes::translate::meters::{PackedMeters, pack, unpack};
use crate::spec::wording::printable;

const KEY: &str = "meters.gz";
const FIELD_MANAGER: &str = "allotter";

/// A crash loses the use of the pods that end between the last save and the next leader.
const SAVE_INTERVAL_MAX: Duration = Duration::from_secs(30);
const CALL_TIME_MAX: Duration = Duration::from_secs(10);

/// Scheduling waits for the saved meters no longer than this, and shutting down for the last save.
const WAIT_MAX: Duration = Duration::from_secs(5);
const LOAD_RETRY_PAUSE: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    /// The running pods are not counted yet, so a reading would pass over their use.
    Starting,
    /// The ConfigMap may have meters that the scheduler has not taken up.
    NotRestored,
    Saving,
}

pub struct SavedMeters {
    api: Api<ConfigMap>,
    name: String,
    interval: Duration,
    scheduler: Scheduler,
    configuration: Box<dyn LiveConfiguration>,
    lease: Lease,
    /// Held through a save, so that an older reading never replaces a newer one.
    stage: Mutex<Stage>,
}

impl std::fmt::Debug for SavedMeters {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("SavedMeters").field("name", &self.name).finish_non_exhaustive()
    }
}

impl SavedMeters {
    pub fn new(
        client: kube::Client,
        options: &Options,
        scheduler: Scheduler,
        configuration: Box<dyn LiveConfiguration>,
        lease: Lease,
    ) -> Arc<Self> {
        let namespace = options.lease_namespace.as_deref().unwrap_or(client.default_namespace());
        Arc::new(Self {
            api: Api::namespaced(client.clone(), namespace),
            name: format!("{}-meters", options.lease_name),
            interval: options.lease_duration.min(SAVE_INTERVAL_MAX),
            scheduler,
            configuration,
            lease,
            stage: Mutex::new(Stage::Starting),
        })
    }

    /// Gives the scheduler what the last leader saved, and returns whether nothing was missed. It must
    /// come before any pod is adopted.
    pub async fn restore(&self) -> bool {
        let outcome = self.take_up().await;
        if let Err(cause) = &outcome {
            tracing::error!(
                "cannot read the ConfigMap {}, so past shares and budgets start from the running pods: {}",
                self.name,
                printable(cause)
            );
        }
        outcome.is_ok()
    }

    async fn take_up(&self) -> Result<(), String> {
        let Some(bytes) = self.fetch_patiently().await? else { return Ok(()) };
        let commands = unpack(&bytes, &self.configuration.catalog().await)?;
        let answers = self.scheduler.execute_together(commands).await;
        for answer in answers.map_err(|fault| format!("{fault:?}"))? {
            // Only a partition that the configuration no longer has is refused.
            if let Err(refusal) = answer {
                tracing::warn!("some saved meters are dropped: {:?}", refusal.fault);
            }
        }
        tracing::info!("took up past shares and budgets from the ConfigMap {}", self.name);
        Ok(())
    }

    /// Tries again for a while, unless a right is missing.
    async fn fetch_patiently(&self) -> Result<Option<Vec<u8>>, String> {
        let mut trouble = NO_ANSWER.to_owned();
        let attempts = async {
            loop {
                match self.fetch().await {
                    Ok(bytes) => return Some(bytes),
                    Err(error) => {
                        trouble = describe(&error);
                        if matches!(error, kube::Error::Api(status) if status.code == 403) {
                            return None;
                        }
                    }
                }
                sleep(LOAD_RETRY_PAUSE).await;
            }
        };
        timeout(WAIT_MAX, attempts).await.ok().flatten().ok_or(trouble)
    }

    async fn fetch(&self) -> kube::Result<Option<Vec<u8>>> {
        let found = self.api.get_opt(&self.name).await?;
        Ok(found.and_then(|map| map.binary_data?.remove(KEY)).map(|bytes| bytes.0))
    }

    /// To be started once the running pods have been adopted.
    pub async fn save_for_ever(self: Arc<Self>, is_restored: bool) {
        *self.stage.lock().await = if is_restored { Stage::Saving } else { Stage::NotRestored };
        let mut told = None;
        loop {
            let trouble = self.save_within(CALL_TIME_MAX).await.err();
            gauge!(METERS_UNSAVED).set(u8::from(trouble.is_some()));
            if trouble != told {
                self.report(trouble.as_deref());
                told = trouble;
            }
            sleep(self.interval).await;
        }
    }

    /// Does nothing on a standby, or once the Lease is lost.
    pub async fn save_before_stepping_down(&self) {
        if let Err(trouble) = self.save_within(WAIT_MAX).await {
            self.report(Some(&trouble));
        }
    }

    fn report(&self, trouble: Option<&str>) {
        match trouble.map(printable) {
            Some(cause) => tracing::error!(
                "cannot save all past shares and budgets in the ConfigMap {}: {cause}",
                self.name
            ),
            None => tracing::info!("past shares and budgets are saved again"),
        }
    }

    async fn save_within(&self, time: Duration) -> Result<(), String> {
        timeout(time, self.save()).await.unwrap_or_else(|_| Err(NO_ANSWER.into()))
    }

    async fn save(&self) -> Result<(), String> {
        let mut stage = self.stage.lock().await;
        if *stage == Stage::Starting || !self.lease.is_held() {
            return Ok(());
        }
        if *stage == Stage::NotRestored {
            if self.fetch().await.map_err(|error| describe(&error))?.is_some() {
                return Err(
                    "it has some that this leader could not read. Restart the leader to try \
                            again, or delete the ConfigMap to go on without them"
                        .into(),
                );
            }
            *stage = Stage::Saving;
        }
        let readings = self.scheduler.readings().await.map_err(|fault| format!("{fault:?}"))?;
        let catalog = self.configuration.catalog().await;
        let packed = tokio::task::spawn_blocking(move || pack(readings, &catalog)).await;
        let PackedMeters { bytes, left_out } = packed.map_err(|error| error.to_string())?;
        if self.lease.is_held() {
            self.write(bytes).await.map_err(|error| describe(&error))?;
        }
        match left_out {
            0 => Ok(()),
            _ => Err("it is full, so those who have held least are left out".into()),
        }
    }

    /// An apply has the name in its URL, so RBAC can narrow even the right to create to that name.
    async fn write(&self, bytes: Vec<u8>) -> kube::Result<()> {
        let map = ConfigMap {
            metadata: ObjectMeta { name: Some(self.name.clone()), ..Default::default() },
            binary_data: Some([(KEY.into(), ByteString(bytes))].into()),
            ..Default::default()
        };
        let params = PatchParams::apply(FIELD_MANAGER).force();
        self.api.patch_metadata(&self.name, &params, &Patch::Apply(map)).await.map(drop)
    }
}
