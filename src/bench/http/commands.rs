//! Real commands, run through a server's own node.

use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use allotter_actors::model::Config;
use miette::{IntoDiagnostic, Result, WrapErr, ensure, miette};
use procfs::process::{Process, Stat};
use serde::Serialize;
use ureq::http::Method;

use super::server::Server;
use crate::bench::target::TIMEOUT;
use crate::client::Client;
use crate::spec::{AppSpec, TaskSpec};
use crate::wire::{AppState, NodeRecord};

const APP: &str = "commands";
const LOOK_PAUSE: Duration = Duration::from_millis(20);

/// How many commands run at once, on the node and under `xargs`.
const AT_ONCE: u32 = 2;

/// The larger app that is cancelled has this many times the tasks of the smaller.
const GROWTH: u32 = 10;

/// Longer than a benchmark takes, and short enough not to linger after one that was interrupted.
pub(super) const SLEEP_SECONDS: &str = "120";

#[derive(Debug, Serialize)]
pub struct CommandFigures {
    pub commands: u32,
    /// From the submission until the last end is on disk.
    pub seconds: f64,
    pub per_second: f64,
    /// What `xargs` reaches with as many at once: the mean of a run before and a run after.
    pub limit_per_second: f64,
    /// `per_second` as a part of that.
    pub ratio: f64,
    /// How the node held the commands to their requests.
    pub confinement: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct CancelFigures {
    pub few: Cancellation,
    pub many: Cancellation,
    /// The CPU time for `many` over that for `few`.
    pub growth: f64,
}

#[derive(Debug, Serialize)]
pub struct Cancellation {
    pub tasks: u32,
    /// Of the server, the supervisors and the tasks, from the call until all of them have gone.
    pub cpu_seconds: f64,
}

/// Times real commands. Each asks for a CPU, as `allotter run` does.
pub fn measure_commands(commands: u32, threads: usize, program: &Path) -> Result<CommandFigures> {
    let server = start_server(threads, program)?;
    let client = server.client()?;
    let node = resize_node(&client)?;
    let task = TaskSpec {
        count: commands,
        command: Some(vec!["true".into()]),
        resources: [("cpu", 1)].into_iter().collect(),
        ..TaskSpec::default()
    };

    let xargs_before = time_xargs(commands)?;
    let started = Instant::now();
    submit(&client, APP, task)?;
    wait_until("the commands did not end", || Ok(client.app(APP)?.state.has_ended()))?;
    let seconds = started.elapsed().as_secs_f64();
    ensure!(client.app(APP)?.state == AppState::Finished, "a command failed");
    let xargs_seconds = (xargs_before + time_xargs(commands)?).as_secs_f64() / 2.0;
    Ok(CommandFigures {
        commands,
        seconds,
        per_second: f64::from(commands) / seconds,
        limit_per_second: f64::from(commands) / xargs_seconds,
        ratio: xargs_seconds / seconds,
        confinement: node.confinement,
    })
}

fn time_xargs(commands: u32) -> Result<Duration> {
    let run = || {
        let mut xargs = Command::new("xargs");
        xargs.args(["-P", &AT_ONCE.to_string(), "-n", "1", "true"]).stdin(Stdio::piped());
        let started = Instant::now();
        let mut child = xargs.spawn()?;
        let mut input = child.stdin.take().expect("it was piped");
        let written = input.write_all(&b"x\n".repeat(commands as usize));
        drop(input);
        let status = child.wait()?;
        written.map(|()| (status, started.elapsed()))
    };
    let (status, elapsed) = run().into_diagnostic().wrap_err("cannot run xargs")?;
    ensure!(status.success(), "xargs ended with {status}");
    Ok(elapsed)
}

/// Cancels `tasks` running tasks at once, and a tenth as many.
pub fn measure_cancel(tasks: u32, threads: usize, program: &Path) -> Result<CancelFigures> {
    let server = start_server(threads, program)?;
    // CPU time comes in ticks, so each figure is the mean of enough rounds to make those small.
    let mean = |tasks: u32, rounds: u32| {
        let round = |round| cancel(&server, &format!("{APP}-{tasks}-{round}"), tasks);
        let total = (0..rounds).map(round).sum::<Result<f64>>()?;
        Ok::<_, miette::Report>(Cancellation { tasks, cpu_seconds: total / f64::from(rounds) })
    };
    let (few, many) = (mean(tasks / GROWTH, 2 * GROWTH)?, mean(tasks, 2)?);
    Ok(CancelFigures { growth: many.cpu_seconds / few.cpu_seconds, few, many })
}

/// Starts an app and cancels it. Returns the CPU seconds of the cancellation.
fn cancel(server: &Server, app: &str, tasks: u32) -> Result<f64> {
    let (client, root) = (server.client()?, server.id.cast_signed());
    let command = Some(vec!["sleep".into(), SLEEP_SECONDS.into()]);
    submit(&client, app, TaskSpec { count: tasks, command, ..TaskSpec::default() })?;
    let is_asleep = |stat: &&Stat| stat.comm == "sleep" && stat.state == 'S';
    wait_until("the tasks did not start", || {
        Ok(supervised(root).iter().filter(is_asleep).count() == tasks as usize)
    })?;
    let before = cpu_seconds_of_tree(root)?;
    client.cancel(app)?;
    wait_until("the supervisors did not exit", || Ok(supervised(root).is_empty()))?;
    wait_until("the app did not end", || Ok(client.app(app)?.state == AppState::Cancelled))?;
    Ok(cpu_seconds_of_tree(root)? - before)
}

/// The CPU time of a server, of the processes that it has reaped, and of those that still run.
fn cpu_seconds_of_tree(server: i32) -> Result<f64> {
    let stat = Process::new(server).and_then(|process| process.stat()).into_diagnostic()?;
    let ticks = stat.utime + stat.stime + (stat.cutime + stat.cstime).unsigned_abs();
    // Each of these has used less than a tick, and has one thread.
    let nanos = |stat: &Stat| Some(Process::new(stat.pid).ok()?.schedstat().ok()?.sum_exec_runtime);
    let running = supervised(server).iter().map(nanos).sum::<Option<u64>>();
    let running = running.ok_or_else(|| miette!("the kernel keeps no scheduler statistics"))?;
    Ok(ticks as f64 / procfs::ticks_per_second() as f64
        + Duration::from_nanos(running).as_secs_f64())
}

/// The server's children and theirs, which are its supervisors and their tasks.
fn supervised(server: i32) -> Vec<Stat> {
    let listed = procfs::process::all_processes().into_iter().flatten().flatten();
    let (mut found, others): (Vec<_>, Vec<_>) =
        listed.filter_map(|process| process.stat().ok()).partition(|stat| stat.ppid == server);
    let supervisors: Vec<_> = found.iter().map(|stat| stat.pid).collect();
    found.extend(others.into_iter().filter(|stat| supervisors.contains(&stat.ppid)));
    found
}

/// Gives the server's own node [`AT_ONCE`] CPUs.
pub(super) fn resize_node(client: &Client) -> Result<NodeRecord> {
    let node = client.nodes()?.pop().ok_or_else(|| miette!("the server has no node"))?;
    let resources = format!(r#"{{"cpu": {AT_ONCE}}}"#);
    client.send(
        Method::PUT,
        &format!("/v1/nodes/{}/resources", node.name),
        resources.as_bytes(),
    )?;
    Ok(node)
}

pub(super) fn start_server(threads: usize, program: &Path) -> Result<Server> {
    let mut config = Config::default();
    config.tuning.threads = threads;
    Server::start_with(program, &config, &[])
}

fn submit(client: &Client, app: &str, task: TaskSpec) -> Result<()> {
    client.submit(&[AppSpec { name: app.into(), tasks: vec![task], ..AppSpec::default() }])?;
    Ok(())
}

fn wait_until(failure: &str, is_done: impl Fn() -> Result<bool>) -> Result<()> {
    let started = Instant::now();
    while !is_done()? {
        ensure!(started.elapsed() < TIMEOUT, "{failure}");
        std::thread::sleep(LOOK_PAUSE);
    }
    Ok(())
}
