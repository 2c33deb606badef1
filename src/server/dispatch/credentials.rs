//! The token that each running task gets. It is signed and not stored, so it outlasts a restart, and it holds
//! for exactly as long as its placement does.

use std::sync::Arc;

use allotter_actors::model::{App, Identity};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use parking_lot::Mutex;
use ring::hmac;
use rustc_hash::FxHashMap;
use tokio::sync::watch;

use crate::wire::Token;

const PREFIX: &str = "task-";

#[derive(Debug)]
pub struct Credentials {
    key: hmac::Key,
    by_placement: Mutex<FxHashMap<u64, Run>>,
}

#[derive(Debug)]
struct Run {
    app: Arc<App>,
    /// Dropping it cuts the calls that the task has open. Few tasks make any.
    validity: Option<watch::Sender<()>>,
}

impl Credentials {
    /// A new admin token thus ends them all.
    pub fn new(admin_token: &Token) -> Self {
        let key = hmac::Key::new(hmac::HMAC_SHA256, admin_token.reveal().as_bytes());
        Self { key, by_placement: Mutex::default() }
    }

    pub(super) fn begin(&self, placement: u64, app: &Arc<App>) {
        self.by_placement.lock().insert(placement, Run { app: Arc::clone(app), validity: None });
    }

    pub(super) fn end(&self, placement: u64) {
        self.by_placement.lock().remove(&placement);
    }

    pub(super) fn issue(&self, placement: u64, app: &App) -> String {
        let signature = hmac::sign(&self.key, signed_text(placement, app).as_bytes());
        format!("{PREFIX}{placement}-{}", URL_SAFE_NO_PAD.encode(signature))
    }

    /// The owner of the running task that has this token, and a channel that closes when the task ends.
    pub fn identify(&self, token: &Token) -> Option<(Arc<Identity>, watch::Receiver<()>)> {
        let (placement, signature) = token.reveal().strip_prefix(PREFIX)?.split_once('-')?;
        let (placement, signature) =
            (placement.parse().ok()?, URL_SAFE_NO_PAD.decode(signature).ok()?);
        let mut runs = self.by_placement.lock();
        let Run { app, validity } = runs.get_mut(&placement)?;
        hmac::verify(&self.key, signed_text(placement, app).as_bytes(), &signature).ok()?;
        Some((Arc::clone(&app.request.owner), validity.get_or_insert_default().subscribe()))
    }
}

/// A server that is restored from a backup gives out the same placements again, to other apps.
fn signed_text(placement: u64, app: &App) -> String {
    format!(
        "{placement} {} {} {}",
        app.request.owner.user,
        app.name(),
        app.submitted_at.as_secs_f64()
    )
}
