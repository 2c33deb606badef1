//! Slurm's commands, through the links that `allotter slurm install` makes.

mod control;
mod listing;
mod sbatch;
mod steps;

use std::ops::Deref;
use std::process::Command;

use serde_json::json;

use crate::harness::{Finished, Running, Server, eventually};

/// A server whose own node has 4 CPUs and 8Gi, with the links first on the PATH.
pub struct Slurm(pub Server);

impl Deref for Slurm {
    type Target = Server;

    fn deref(&self) -> &Server {
        &self.0
    }
}

impl Slurm {
    pub fn start() -> Self {
        Self::with_config("")
    }

    pub fn with_config(config: &str) -> Self {
        let server = Server::with_config(config);
        let node = server.set_local_cpus(4);
        server.call(&format!("PUT /v1/nodes/{node}/resources"), json!({"cpu": 4, "memory": "8Gi"}));
        Self::on(server)
    }

    pub fn on(server: Server) -> Self {
        server.allotter("slurm install bin").success();
        Self(server)
    }

    pub fn shell(&self, line: &str) -> Command {
        let mut command = self.program("bash");
        let path = format!("{}:{}", self.path("bin").display(), std::env::var("PATH").unwrap());
        command.env("PATH", path).args(["-c", line]);
        command
    }

    /// Runs a line of bash in the account's home.
    #[track_caller]
    pub fn sh(&self, line: &str) -> Finished {
        Running::start(&mut self.shell(line)).finish()
    }

    /// Submits with these words after `sbatch`, and returns the id.
    #[track_caller]
    pub fn sbatch(&self, words: &str) -> String {
        self.sh(&format!("sbatch --parsable {words}")).success().trim_end().into()
    }

    /// The state in which the job's app has ended.
    #[track_caller]
    pub fn await_end(&self, id: &str) -> String {
        eventually(&format!("job {id} to end"), || {
            let app = self.get(&format!("/v1/apps/@{id}"));
            app["ended_at"].is_f64().then(|| app["state"].as_str().unwrap().into())
        })
    }

    #[track_caller]
    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
    }
}

#[test]
fn install_replaces_its_own_links_and_no_other_program() {
    let slurm = Slurm::start();
    slurm.allotter("slurm install bin").says(0, "first on the PATH");
    assert!(slurm.sh("sinfo --version").success().starts_with("slurm 22.05"));
    slurm.sh("mkdir real; echo mine > real/squeue").success();
    slurm.allotter("slurm install real").says(1, "squeue is another program");
    assert_eq!(slurm.sh("ls real; cat real/squeue").success(), "squeue\nmine\n");
}
