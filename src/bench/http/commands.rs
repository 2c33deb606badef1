//! Real commands, run through a server's own node.

use std::path::Path;
use std::time::{Duration, Instant};

use allotter_actors::model::Config;
use miette::{Result, ensure};
use serde::Serialize;

use super::server::Server;
use crate::bench::target::TIMEOUT;
use crate::spec::{AppSpec, TaskSpec};
use crate::wire::AppState;

const APP: &str = "commands";
const LOOK_PAUSE: Duration = Duration::from_millis(20);

#[derive(Debug, Serialize)]
pub struct CommandFigures {
    pub commands: u32,
    /// From the submission until the last end is on disk.
    pub seconds: f64,
    pub per_second: f64,
}

/// Times real commands. Each asks for a CPU, as `allotter run` does, so no more run at once than
/// the machine has.
pub fn measure_commands(commands: u32, threads: usize, program: &Path) -> Result<CommandFigures> {
    let mut config = Config::default();
    config.tuning.threads = threads;
    let server = Server::start_with(program, &config, &[])?;
    let client = server.client()?;
    let task = TaskSpec {
        count: commands,
        command: Some(vec!["true".into()]),
        resources: [("cpu", 1)].into_iter().collect(),
        ..TaskSpec::default()
    };
    let started = Instant::now();
    client.submit(&[AppSpec { name: APP.into(), tasks: vec![task], ..AppSpec::default() }])?;
    while !client.app(APP)?.state.has_ended() {
        ensure!(started.elapsed() < TIMEOUT, "the commands did not end");
        std::thread::sleep(LOOK_PAUSE);
    }
    let seconds = started.elapsed().as_secs_f64();
    ensure!(client.app(APP)?.state == AppState::Finished, "a command failed");
    Ok(CommandFigures { commands, seconds, per_second: f64::from(commands) / seconds })
}
