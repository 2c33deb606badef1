//! `sbatch`: submits a copy of a script as an app.

use std::ffi::OsString;
use std::fs::File;
use std::path::Path;
use std::process::ExitCode;

use miette::{IntoDiagnostic, Result, WrapErr, bail, miette};

use super::command_line::{Misused, parse_refusing, refusal};
use super::ids::Indices;
use super::job::{CLUSTER_NAME, Paths, Work};
use super::options::{OpenMode, Sbatch, UNSUPPORTED};
use super::script::Script;
use super::submission::{self, Job};
use super::{connect, say};
use crate::cli::console::print;
use crate::cli::wait::until_ended;
use crate::client::Client;
use crate::spec::AppSpec;
use crate::spec::file::name_of;
use crate::spec::wording::quoted;
use crate::wire::preview::SubmissionTrial;
use crate::wire::{AppRecord, AppState, TaskState};

const NAME: &str = "sbatch";

pub fn run(words: Vec<OsString>) -> Result<ExitCode> {
    let typed = parse(words.clone())?;
    let script = read_script(&typed)?;
    let args = merge(&script, words, &typed)?;
    remark_on(&script, &args)?;
    let client = connect()?;
    let app = describe(&args, script, &client)?;
    if args.test_only {
        return preview(&client, app);
    }
    let app = submission::submit(NAME, &client, &app)?;
    match (args.parsable, &args.options.trivial.clusters) {
        (true, None) => print(app.id)?,
        (true, Some(_)) => print(format_args!("{};{CLUSTER_NAME}", app.id))?,
        (false, _) if args.options.quiet => ExitCode::SUCCESS,
        (false, None) => print(format_args!("Submitted batch job {}", app.id))?,
        (false, Some(_)) => {
            print(format_args!("Submitted batch job {} on cluster {CLUSTER_NAME}", app.id))?
        }
    };
    if args.wait { await_exit_code(&client, app) } else { Ok(ExitCode::SUCCESS) }
}

fn parse(words: Vec<OsString>) -> Result<Sbatch> {
    parse_refusing(NAME, words, UNSUPPORTED)
}

fn read_script(typed: &Sbatch) -> Result<Script> {
    match (&typed.wrap, typed.script.first().map(Path::new)) {
        (Some(_), Some(_)) => bail!("Script arguments not permitted with --wrap option"),
        (Some(command), None) => Ok(Script::wrap(command.clone())),
        (None, None) => Script::read(std::io::stdin().lock()),
        (None, Some(path)) => {
            let file = File::open(path).into_diagnostic();
            Script::read(file.wrap_err_with(|| format!("Unable to open file {}", name_of(path)))?)
        }
    }
}

/// The command line overrides the `SBATCH_` variables, and those override the script.
fn merge(script: &Script, words: Vec<OsString>, typed: &Sbatch) -> Result<Sbatch> {
    let directives = if typed.wrap.is_some() { Vec::new() } else { script.directives()? };
    let check = |words: Vec<OsString>| -> Result<Sbatch> {
        let args = parse(words)?;
        let stray = args.script.first().map(|word| word.to_string_lossy());
        match stray.or(args.wrap.as_ref().map(|_| "--wrap".into())) {
            Some(word) => {
                let fault = format!("Invalid directive found in batch script: {}", quoted(&word));
                Err(Misused(fault).into())
            }
            None => Ok(args),
        }
    };
    let in_script: Vec<_> = directives.iter().flat_map(|line| line.words.clone()).collect();
    let from_script = check(in_script.clone()).map_err(|error| {
        let faulty = |line: &super::script::Directive| {
            Some(check(line.words.clone()).err()?.wrap_err(format!("line {}", line.line)))
        };
        directives.iter().find_map(faulty).unwrap_or(error)
    })?;
    let in_variables = submission::sbatch_options();
    let from_variables = parse(in_variables.clone()).wrap_err("an SBATCH_ variable")?;
    let mut args = parse([in_script, in_variables, words].concat())?;
    args.options.settle_memory([&from_script.options, &from_variables.options, &typed.options])?;
    Ok(args)
}

