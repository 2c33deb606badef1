//! `srun`: a step of the job that it is called in, or else a job of its own that it stays with.

use std::ffi::OsString;
use std::process::ExitCode;

use miette::{IntoDiagnostic, Result};

use super::command_line::{parse_refusing, refusal};
use super::job::{Paths, Work};
use super::options::{Srun, UNSUPPORTED};
use super::submission::{self, Job};
use super::{connect, step};
use crate::cli::attach::Attachment;
use crate::cli::stdin::Input;
use crate::cli::terminal;

const NAME: &str = "srun";

pub fn run(words: Vec<OsString>) -> Result<ExitCode> {
    let parse = |words| parse_refusing::<Srun>(NAME, words, UNSUPPORTED);
    let typed = parse(words.clone())?;
    typed.options.memory()?;
    if ["SLURM_JOB_ID", "SLURM_JOBID"].iter().any(|name| std::env::var_os(name).is_some()) {
        return step::run(typed);
    }
    if typed.step.jobid.is_some() {
        return Err(refusal(
            "--jobid outside that job",
            "a job's steps are started from inside it",
        ));
    }
    let in_variables = submission::srun_options();
    let from_variables = parse([&in_variables[..], &["true".into()]].concat())?;
    let mut args = parse([in_variables, words.clone()].concat())?;
    args.options.settle_memory([&from_variables.options, &typed.options])?;
    run_as_job(&args, &words)
}

fn run_as_job(args: &Srun, words: &[OsString]) -> Result<ExitCode> {
    let mut client = connect()?;
    let input = Input::detect(args.pty);
    let program = args.command[0].to_string_lossy();
    let job = Job {
        command: NAME,
        options: &args.options,
        default_name: program.rsplit('/').next().unwrap_or_default(),
        array: None,
        work: Work::Step { words: submission::texts(words)? },
        paths: Paths {
            command: Some(program.to_string()),
            directory: submission::directory(&args.options)?,
            ..Paths::default()
        },
    };
    let mut app = job.describe(&client)?;
    // Its output and its input could not be taken back.
    app.rerun = Some(false);
    let first = &mut app.tasks[0];
    first.attached = true;
    first.stdin = input == Input::Pipe;
    first.terminal = (input == Input::Terminal).then(terminal::window_size);
    // First, so that a Ctrl-C during the submission does not leave the job behind.
    let attachment = Attachment::catch_signals().into_diagnostic()?;
    let accepted = submission::submit(NAME, &client, &app)?;
    let name = format!("job {}", accepted.id);
    client.pin(&name, &accepted);
    attachment.follow(client, name, 1, input)
}
