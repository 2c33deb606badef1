//! `allotter demo`.

use std::fs::{self, Permissions};
use std::io;
use std::net::SocketAddr;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::ExitCode;

use miette::{Result, bail, miette};
use tempfile::TempDir;

use super::{console, serve::log_to_stderr};
use crate::demo;
use crate::server::{Demo, Mode, Options, serve};
use crate::spec::ServerSettings;
use crate::wire::Token;

const CONFIG_FILE: &str = "config.toml";
const DRAFT_FILE: &str = "draft.toml";
const DATA_FOLDER: &str = "data";

#[derive(Debug, clap::Args)]
pub struct Args {
    /// A loopback address and a port [default: 127.0.0.1:9080, or a free port if that is taken]
    #[arg(long, value_name = "ADDRESS", value_parser = ServerSettings::parse_address)]
    listen: Option<SocketAddr>,
}

pub fn run(Args { listen }: Args) -> Result<ExitCode> {
    if let Some(address) = listen.filter(|address| !address.ip().to_canonical().is_loopback()) {
        let help = "from another machine, forward the port with `ssh -L`";
        bail!(help = help, "the demo listens only on loopback, and not on {address}");
    }
    let folder = prepare().map_err(|error| {
        miette!(
            help = "set TMPDIR to a directory that you can write",
            "cannot write the demo's files: {error}"
        )
    })?;
    log_to_stderr();
    let [config, data_dir] = [CONFIG_FILE, DATA_FOLDER].map(|name| Some(folder.path().join(name)));
    let mode =
        Mode::Demo(Demo { decisions_kept: demo::DECISIONS_KEPT, start: demo::start, welcome });
    serve(Options { config, data_dir, listen, mode, health_check: None })?;
    Ok(ExitCode::SUCCESS)
}

fn prepare() -> io::Result<TempDir> {
    let private = Permissions::from_mode(0o700);
    let folder =
        tempfile::Builder::new().prefix("allotter-demo-").permissions(private).tempdir()?;
    fs::write(folder.path().join(CONFIG_FILE), demo::CONFIG)?;
    fs::write(folder.path().join(DRAFT_FILE), demo::draft())?;
    Ok(folder)
}

fn welcome(url: &str, token: &Token, data_dir: &Path) -> Result<()> {
    let token = token.reveal();
    let [config, draft] =
        [CONFIG_FILE, DRAFT_FILE].map(|name| for_shell(&data_dir.with_file_name(name)));
    console::print(format_args!(
        "
This cluster is simulated. The scheduler is real, but the nodes, users and apps are made up, and nothing runs.

Open the console:

  {url}/#token={token}

Or, in another terminal:

  export ALLOTTER_SERVER='{url}'
  export ALLOTTER_TOKEN={token}

  allotter queues    # guarantees, use and maximums
  allotter apps      # what runs, and the reason for each wait
  allotter why APP   # all that blocks one of them, and its evictions
  allotter config plan {draft}

That draft gives root.data.queries a larger share. To apply it, copy it over {config}.
Ctrl-C stops the demo and deletes its files."
    ))
    .map(drop)
}

fn for_shell(path: &Path) -> String {
    format!("'{}'", path.to_string_lossy().replace('\'', r"'\''"))
}
