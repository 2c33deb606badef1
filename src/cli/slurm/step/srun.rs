//! `srun` inside a job.

use std::env;
use std::ffi::OsStr;
use std::io::{self, IsTerminal};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::os::unix::process::CommandExt;
use std::process::ExitCode;

use fork::Fork;
use miette::{IntoDiagnostic, Result, WrapErr, bail, ensure, miette};
use nix::unistd::setsid;
use rustix::net::sockopt::socket_peercred;
use rustix::process::geteuid;

use super::ledger::{Demand, Gpus, Part};
use super::plan::{Plan, Step};
use super::protocol::{self, Answer, Greeting, Purpose, SOCKET_VARIABLE};
use super::relay::Relay;
use super::{demand, rank};
use crate::cli::slurm::allocation::{Allocation, Environment, task_variable};
use crate::cli::slurm::command_line::refusal;
use crate::cli::slurm::options::{OpenMode, Options, Srun, no_mpi};
use crate::cli::slurm::say;

/// Set for the `srun` that a job was made for. Its options describe that job, and have had their effect.
pub const WHOLE_JOB_VARIABLE: &str = "ALLOTTER_STEP_IS_JOB";

const LOST: &str = "cannot reach the job's step server";

pub fn run(mut srun: Srun) -> Result<ExitCode> {
    let is_whole_job = env::var_os(WHOLE_JOB_VARIABLE).is_some();
    if is_whole_job {
        let Options { input, output, error, open_mode, distribution, gpus_per_task, .. } =
            srun.options;
        let rest = Options::default();
        srun.options =
            Options { input, output, error, open_mode, distribution, gpus_per_task, ..rest };
    } else {
        take_defaults_from_variables(&mut srun)?;
    }
    if srun.pty && !io::stdin().is_terminal() {
        say("srun", "error: stdin is not a terminal, so --pty has no effect");
        srun.pty = false;
    }
    srun.options.is_cyclic()?;

    let (reservation, greeting) = open(&Purpose::Reserve)?;
    let (job, _): (Allocation, _) =
        protocol::read(&reservation).into_diagnostic().wrap_err(LOST)?;
    if let Some(id) = srun.step.jobid.or_else(|| task_variable("SLURM_JOB_ID").ok())
        && ![job.id, job.app].contains(&id)
    {
        let what = format_args!("a step of job {id} from outside it (--jobid or SLURM_JOB_ID)");
        return Err(refusal(what, &format!("this process is in job {}", job.id)));
    }
    let mut demand = if is_whole_job { demand::whole(&job) } else { demand::of(&srun, &job)? };
    if let Some(each) = &srun.options.gpus_per_task {
        demand.gpus = Gpus::PerRank(each.count);
    }
    // A shell on a terminal is there to start other steps.
    demand.overlap |= srun.pty;
    let (id, parts) = reserve(&reservation, &demand, &job, srun.options.quiet)?;
    let mut plan =
        Step { srun: &srun, job: &job, id, parts: &parts, aliases: &greeting.aliases }.plan()?;
    if srun.pty {
        give_terminal_to_first_rank(&mut plan, &greeting)?;
    }

    let relay = Relay::new(&srun, &plan)?;
    let mut streams = Vec::new();
    for node in &plan.nodes {
        let (stream, _) = open(&Purpose::Launch { node: node.node })?;
        // If the node cannot be reached, the reason waits among its events.
        let _ = protocol::write(&stream, &node.launch, &[]);
        streams.push(stream);
    }
    relay.run(streams, greeting.supervisor, || open(&Purpose::Reserve).is_ok()).map(ExitCode::from)
}

