//! `allotter slurm install`: makes Slurm's commands as links to this program.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::ExitCode;

use miette::{IntoDiagnostic, Result, WrapErr, miette};

use super::COMMANDS;
use crate::cli::console::notice;
use crate::spec::file::name_of;

pub fn run(directory: &Path) -> Result<ExitCode> {
    let program = std::env::current_exe().into_diagnostic().wrap_err("cannot find this program")?;
    let links = COMMANDS.map(|(name, _)| directory.join(name));
    // A link from an earlier install is replaced, but never a command of the real Slurm.
    let is_ours = |link: &Path| {
        fs::read_link(link).is_ok_and(|target| target == program || target.ends_with("allotter"))
    };
    if let Some(taken) = links.iter().find(|link| link.symlink_metadata().is_ok() && !is_ours(link))
    {
        let help = "choose another directory, and put it first on the PATH";
        return Err(miette!(help = help, "{} is another program", name_of(taken)));
    }
    let make = || {
        fs::create_dir_all(directory)?;
        for link in &links {
            // Renamed into place, since running jobs may call the command meanwhile.
            let new =
                tempfile::Builder::new().make_in(directory, |path| symlink(&program, path))?;
            new.persist(link)?;
        }
        fs::canonicalize(directory)
    };
    let made = make().into_diagnostic();
    let made = made.wrap_err_with(|| format!("cannot make links in {}", name_of(directory)))?;
    let path = std::env::var_os("PATH").unwrap_or_default();
    let first = std::env::split_paths(&path).find(|entry| entry.join("sbatch").exists());
    if first.and_then(|entry| fs::canonicalize(entry).ok()).as_ref() != Some(&made) {
        notice(format_args!("now put {} first on the PATH", name_of(&made)));
    }
    Ok(ExitCode::SUCCESS)
}
