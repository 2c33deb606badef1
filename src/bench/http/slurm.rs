//! Slurm's commands as users meet them: each from the start of its process to its exit.

use std::path::Path;
use std::process::Command;
use std::time::Instant;

use miette::{IntoDiagnostic, Result, ensure};
use serde::Serialize;

use super::commands::{SLEEP_SECONDS, resize_node, start_server};
use super::durable::Times;
use crate::spec::{AppSpec, TaskSpec};
use crate::wire::{DATA_DIR_VARIABLE, KUBE_CONTEXT_VARIABLE, SERVER_VARIABLE, TOKEN_VARIABLE};

const SUBMISSIONS: usize = 200;
const LISTINGS: usize = 20;

#[derive(Debug, Serialize)]
pub struct SlurmFigures {
    pub jobs: usize,
    pub commands: Vec<TimedCommand>,
}

#[derive(Debug, Serialize)]
pub struct TimedCommand {
    pub what: &'static str,
    /// That it printed, with any header.
    pub lines: usize,
    #[serde(flatten)]
    pub times: Times,
}

/// Lists so many jobs of which two run, and an array of as many elements.
pub fn measure_slurm(jobs: usize, threads: usize, program: &Path) -> Result<SlurmFigures> {
    let server = start_server(threads, program)?;
    let client = server.client()?;
    resize_node(&client)?;
    let run = |words: &[&str]| {
        let mut command = Command::new(program);
        command.arg("slurm").args(words).env(DATA_DIR_VARIABLE, server.data_dir());
        for variable in [SERVER_VARIABLE, TOKEN_VARIABLE, KUBE_CONTEXT_VARIABLE] {
            command.env_remove(variable);
        }
        let output = command.output().into_diagnostic()?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).into_diagnostic()
    };
    let time = |what, words: &[&str], count, lines| {
        let once = |_| {
            let started = Instant::now();
            let printed = run(words)?.lines().count();
            ensure!(printed == lines, "{what} printed {printed} lines, and not {lines}");
            Ok(started.elapsed())
        };
        let times = Times::of((0..count).map(once).collect::<Result<_>>()?);
        Ok::<_, miette::Report>(TimedCommand { what, lines, times })
    };

    let script = format!("sleep {SLEEP_SECONDS}");
    let sbatch = ["sbatch", "--parsable", "--output=/dev/null", "--wrap", &script];
    let mut commands = vec![time("sbatch", &sbatch, SUBMISSIONS, 1)?];
    let first = client.app("@1")?;
    let task = TaskSpec {
        command: Some(vec!["true".into()]),
        resources: [("cpu", 1)].into_iter().collect(),
        ..TaskSpec::default()
    };
    let copy = |number| AppSpec {
        name: format!("job-{number}"),
        title: first.title.clone(),
        annotations: first.annotations.clone(),
        tasks: vec![task.clone()],
        ..AppSpec::default()
    };
    client.submit(&(SUBMISSIONS..jobs).map(copy).collect::<Vec<_>>())?;
    let last = jobs.to_string();
    commands.push(time("squeue", &["squeue"], LISTINGS, jobs + 1)?);
    commands.push(time("sacct -X", &["sacct", "-X"], LISTINGS, jobs + 2)?);
    commands.push(time("squeue -j ID", &["squeue", "-j", &last], LISTINGS, 2)?);
    commands.push(time("sacct -j ID", &["sacct", "-j", &last], LISTINGS, 3)?);

    let array = run(&[&sbatch[..], &[&format!("--array=1-{jobs}")]].concat())?;
    let array = array.trim_end();
    commands.push(time("squeue -j ARRAY", &["squeue", "-j", array], LISTINGS, 2)?);
    commands.push(time("squeue -r -j ARRAY", &["squeue", "-r", "-j", array], LISTINGS, jobs + 1)?);
    Ok(SlurmFigures { jobs, commands })
}
