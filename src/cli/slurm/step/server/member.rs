//! The step server of a node other than the first. It keeps one connection ready at the hub, and
//! makes another whenever a launch takes that.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::copy_bidirectional;
use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tokio::time::sleep;

use super::ranks::{self, Host};
use super::{Gang, Local};
use crate::cli::slurm::connect;
use crate::cli::slurm::step::protocol::{Purpose, receive, send};
use crate::wire::TaskState;

/// The pauses between tries double from the first to the last.
const PAUSE_MIN: Duration = Duration::from_millis(10);
const PAUSE_MAX: Duration = Duration::from_secs(1);

pub async fn serve(local: Local, gang: Gang, app: u64) {
    let gang = Arc::new(gang);
    let (has_hub, hub_news) = watch::channel(false);
    tokio::spawn(exit_when_job_has_finished(app, hub_news));
    tokio::spawn(stand_by(gang.clone(), local.host.clone(), has_hub));
    loop {
        // An `srun` that a rank has started here.
        let (mut srun, gang) = (local.accept().await, gang.clone());
        let busy = local.host.activity.begin();
        tokio::spawn(async move {
            let _busy = busy;
            copy_bidirectional(&mut srun, &mut gang.tls.connect(gang.address).await?).await
        });
    }
}

async fn stand_by(gang: Arc<Gang>, host: Arc<Host>, has_hub: watch::Sender<bool>) {
    let mut pause = PAUSE_MIN;
    loop {
        let next = async {
            let mut link = gang.tls.connect(gang.address).await?;
            send(&mut link, &Purpose::Standby { node: host.greeting.node }, &[]).await?;
            has_hub.send_replace(true);
            let (launch, _) = receive(&mut link).await?;
            io::Result::Ok((link, launch))
        };
        if let Ok((link, launch)) = next.await {
            pause = PAUSE_MIN;
            tokio::spawn(ranks::run(link, launch, host.clone()));
        } else {
            has_hub.send_replace(false);
            sleep(pause).await;
            pause = PAUSE_MAX.min(pause * 2);
        }
    }
}

/// A hub that has gone may have been evicted, and then this task has to run again with it. So only
/// the scheduler's word counts.
async fn exit_when_job_has_finished(app: u64, mut has_hub: watch::Receiver<bool>) {
    let (mut client, mut pause) = (None, PAUSE_MIN);
    loop {
        sleep(pause).await;
        pause = if *has_hub.borrow() { PAUSE_MIN } else { PAUSE_MAX.min(pause * 2) };
        let _ = has_hub.wait_for(|has_hub| !has_hub).await;
        let ask = move || {
            let client = client.or_else(|| connect().ok());
            let first =
                client.as_ref().and_then(|client| client.task(&format!("@{app}"), 0).ok()?);
            if first.is_some_and(|task| task.state == TaskState::Finished) {
                std::process::exit(0);
            }
            client
        };
        client = spawn_blocking(ask).await.unwrap_or(None);
    }
}
