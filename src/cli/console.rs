//! Writing to a stdout or stderr whose reader may have gone, as after `| head`.

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};
use std::process::ExitCode;

use miette::{IntoDiagnostic, Result, WrapErr};

use crate::spec::wording::printable;

/// Writes a command's result as lines on stdout.
pub fn print(data: impl Display) -> Result<ExitCode> {
    let mut stdout = io::BufWriter::new(io::stdout().lock());
    match writeln!(stdout, "{data}").and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => {}
        written => written.into_diagnostic().wrap_err("cannot write to stdout")?,
    }
    Ok(ExitCode::SUCCESS)
}

pub fn print_json(data: &impl serde::Serialize) -> Result<ExitCode> {
    print(serde_json::to_string_pretty(data).into_diagnostic()?)
}

/// Writes one line on stderr, in one piece, so that a task's output does not split it.
pub fn notice(text: impl Display) {
    let line = format!("allotter: {}\n", printable(&text.to_string()));
    let _ = io::stderr().write_all(line.as_bytes());
}