/// Reads the variables that stand for options, but for those that [`demand`] reads.
fn take_defaults_from_variables(srun: &mut Srun) -> Result<()> {
    let text = |name| env::var(name).ok().filter(|value| !value.is_empty());
    let is_on = |name| text(name).is_some_and(|value| !["0", "no"].contains(&value.as_str()));
    let options = &mut srun.options;
    let cpus = task_variable("SRUN_CPUS_PER_TASK").ok().filter(|&count| count > 0);
    options.cpus_per_task = options.cpus_per_task.or(cpus);
    options.export =
        options.export.take().or_else(|| text("SRUN_EXPORT_ENV").or(text("SLURM_EXPORT_ENV")));
    if text("SLURM_OPEN_MODE").is_some_and(|mode| mode.starts_with('a')) {
        options.open_mode.get_or_insert(OpenMode::Append);
    }
    // Steps set this one themselves, for their own layout.
    if text("SLURM_STEP_ID").is_none() {
        options.distribution = options.distribution.take().or(text("SLURM_DISTRIBUTION"));
    }
    options.overcommit |= is_on("SLURM_OVERCOMMIT");
    srun.label |= is_on("SLURM_LABELIO");
    srun.unbuffered |= is_on("SLURM_UNBUFFEREDIO");
    srun.step.exact |= is_on("SLURM_EXACT");
    srun.step.overlap |= is_on("SLURM_OVERLAP");
    if is_on("SLURM_KILL_BAD_EXIT") {
        srun.step.kill_on_bad_exit.get_or_insert(1);
    }
    if let Some(kind) = text("SLURM_MPI_TYPE").filter(|_| srun.step.mpi.is_none()) {
        no_mpi(&kind).map_err(|reason| miette!("SLURM_MPI_TYPE: {reason}"))?;
    }
    Ok(())
}

fn open(purpose: &Purpose) -> Result<(UnixStream, Greeting)> {
    let name = env::var(SOCKET_VARIABLE).map_err(|_| {
        miette!(
            help = "to make a new job, unset SLURM_JOB_ID",
            "SLURM_JOB_ID is set and {SOCKET_VARIABLE} is not, so this process is not in that job"
        )
    })?;
    let open = || -> io::Result<_> {
        let stream = UnixStream::connect_addr(&SocketAddr::from_abstract_name(name)?)?;
        // Anybody may take the name once the job has ended, and would be sent the environment.
        if socket_peercred(&stream)?.uid != geteuid() {
            return Err(io::Error::other("it belongs to another user"));
        }
        let (greeting, _) = protocol::read(&stream)?;
        protocol::write(&stream, purpose, &[])?;
        Ok((stream, greeting))
    };
    open().into_diagnostic().wrap_err(LOST)
}

/// Waits until the step has its id and its parts.
fn reserve(
    server: &UnixStream,
    demand: &Demand,
    job: &Allocation,
    is_quiet: bool,
) -> Result<(u32, Vec<Part>)> {
    protocol::write(server, demand, &[]).into_diagnostic().wrap_err(LOST)?;
    let (id, mut has_told_of_wait) = (job.id, false);
    loop {
        match protocol::read(server).into_diagnostic().wrap_err(LOST)?.0 {
            Answer::Refused(reason) => bail!("Unable to create step for job {id}: {reason}"),
            Answer::Busy if is_quiet => {}
            Answer::Busy => {
                has_told_of_wait = true;
                let news =
                    "step creation temporarily disabled, retrying (Requested nodes are busy)";
                say("srun", format_args!("Job {id} {news}"));
            }
            Answer::Granted { step, parts } => {
                if has_told_of_wait {
                    say("srun", format_args!("Step created for job {id}"));
                }
                return Ok((step, parts));
            }
        }
    }
}

/// This process becomes rank 0. The call returns only in a copy of it, which runs any other ranks.
fn give_terminal_to_first_rank(plan: &mut Plan, greeting: &Greeting) -> Result<()> {
    let first = &mut plan.nodes[0];
    ensure!(
        first.node == greeting.node,
        help = "rank 0 takes over the terminal of srun",
        "--pty is not supported by Allotter with rank 0 on another node than srun"
    );
    let own = first.launch.ranks.remove(0);
    if plan.routes.len() > 1 && matches!(fork::fork().into_diagnostic()?, Fork::Child) {
        return setsid().map(drop).into_diagnostic();
    }
    let mut node: Environment = env::vars_os().collect();
    node.remove(OsStr::new(WHOLE_JOB_VARIABLE));
    // The server kills what has the step's name once the ranks that it started itself have exited.
    first.launch.step.push_str(".terminal");
    let error = rank::command(&first.launch, &own, &node).exec();
    Err(error).into_diagnostic().wrap_err("cannot start rank 0")
}
