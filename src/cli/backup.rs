//! `allotter backup`.

use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use miette::{IntoDiagnostic, Result, WrapErr, ensure};
use tempfile::NamedTempFile;
use ureq::http::Method;

use super::console::notice;
use crate::client::{Client, Target};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// A new file. To restore it, put it in an empty data directory as state.redb
    file: PathBuf,
    #[command(flatten)]
    pub(super) target: Target,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let shown = args.file.display();
    ensure!(
        args.file.symlink_metadata().is_err(),
        help = "name a new file",
        "{shown} exists already"
    );
    let copy = Client::connect(&args.target)?.send(Method::POST, "/v1/backup", &[])?;
    let bytes = save(copy, &args.file)
        .into_diagnostic()
        .wrap_err_with(|| format!("cannot save {shown}"))?;
    notice(format_args!("wrote {bytes} bytes to {shown}"));
    Ok(ExitCode::SUCCESS)
}

/// The file is private, and appears whole or not at all.
fn save(mut copy: impl io::Read, path: &Path) -> io::Result<u64> {
    let path = std::path::absolute(path)?;
    let mut draft = NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
    let bytes = io::copy(&mut copy, &mut draft)?;
    draft.as_file().sync_all()?;
    draft.persist_noclobber(path)?;
    Ok(bytes)
}
