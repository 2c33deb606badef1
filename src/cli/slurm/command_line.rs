//! Reads a command's words as `getopt_long` does: long options may be shortened, and the last of each counts.

use std::ffi::OsString;

use clap::error::ErrorKind;
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Args, Command};
use miette::{Report, Result, miette};

use crate::cli::console::print;

/// The command has printed its help or its version, and has nothing more to do.
#[derive(Debug, thiserror::Error, miette::Diagnostic)]
#[error("the command has finished")]
pub struct Finished;

/// The command line could not be read.
#[derive(Debug, thiserror::Error, miette::Diagnostic)]
#[error("{0}")]
#[diagnostic(help("--help lists the options"))]
pub struct Misused(pub String);

/// An option of Slurm's that cannot be honoured.
#[derive(Clone, Copy, Debug)]
pub struct Unsupported {
    pub long: &'static str,
    pub short: Option<char>,
    /// What to do instead, or why it cannot be.
    pub help: &'static str,
}

/// `-h` is left to the command, since the listings take it for `--noheader`.
pub fn parse<T: Args>(name: &'static str, words: Vec<OsString>) -> Result<T> {
    parse_refusing(name, words, &[])
}

pub fn parse_refusing<T: Args>(
    name: &'static str,
    words: Vec<OsString>,
    unsupported: &[Unsupported],
) -> Result<T> {
    T::from_arg_matches(&matches::<T>(name, words, unsupported)?).map_err(report)
}

pub fn matches<T: Args>(
    name: &'static str,
    words: Vec<OsString>,
    unsupported: &[Unsupported],
) -> Result<ArgMatches> {
    let hidden = |option: &Unsupported| {
        let arg = Arg::new(option.long).long(option.long).short(option.short).hide(true);
        arg.num_args(0..=1).default_missing_value("").value_parser(clap::value_parser!(OsString))
    };
    let flag = |long, action, help| Arg::new(long).long(long).action(action).help(help);
    let command = T::augment_args(Command::new(name))
        .no_binary_name(true)
        .infer_long_args(true)
        .args_override_self(true)
        .disable_help_flag(true)
        .disable_version_flag(true)
        .version(env!("CARGO_PKG_VERSION"))
        .arg(flag("help", ArgAction::Help, "Print help").alias("usage"))
        .arg(flag("version", ArgAction::Version, "Print the version").short('V'))
        .args(unsupported.iter().map(hidden));
    let matches = command.try_get_matches_from(words).map_err(report)?;
    let is_given =
        |option: &&Unsupported| matches.value_source(option.long) == Some(ValueSource::CommandLine);
    match unsupported.iter().find(is_given) {
        Some(Unsupported { long, help, .. }) => Err(refusal(format_args!("--{long}"), help)),
        None => Ok(matches),
    }
}

/// Whether `word` is the start of `name`, in any case, and has at least `least` letters.
pub fn is_short_for(word: &str, name: &str, least: usize) -> bool {
    word.len() >= least
        && name.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word))
}

/// Refuses an option, or one of its values, by name.
pub fn refusal(what: impl std::fmt::Display, help: &str) -> Report {
    miette!(help = help, "{what} is not supported by Allotter")
}

fn report(error: clap::Error) -> Report {
    let shown = match error.kind() {
        ErrorKind::DisplayHelp => print(error.to_string().trim_end()),
        // Programs read the release whose formats these are from the second word.
        ErrorKind::DisplayVersion => print(format_args!(
            "slurm {} (allotter {})",
            super::job::RELEASE,
            env!("CARGO_PKG_VERSION")
        )),
        _ => {
            let text = error.to_string();
            let first = text.split("\n\n").next().unwrap_or_default();
            let words: Vec<_> = first.trim_start_matches("error: ").split_whitespace().collect();
            return Misused(words.join(" ")).into();
        }
    };
    shown.map_or_else(|error| error, |_| Finished.into())
}
