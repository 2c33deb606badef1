//! Small files that only this account may read, and that survive a crash whole.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use miette::{IntoDiagnostic, Result, WrapErr, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

/// The bit of a file's mode that a file with a secret should lack.
pub const READABLE_BY_ALL: u32 = 0o004;

pub trait Versioned: Serialize + DeserializeOwned {
    const VERSION: u32;
}

#[derive(Serialize, Deserialize)]
struct Envelope<T> {
    version: u32,
    #[serde(flatten)]
    contents: T,
}

pub fn create_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

pub fn save<T: Versioned>(path: &Path, contents: &T) -> io::Result<()> {
    replace(path, &serde_json::to_vec(&Envelope { version: T::VERSION, contents })?)
}

/// The bytes are on disk when this returns.
pub fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    let mut draft = NamedTempFile::new_in(folder)?;
    draft.write_all(bytes)?;
    draft.as_file().sync_all()?;
    draft.persist(path)?;
    File::open(folder)?.sync_all()
}

pub fn load<T: Versioned>(path: &Path) -> Result<T> {
    let read = || {
        let text = fs::read(path).into_diagnostic()?;
        let Envelope::<serde_json::Value> { version, contents } =
            serde_json::from_slice(&text).into_diagnostic().wrap_err("it is damaged")?;
        ensure!(version == T::VERSION, "its format version is {version}, not {}", T::VERSION);
        serde_json::from_value(contents).into_diagnostic().wrap_err("it is damaged")
    };
    read().wrap_err_with(|| format!("cannot read {}", path.display()))
}
