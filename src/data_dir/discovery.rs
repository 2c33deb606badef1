//! How clients on the server's machine and account find it.
//!
//! The server writes its URL in its data directory and keeps that file locked. A URL whose file is
//! not locked is stale, and its port may be anybody's by now. A link in the user's state directory
//! leads to each running server's data directory.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use etcetera::BaseStrategy;
use miette::{IntoDiagnostic, Result, WrapErr, miette};

use super::{DataDir, TOKEN_FILE, private, publish};
use crate::spec::file::name_of;

const URL_FILE: &str = "server.url";
const LINKS_FOLDER: &str = "servers";

/// The default data directory.
pub fn state_dir() -> Result<PathBuf> {
    let base = etcetera::choose_base_strategy().into_diagnostic();
    let base = base.wrap_err("cannot find a state directory; name one with --data-dir")?;
    Ok(base.state_dir().unwrap_or_else(|| base.data_dir()).join("allotter"))
}

/// The server's side. Clients find it until this is dropped.
#[derive(Debug)]
pub(crate) struct DiscoveryFile {
    files: Vec<PathBuf>,
    _lock: File,
}

impl DiscoveryFile {
    pub fn publish(data_dir: &DataDir, url: &str) -> Result<Self> {
        let path = data_dir.path().join(URL_FILE);
        let lock = publish(&path, url).into_diagnostic();
        let lock = lock.wrap_err_with(|| format!("cannot write {}", path.display()))?;
        let mut files = vec![path];
        match link_to(data_dir.path()) {
            Ok(link) => files.push(link),
            Err(error) => {
                tracing::warn!("clients will need --data-dir to find this server: {error}")
            }
        }
        Ok(Self { files, _lock: lock })
    }
}

impl Drop for DiscoveryFile {
    fn drop(&mut self) {
        // What is left behind is unlocked, and so ignored.
        self.files.iter().for_each(|file| drop(fs::remove_file(file)));
    }
}

fn link_to(data_dir: &Path) -> Result<PathBuf> {
    let folder = state_dir()?.join(LINKS_FOLDER);
    private::create_folder(&folder).into_diagnostic()?;
    for link in links(&folder)? {
        let leads_here = link.read_link().is_ok_and(|target| target == data_dir);
        if leads_here || !matches!(LocalServer::at(&link), Ok(Some(_))) {
            let _ = fs::remove_file(link);
        }
    }
    let link = folder.join(format!("{:016x}", rand::random::<u64>()));
    std::os::unix::fs::symlink(data_dir, &link).into_diagnostic()?;
    Ok(link)
}

fn links(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = match fs::read_dir(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries,
    };
    let paths = entries.and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    paths.map_err(|error| miette!("cannot read {}: {error}", name_of(folder)))
}

/// The client's side: a server that was running when it was found.
#[derive(Debug)]
pub struct LocalServer {
    pub url: String,
    pub data_dir: PathBuf,
    file: File,
}

impl LocalServer {
    /// `None` if no server runs there. A directory that cannot be read is an error.
    pub fn at(data_dir: &Path) -> Result<Option<Self>> {
        match Self::read(data_dir) {
            Ok(server) => Ok(Some(server).filter(Self::is_running)),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(miette!(
                help = "use the account that runs the server, or name it with --server and set ALLOTTER_TOKEN",
                "cannot read the data directory {}: {error}",
                name_of(data_dir)
            )),
        }
    }

    fn read(data_dir: &Path) -> io::Result<Self> {
        let data_dir = data_dir.canonicalize()?;
        let file = File::open(data_dir.join(URL_FILE))?;
        let url = io::read_to_string(&file)?.trim().to_owned();
        Ok(Self { url, data_dir, file })
    }

    /// This account's running servers.
    pub fn all() -> Result<Vec<Self>> {
        let Ok(state) = state_dir() else { return Ok(Vec::new()) };
        let links = links(&state.join(LINKS_FOLDER))?;
        let (mut running, mut unreadable) = (Vec::new(), None);
        for link in links {
            match Self::at(&link) {
                Ok(server) => running.extend(server),
                Err(error) => unreadable = Some(error),
            }
        }
        // A killed server's link may lead anywhere by now, and must not hide those that run.
        match unreadable {
            Some(error) if running.is_empty() => Err(error),
            _ => Ok(running),
        }
    }

    pub fn is_running(&self) -> bool {
        matches!(self.file.try_lock_shared(), Err(TryLockError::WouldBlock))
    }

    pub fn token_file(&self) -> PathBuf {
        self.data_dir.join(TOKEN_FILE)
    }
}
