//! A server of the benchmark's own, which is stopped and removed however the benchmark ends.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use allotter_actors::model::{
    AppOrder, Bound, Config, Limit, NodePolicy, QueueConfig, Quota, ResourceId,
};
use miette::{IntoDiagnostic, Result, WrapErr, ensure};
use parking_lot::Mutex;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use signal_hook::low_level::emulate_default_handler;
use tempfile::TempDir;

use crate::bench::target::TIMEOUT;
use crate::client::{self, Client};
use crate::data_dir::LocalServer;
use crate::spec::Span;

const CONFIG_FILE: &str = "allotter.toml";
const LOG_FILE: &str = "server.log";
const READY_POLL: Duration = Duration::from_millis(5);

/// Further options for `allotter serve`.
type Options = &'static [&'static str];

pub(super) struct Server {
    pub id: u32,
    data_dir: PathBuf,
    /// Dropped by whichever comes first: the end of the benchmark, or a signal.
    running: Arc<Mutex<Option<Running>>>,
}

impl Server {
    pub fn start(program: &Path, config: &Config) -> Result<Self> {
        Self::start_with(program, config, &["--no-local-node"])
    }

    pub fn start_with(program: &Path, config: &Config, options: Options) -> Result<Self> {
        let running = Arc::new(Mutex::new(None));
        stop_on_signal(Arc::clone(&running)).into_diagnostic()?;
        let mut slot = running.lock();
        let started = Running::spawn(program, config, options).into_diagnostic();
        let started = started.and_then(Running::ready).wrap_err("cannot start a server")?;
        let (id, data_dir) = (started.child.id(), started.folder.path().to_owned());
        *slot = Some(started);
        drop(slot);
        Ok(Self { id, data_dir, running })
    }

    pub fn data_dir(&self) -> &Path {
        &self.data_dir
    }

    /// Kills the server with SIGKILL. Its data stays.
    pub fn kill(&self) {
        self.running.lock().iter_mut().for_each(Running::kill);
    }

    pub fn start_again(&mut self, program: &Path) -> Result<()> {
        let mut slot = self.running.lock();
        let mut running = slot.take().expect("only the end of the process takes it");
        running.child = serve(program, running.folder.path(), running.options).into_diagnostic()?;
        self.id = running.child.id();
        *slot = Some(running.ready().wrap_err("cannot start the server again")?);
        Ok(())
    }

    pub fn client(&self) -> Result<Client> {
        let target = client::Target { data_dir: Some(self.data_dir.clone()), ..Default::default() };
        Client::with_token(&target, None)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        *self.running.lock() = None;
    }
}

/// The thread stays for good: without it, these signals would no longer end the process.
fn stop_on_signal(running: Arc<Mutex<Option<Running>>>) -> io::Result<()> {
    let mut signals = Signals::new([SIGINT, SIGTERM])?;
    std::thread::spawn(move || {
        let signal = signals.forever().next();
        // Held to the end, so that the benchmark does not report the loss of its server.
        let mut running = running.lock();
        *running = None;
        signal.map(emulate_default_handler)
    });
    Ok(())
}

struct Running {
    child: Child,
    folder: TempDir,
    options: Options,
}

impl Running {
    fn spawn(program: &Path, config: &Config, options: Options) -> io::Result<Self> {
        let folder = TempDir::with_prefix("allotter-bench-")?;
        let path = std::path::absolute(folder.path())?;
        fs::write(path.join(CONFIG_FILE), to_toml(config))?;
        let child = serve(program, &path, options)?;
        Ok(Self { child, folder, options })
    }

    fn kill(&mut self) {
        // Any commands end by themselves. These fail only if it has gone.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    fn ready(mut self) -> Result<Self> {
        let started = Instant::now();
        while LocalServer::at(self.folder.path())?.is_none() {
            let alive = self.child.try_wait().into_diagnostic()?.is_none();
            ensure!(
                alive && started.elapsed() < TIMEOUT,
                "it did not get ready, and said: {}",
                fs::read_to_string(self.folder.path().join(LOG_FILE)).unwrap_or_default()
            );
            std::thread::sleep(READY_POLL);
        }
        Ok(self)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.kill();
    }
}

fn serve(program: &Path, folder: &Path, options: Options) -> io::Result<Child> {
    let path = std::path::absolute(folder)?;
    Command::new(program)
        .arg("serve")
        .args(options)
        .args(["--listen", "127.0.0.1:0", "--data-dir"])
        .arg(&path)
        .arg("--config")
        .arg(path.join(CONFIG_FILE))
        // Otherwise the user's own commands would find this server.
        .env("XDG_STATE_HOME", &path)
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(File::create(path.join(LOG_FILE))?)
        .spawn()
}

/// Writes the settings that workloads choose.
pub(super) fn to_toml(config: &Config) -> String {
    let mut lines = vec![format!("scheduler.threads = {}", config.tuning.threads)];
    lines.push(format!("scheduler.ended_apps_kept = {}", config.tuning.ended_apps_kept));
    for partition in &config.partitions {
        let policy = match partition.node_policy {
            NodePolicy::Spread => "spread",
            NodePolicy::Even => "even",
            NodePolicy::Pack => "pack",
            NodePolicy::Fragmentation => "fragmentation",
        };
        lines.extend([
            format!("[[partition]]\nname = '{}'\nnode_policy = '{policy}'", partition.name),
            format!("hold_after = '{}'", Span(partition.contention.hold_after)),
            format!("preemption_delay = '{}'", Span(partition.contention.preemption_delay)),
        ]);
        for queue in partition.queues() {
            lines.push(format!("[[queue]]\nname = '{}'", queue.path));
            lines.push(format!("partition = '{}'", partition.name));
            lines.extend(queue_keys(queue));
        }
    }
    lines.join("\n")
}

fn queue_keys(queue: &QueueConfig) -> Vec<String> {
    let cpu = |quota: &Quota| match quota.bounds().collect::<Vec<_>>()[..] {
        [(ResourceId::CPU, Bound::Amount(millicores))] => format!("{{ cpu = '{millicores}m' }}"),
        _ => unreachable!("no workload has {quota:?}"),
    };
    let mut lines = Vec::new();
    if queue.guaranteed != Quota::default() {
        lines.push(format!("guaranteed = {}", cpu(&queue.guaranteed)));
    }
    if queue.order == Some(AppOrder::Responsive) {
        lines.push("order = 'responsive'".into());
    }
    lines.extend(queue.min_runtime.map(|span| format!("min_runtime = '{}'", Span(span))));
    for Limit { people, max, .. } in &queue.limits {
        lines.push(format!("[[queue.limits]]\nusers = {:?}\nmax = {}", people.users, cpu(max)));
    }
    lines
}
