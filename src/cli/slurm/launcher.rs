//! `allotter slurm job`: the command of every job's tasks. The first task becomes the script, so
//! that the script's signals and exit code are the task's.

use std::env;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode};

use miette::{IntoDiagnostic, Result, WrapErr};
use nix::unistd::{dup2_stderr, dup2_stdin, dup2_stdout};

use super::allocation::{Allocation, Environment, set, task_variable};
use super::job::{PAYLOAD_VARIABLE, Paths, Payload, Work};
use super::patterns::{Subject, open_output};
use super::step::server::Server;
use super::step::{WHOLE_JOB_VARIABLE, rank};
use crate::agent::is_rendezvous_variable;
use crate::cli::console::notice;

/// The starts of the variables that only some jobs and steps get, so that the submitter's own
/// would pass for this job's.
const STALE: [&str; 17] = [
    "SLURM_ARRAY_",
    "SLURM_CPUS_",
    "SLURM_DISTRIBUTION",
    "SLURM_EXPORT_ENV",
    "SLURM_GPUS",
    "SLURM_JOB",
    "SLURM_LABELIO",
    "SLURM_MEM_PER_",
    "SLURM_NPROCS",
    "SLURM_NTASKS",
    "SLURM_OPEN_MODE",
    "SLURM_OVERCOMMIT",
    "SLURM_RESTART_COUNT",
    "SLURM_STEP",
    "SLURM_UMASK",
    "SLURM_UNBUFFEREDIO",
    "ALLOTTER_STEP",
];

/// `paths` is the JSON of a [`Paths`].
pub fn run(paths: &str) -> Result<ExitCode> {
    let paths: Paths =
        serde_json::from_str(paths).into_diagnostic().wrap_err("cannot read the job's paths")?;
    let payload = Payload::from_environment()?;
    let mut environment = inherited(&payload);
    let server = Server::new(&payload, &mut environment)?;
    if let (Some(_), node @ 1..) = (&payload.key, task_variable("ALLOTTER_TASK")?) {
        return server.be_member(node);
    }
    let job = Allocation::of_this_task(&payload)?;
    job.describe_to_script(&mut environment);
    if let Work::Script { .. } = payload.work {
        redirect(&paths, &job)?;
    }
    let script =
        server.start_hub(&job).into_diagnostic().wrap_err("cannot start the step server")?;
    let mut command = Command::new(script.as_deref().unwrap_or("/proc/self/exe"));
    match &payload.work {
        Work::Script { arguments, .. } => command.args(arguments),
        Work::Step { words } => {
            // There is no batch script.
            for name in ["ENVIRONMENT", "HOSTNAME"] {
                match env::var_os(name) {
                    Some(own) => environment.insert(name.into(), own),
                    None => environment.remove(OsStr::new(name)),
                };
            }
            set(&mut environment, WHOLE_JOB_VARIABLE, 1);
            command.arg0("srun").args(words)
        }
    };
    Ok(rank::exec(command.env_clear().envs(environment), &job.nodes[0].name))
}

/// This task's environment, less what is not meant for the job's own processes.
fn inherited(payload: &Payload) -> Environment {
    let is_kept = |(name, _): &(OsString, OsString)| {
        let name = name.to_string_lossy();
        let is_stale = STALE.iter().any(|start| name.starts_with(start));
        let is_the_gangs = payload.key.is_some() && is_rendezvous_variable(&name);
        !is_stale && !is_the_gangs && !name.starts_with(PAYLOAD_VARIABLE)
    };
    let mut environment: Environment = env::vars_os().filter(is_kept).collect();
    for (name, value) in &payload.shadowed {
        set(&mut environment, name, value);
    }
    environment
}

/// Gives this process the job's files. Until all are open, errors still go to the task's log.
fn redirect(paths: &Paths, job: &Allocation) -> Result<()> {
    let subject = Subject { job, step: None, rank: 0, node_id: 0, node: &job.nodes[0].name };
    let path = |pattern: &str| subject.file(&paths.directory, Some(pattern));
    let output = subject.file(&paths.directory, paths.output.as_deref());
    let error = paths.error.as_deref().map(path).filter(|error| *error != output);
    // A directory with the job's id in its name cannot be made before `sbatch` returns, and a job may
    // start sooner than its submitter can make it.
    let mut patterns = [&paths.output, &paths.error].into_iter().flatten();
    let makes_directories = patterns
        .any(|pattern| pattern.rsplit_once('/').is_some_and(|(above, _)| above.contains('%')));
    let open = |path: &Path| {
        let made =
            path.parent().filter(|_| makes_directories).map_or(Ok(()), std::fs::create_dir_all);
        let file = made.and_then(|()| open_output(path, paths.append)).into_diagnostic();
        file.wrap_err_with(|| format!("cannot open {path:?} for the job's output"))
    };
    let (stdout, stderr) = (open(&output)?, error.as_deref().map(open).transpose()?);
    let stdin = paths.input.as_deref().map(path).map(|path| {
        let file = File::open(&path).into_diagnostic();
        file.wrap_err_with(|| format!("cannot open {path:?} for the job's input"))
    });
    let stdin = stdin.transpose()?;
    match error {
        None => notice(format_args!("stdout and stderr go to {output:?}")),
        Some(error) => notice(format_args!("stdout goes to {output:?}, and stderr to {error:?}")),
    }
    let adopt = || -> io::Result<()> {
        stdin.map(dup2_stdin).transpose()?;
        dup2_stdout(&stdout)?;
        Ok(dup2_stderr(stderr.as_ref().unwrap_or(&stdout))?)
    };
    adopt().into_diagnostic().wrap_err("cannot redirect the job's output")
}
