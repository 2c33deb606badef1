//! `scontrol`.

mod jobs;
mod show;
mod update;

use std::ffi::OsString;
use std::io::Write;
use std::process::ExitCode;

use clap::ArgAction;
use miette::Result;

use super::command_line::{Unsupported, is_short_for, parse, parse_refusing, refusal};
use super::connect;
use super::listing::check_clusters;
use crate::cli::console::print;
use crate::client::Error;
use crate::spec::wording::{printable, quoted};

const COMMANDS: &str =
    "scontrol has show, update, hold, uhold, release, requeue, requeuehold and ping";

const UNSUPPORTED: &[Unsupported] = &[Unsupported {
    long: "uid",
    short: Some('u'),
    help: "a change is made as the user of your token",
}];

/// Show and change jobs, nodes and partitions
#[derive(Debug, clap::Args)]
struct Options {
    /// show, update, hold, uhold, release, requeue, requeuehold or ping, and its arguments
    #[arg(value_name = "COMMAND")]
    words: Vec<String>,
    /// Show each record on one line
    #[arg(short, long)]
    oneliner: bool,
    /// `all` or this cluster's name
    #[arg(short = 'M', long, alias = "cluster", value_name = "NAMES")]
    clusters: Option<String>,
    /// Nothing is hidden, and there is one cluster.
    #[arg(short = 'a', long = "all", aliases = ["hide", "local", "federation", "sibling", "future"], hide = true)]
    _without_effect: bool,
    #[arg(short = 'd', long = "details", action = ArgAction::Count, hide = true)]
    _details: u8,
    #[arg(short = 'v', long = "verbose", short_alias = 'Q', alias = "quiet", action = ArgAction::Count, hide = true)]
    _verbosity: u8,
    #[arg(short = 'h', action = ArgAction::Help, hide = true)]
    _help: Option<bool>,
}

pub fn run(words: Vec<OsString>) -> Result<ExitCode> {
    let options: Options = parse_refusing("scontrol", words, UNSUPPORTED)?;
    check_clusters(options.clusters.as_deref())?;
    let Some((command, rest)) = options.words.split_first() else {
        return Err(refusal("the interactive mode", COMMANDS));
    };
    let is = |name, least| is_short_for(command, name, least);
    let action: fn(&[String], bool) -> Result<ExitCode> = match () {
        () if is("ping", 3) => return ping(),
        () if is("version", 4) => return as_option("--version"),
        () if is("help", 2) => return as_option("--help"),
        () if is("show", 3) => show::run,
        () if is("update", 1) => |words, _| update::run(words),
        () if is("holdu", 4) || is("uhold", 5) => |words, _| jobs::hold(words),
        () if is("release", 3) => |words, _| jobs::release(words),
        () if is("requeue", 3) => |words, _| jobs::requeue(words, false),
        () if is("requeuehold", 8) => |words, _| jobs::requeue(words, true),
        () => return Err(refusal(format_args!("the keyword {}", quoted(command)), COMMANDS)),
    };
    if rest.is_empty() {
        return Ok(fail(format_args!("too few arguments for keyword:{command}")));
    }
    action(rest, options.oneliner)
}

fn as_option(option: &str) -> Result<ExitCode> {
    parse::<Options>("scontrol", vec![option.into()]).map(|_| ExitCode::SUCCESS)
}

fn ping() -> Result<ExitCode> {
    let client = connect()?;
    let (state, code) = match client.caller() {
        Err(Error::NoAnswer { .. }) => ("DOWN", ExitCode::FAILURE),
        answer => answer.map(|_| ("UP", ExitCode::SUCCESS))?,
    };
    let url = client.url().parse::<http::Uri>().ok();
    let host = url.as_ref().and_then(http::Uri::host).unwrap_or(client.url());
    print(format_args!("Slurmctld(primary) at {host} is {state}"))?;
    Ok(code)
}

/// Most of this command's errors do not start with its name.
fn fail(text: impl std::fmt::Display) -> ExitCode {
    let _ = writeln!(std::io::stderr(), "{}", printable(&text.to_string()));
    ExitCode::FAILURE
}