fn remark_on(script: &Script, args: &Sbatch) -> Result<()> {
    if args.wrap.is_some() {
        return Ok(());
    }
    if let Some(mark) = script.foreign_mark().filter(|_| !args.ignore_pbs) {
        let help = "write them as #SBATCH lines, or pass --ignore-pbs";
        return Err(refusal(format_args!("reading {mark} lines"), help));
    }
    if let Some(line) = script.misplaced_directive().filter(|_| !args.options.quiet) {
        let why = "is a comment, since it is indented or follows a command";
        say(NAME, format_args!("warning: the #SBATCH in line {line} {why}"));
    }
    Ok(())
}

fn describe(args: &Sbatch, script: Script, client: &Client) -> Result<AppSpec> {
    if args.kill_on_invalid_dep.as_deref().is_some_and(|word| !word.eq_ignore_ascii_case("yes")) {
        let help = "a job is cancelled once its dependency can never hold";
        return Err(refusal("--kill-on-invalid-dep=no", help));
    }
    let options = &args.options;
    let words = submission::texts(&args.script)?;
    let (path, arguments) =
        words.split_first().map_or((None, &[][..]), |(p, rest)| (Some(p), rest));
    let default_name = match path {
        Some(path) => path.rsplit('/').next().unwrap_or(path),
        None if args.wrap.is_some() => "wrap",
        None => NAME,
    };
    let (array, max_running) = args.array.as_deref().map(array).transpose()?.unzip();
    let command = path.map(|path| std::path::absolute(path).into_diagnostic()).transpose()?;
    let job = Job {
        command: NAME,
        options,
        default_name,
        array,
        work: Work::Script { text: script.text, arguments: arguments.to_vec() },
        paths: Paths {
            command: command.map(|path| path.to_string_lossy().into()),
            directory: submission::directory(options)?,
            input: options.input.clone(),
            output: options.output.clone(),
            error: options.error.clone(),
            append: options.open_mode == Some(OpenMode::Append),
        },
    };
    Ok(AppSpec {
        max_running: max_running.flatten(),
        rerun: args.no_requeue.then_some(false),
        ..job.describe(client)?
    })
}

/// The indices, and how many elements may run at once.
fn array(text: &str) -> Result<(Indices, Option<u32>)> {
    let invalid = |cause: String| miette!("Invalid job array specification: {cause}");
    let (indices, limit) = text.split_once('%').unwrap_or((text, "0"));
    let limit: u32 = limit.parse().map_err(|_| invalid("a number must follow %".into()))?;
    let indices = indices.trim_start_matches('[').trim_end_matches(']');
    Ok((indices.parse().map_err(invalid)?, (limit > 0).then_some(limit)))
}

fn preview(client: &Client, app: AppSpec) -> Result<ExitCode> {
    let preview =
        client.dry_run(&SubmissionTrial { app: vec![app], ..SubmissionTrial::default() })?;
    for job in preview.submitted {
        match (job.fate.first_start, job.reason) {
            (Some(seconds), _) => say(NAME, format_args!("Job to start in {seconds:.0} seconds")),
            (None, reason) => {
                say(NAME, format_args!("Job to wait: {}", reason.unwrap_or_default()))
            }
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// The highest exit code of the job's script, or 1 if it failed without one.
fn await_exit_code(client: &Client, app: AppRecord) -> Result<ExitCode> {
    let id = app.id;
    let app =
        until_ended(client, app)?.ok_or_else(|| miette!("job {id} is no longer remembered"))?;
    if app.state == AppState::Finished {
        return Ok(ExitCode::SUCCESS);
    }
    let failed = client.tasks_in(&app.reference(), &[TaskState::Failed])?;
    let exited = failed.iter().filter(|task| task.cause.as_deref() == Some("failed"));
    let code = exited.filter_map(|task| u8::try_from(task.exit_code?).ok()).max();
    Ok(ExitCode::from(code.unwrap_or(1).max(1)))
}
