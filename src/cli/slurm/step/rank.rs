//! `allotter slurm rank`: prepares a rank's process, and becomes its command. The standard library
//! runs no code between `fork` and `exec`, and the step server's threads rule out a plain `fork`.

use std::env;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

use miette::{IntoDiagnostic, Result};
use nix::errno::Errno;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::SigSet;
use nix::sys::stat::{Mode, umask};

use super::protocol::{Launch, Rank};
use super::server::stop_notice::say_as_node;
use super::variables;
use crate::cli::slurm::allocation::Environment;

#[derive(Debug, clap::Args)]
pub struct Args {
    #[arg(long)]
    directory: PathBuf,
    #[arg(long)]
    umask: u32,
    #[arg(long, value_delimiter = ',')]
    soft_limits: Vec<u64>,
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

/// The limits that a rank takes from its `srun`, as after `ulimit -s unlimited` in the script.
pub const PROPAGATED: [Resource; 9] = [
    Resource::RLIMIT_AS,
    Resource::RLIMIT_CORE,
    Resource::RLIMIT_CPU,
    Resource::RLIMIT_DATA,
    Resource::RLIMIT_FSIZE,
    Resource::RLIMIT_MEMLOCK,
    Resource::RLIMIT_NOFILE,
    Resource::RLIMIT_NPROC,
    Resource::RLIMIT_STACK,
];

pub(super) fn soft_limits() -> Result<Vec<u64>> {
    PROPAGATED.iter().map(|&resource| Ok(getrlimit(resource).into_diagnostic()?.0)).collect()
}

/// `node` is the environment of the job's task on this node.
pub(super) fn command(launch: &Launch, rank: &Rank, node: &Environment) -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.arg0("allotter").args(["slurm", "rank", "--directory"]).arg(&launch.directory);
    command.arg(format!("--umask={}", launch.umask));
    command.args(launch.soft_limits.iter().map(|limit| format!("--soft-limits={limit}")));
    command.arg("--").args(&launch.command);
    command.env_clear().envs(variables::of_rank(launch, rank, node));
    command
}

pub fn run(args: Args) -> Result<ExitCode> {
    let node = env::var("SLURMD_NODENAME").unwrap_or_default();
    umask(Mode::from_bits_truncate(args.umask));
    // Slurm goes on in /tmp, where a command with relative paths would do something else.
    if let Err(error) = env::set_current_dir(&args.directory) {
        say_as_node(&node, format_args!("cannot enter {:?}: {error}", args.directory));
        return Ok(ExitCode::FAILURE);
    }
    let mut command = Command::new(&args.command[0]);
    command.args(&args.command[1..]).env("SLURM_TASK_PID", std::process::id().to_string());
    for (resource, soft) in PROPAGATED.into_iter().zip(args.soft_limits) {
        let (_, hard) = getrlimit(resource).into_diagnostic()?;
        setrlimit(resource, soft.min(hard), hard).into_diagnostic()?;
    }
    Ok(exec(&mut command, &node))
}

/// Becomes the command, with no signal blocked. Otherwise the exit code is the error's number, as in Slurm.
pub fn exec(command: &mut Command, node: &str) -> ExitCode {
    let _ = SigSet::empty().thread_set_mask();
    let errno = command.exec().raw_os_error().map_or(Errno::EINVAL, Errno::from_raw);
    say_as_node(
        node,
        format_args!("execve(): {}: {}", command.get_program().display(), errno.desc()),
    );
    ExitCode::from(errno as u8)
}
