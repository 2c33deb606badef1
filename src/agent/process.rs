//! One run of a task as the agent sees it: a supervisor is started, may be told to stop, and exits.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use nix::unistd::Pid;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;
use tokio::sync::oneshot;

use super::supervisor::{CANNOT_START, Job, exit_code};
use super::{Assignment, LogStore, Stream, gang, tree};
use crate::client::TOKEN_VARIABLE;

/// All that a task inherits from the agent, where it does not set them itself. The rest of the
/// agent's environment may hold secrets.
const INHERITED: [&str; 7] = ["PATH", "HOME", "USER", "LOGNAME", "LANG", "TZ", "TMPDIR"];

/// Returns the exit code. The task is stopped when the sender of `stop` is dropped.
pub async fn run(
    task: &Assignment,
    node: &str,
    logs: &LogStore,
    stop_grace: Duration,
    stop: oneshot::Receiver<()>,
) -> i32 {
    supervised(&job(task, node, logs, stop_grace), task, logs, stop).await.unwrap_or_else(|error| {
        tracing::error!(app = ?task.app, task = task.task.0, "cannot start a task: {error}");
        CANNOT_START.into()
    })
}

async fn supervised(
    job: &Job,
    task: &Assignment,
    logs: &LogStore,
    stop: oneshot::Receiver<()>,
) -> io::Result<i32> {
    let mut line = serde_json::to_vec(job)?;
    line.push(b'\n');
    let mut supervisor = Command::new(own_program()?)
        .arg0("allotter")
        .arg("supervise")
        .env_clear()
        .stdin(Stdio::piped())
        .stdout(logs.append(task.app_id, task.task, Stream::Stdout)?)
        .stderr(logs.append(task.app_id, task.task, Stream::Stderr)?)
        .spawn()?;
    let session = supervisor.id().map(|id| Pid::from_raw(id as i32));
    let mut leash = supervisor.stdin.take().expect("stdin is piped");
    // A supervisor that died before reading says why in its exit status.
    let _ = leash.write_all(&line).await;
    tokio::select! {
        _ = supervisor.wait() => {}
        _ = stop => {}
    }
    drop(leash);
    let status = supervisor.wait().await?;
    if let (None, Some(session)) = (status.code(), session) {
        // It was killed, so it has not cleared up.
        tokio::task::spawn_blocking(move || tree::kill_strays(session)).await?;
    }
    Ok(exit_code(status).into())
}

fn job(task: &Assignment, node: &str, logs: &LogStore, stop_grace: Duration) -> Job {
    let inherit = |name: &str| Some((name.to_owned(), std::env::var(name).ok()?));
    let mut environment: BTreeMap<_, _> = INHERITED.into_iter().filter_map(inherit).collect();
    environment.extend(task.launch.environment.clone());
    for name in gang::VARIABLES.into_iter().chain([TOKEN_VARIABLE]) {
        environment.remove(name);
    }
    if let Some(roster) = &task.gang {
        environment.extend(roster.environment(task.task, &logs.peers_path(task.app_id)));
    }
    environment.insert("ALLOTTER_APP".into(), task.app.to_string());
    environment.insert("ALLOTTER_TASK".into(), task.task.to_string());
    environment.insert("ALLOTTER_NODE".into(), node.into());
    let home = || std::env::home_dir().filter(|home| home.is_dir());
    let directory = task.launch.directory.clone().or_else(home).unwrap_or_else(|| "/".into());
    Job {
        command: task.launch.command.clone(),
        directory,
        environment,
        umask: task.launch.umask,
        stop_grace,
    }
}

/// On Linux, a path that still works after an upgrade has replaced the binary.
fn own_program() -> io::Result<PathBuf> {
    if cfg!(target_os = "linux") { Ok("/proc/self/exe".into()) } else { std::env::current_exe() }
}
