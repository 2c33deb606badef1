//! The server's directory: private to its account, and used by one server at a time.

mod discovery;
pub(crate) mod private;

use std::ffi::OsString;
use std::fs::{self, DirEntry, File, Permissions, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use miette::{IntoDiagnostic, Result, WrapErr, bail, ensure};

pub(crate) use self::discovery::DiscoveryFile;
pub use self::discovery::{LocalServer, state_dir};
use crate::spec::file::read_text;
use crate::wire::Token;

pub const TOKEN_FILE: &str = "admin.token";
const LOCK_FILE: &str = "server.lock";
const LOGS_FOLDER: &str = "task-logs";

const STICKY: u32 = 0o1000;
const GROUP_AND_OTHERS: u32 = 0o077;

#[derive(Debug)]
pub struct DataDir {
    path: PathBuf,
    _lock: File,
}

impl DataDir {
    pub fn open(path: &Path) -> Result<Self> {
        Self::open_for("server", path)
    }

    /// `user` is what messages call the program.
    pub fn open_for(user: &str, path: &Path) -> Result<Self> {
        Self::claim(user, path)
            .wrap_err_with(|| format!("cannot use the data directory {}", path.display()))
    }

    fn claim(user: &str, path: &Path) -> Result<Self> {
        private::create_folder(path).into_diagnostic()?;
        let path = path.canonicalize().into_diagnostic()?;
        let found = path.metadata().into_diagnostic()?;
        let help = format!("name a new directory, which the {user} will create");
        ensure!(
            found.uid() == nix::unistd::geteuid().as_raw() && found.mode() & STICKY == 0,
            help = help,
            "it is shared or belongs to another account"
        );
        // Closing it would lock them out, and they may have left a token of their own choice.
        if found.mode() & GROUP_AND_OTHERS != 0
            && let Some(name) = foreign_entry(&path, found.uid()).into_diagnostic()?
        {
            bail!(help = help, "it is shared: {name:?} in it belongs to another account");
        }
        fs::set_permissions(&path, Permissions::from_mode(0o700)).into_diagnostic()?;
        let lock = create_private_file(&path.join(LOCK_FILE)).into_diagnostic()?;
        match lock.try_lock() {
            Ok(()) => Ok(Self { path, _lock: lock }),
            Err(TryLockError::WouldBlock) => bail!(
                help = format!("stop that {user}, or give this one its own --data-dir"),
                "another {user} is already using it"
            ),
            Err(TryLockError::Error(error)) => Err(error).into_diagnostic(),
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn logs(&self) -> PathBuf {
        self.path.join(LOGS_FOLDER)
    }

    /// Writes a new one on first start.
    pub fn admin_token(&self) -> Result<Token> {
        let path = self.path.join(TOKEN_FILE);
        let load = || {
            if !path.try_exists().into_diagnostic()? {
                publish(&path, Token::generate().reveal()).into_diagnostic()?;
            }
            let help = "delete the file, and the server will write a new token";
            let mode = path.metadata().into_diagnostic()?.mode();
            ensure!(mode & GROUP_AND_OTHERS == 0, help = help, "its mode is not 0600");
            match Token::parse(&read_text(&path)?) {
                Some(token) if token.is_strong() => Ok(token),
                _ => bail!(help = help, "it does not hold a token"),
            }
        };
        load().wrap_err_with(|| format!("cannot use {}", path.display()))
    }
}

/// The name of an entry that belongs to another account. Root does not count: it owns `lost+found`,
/// and whatever was restored with `sudo`.
fn foreign_entry(folder: &Path, owner: u32) -> io::Result<Option<OsString>> {
    let is_foreign =
        |entry: &DirEntry| entry.metadata().is_ok_and(|found| ![0, owner].contains(&found.uid()));
    Ok(fs::read_dir(folder)?.flatten().find(is_foreign).map(|entry| entry.file_name()))
}

fn create_private_file(path: &Path) -> io::Result<File> {
    File::options().write(true).create(true).truncate(true).mode(0o600).open(path)
}

/// Writes one line to a private file. It appears whole, and locked until the result is dropped.
fn publish(path: &Path, line: &str) -> io::Result<File> {
    let draft = path.with_added_extension("new");
    let mut file = create_private_file(&draft)?;
    writeln!(file, "{line}")?;
    file.sync_all()?;
    file.lock()?;
    fs::rename(draft, path)?;
    Ok(file)
}

/// With all that is in it. A failure is only logged.
pub fn delete_folder(folder: &Path) {
    match fs::remove_dir_all(folder) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => {
            tracing::warn!("cannot delete {}: {error}", folder.display());
        }
        _ => {}
    }
}
