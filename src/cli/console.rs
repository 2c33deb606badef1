//! Writing to a stdout or stderr whose reader may have gone, as after `| head`.

use std::fmt::Display;
use std::io::{self, BufWriter, ErrorKind, StdoutLock, Write};
use std::process::ExitCode;

use miette::{IntoDiagnostic, Report, Result, WrapErr};

use super::terminal::with_line_ends;
use crate::spec::wording::printable;

/// Lets `write` put a command's result on stdout. A reader that has seen enough is no error.
pub fn print_with(write: impl FnOnce(&mut BufWriter<StdoutLock>) -> io::Result<()>) -> Result<()> {
    let mut stdout = BufWriter::new(io::stdout().lock());
    match write(&mut stdout).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written.into_diagnostic().wrap_err("cannot write to stdout"),
    }
}

/// Writes a command's result as lines on stdout.
pub fn print(data: impl Display) -> Result<ExitCode> {
    print_with(|stdout| writeln!(stdout, "{data}")).map(|()| ExitCode::SUCCESS)
}

pub fn print_json(data: &impl serde::Serialize) -> Result<ExitCode> {
    print(serde_json::to_string_pretty(data).into_diagnostic()?)
}

/// Says what is happening, in one line on stderr.
pub fn notice(text: impl Display) {
    to_stderr(format_args!("allotter: {}", printable(&text.to_string())));
}

/// Remarks on an input that was taken all the same.
pub fn note(text: impl Display) {
    to_stderr(format_args!("note: {text}"));
}

/// Shows an error with its place and its help.
pub fn complain(error: &Report) {
    to_stderr(format_args!("{error:?}"));
}

/// Shows an error that the server has drawn.
pub fn relay_report(report: &str) {
    to_stderr(report.lines().map(printable).collect::<Vec<_>>().join("\n"));
}

/// Writes a line in one call, so that a task's output does not split it. `eprintln!` would panic on
/// failure.
fn to_stderr(text: impl Display) {
    let _ = io::stderr().write_all(&with_line_ends(format!("{text}\n").as_bytes()));
}
