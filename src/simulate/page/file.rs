//! Where a page goes.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use miette::{Report, Result, bail, miette};

use crate::simulate::Comparison;
use crate::spec::file::name_of;

#[derive(Debug)]
pub struct PageFile {
    path: PathBuf,
    /// What is there already, still untouched.
    existing: Option<File>,
}

impl PageFile {
    /// Makes sure that the page can be written, and changes nothing, since the run may yet fail.
    pub fn reserve<'a>(path: &Path, mut inputs: impl Iterator<Item = &'a PathBuf>) -> Result<Self> {
        let identity = |path: &Path| fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
        if let Some(own) = identity(path)
            && let Some(input) = inputs.find(|input| identity(input) == Some(own))
        {
            bail!(
                help = "give --report another file",
                "the report would overwrite {}, which is an input",
                name_of(input)
            );
        }
        let existing = match File::options().write(true).open(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                File::create_new(path).and_then(|_| fs::remove_file(path)).map(|()| None)
            }
            opened => opened.map(Some),
        };
        Ok(Self { path: path.into(), existing: existing.map_err(|error| fault(path, &error))? })
    }

    pub fn write(self, comparison: &Comparison) -> Result<()> {
        let page = super::render(comparison).into_string();
        let written =
            self.existing.map_or_else(|| File::create(&self.path), Ok).and_then(|mut file| {
                // A pipe has no length.
                if file.metadata()?.is_file() {
                    file.set_len(0)?;
                }
                file.write_all(page.as_bytes())
            });
        written.map_err(|error| fault(&self.path, &error))
    }
}

fn fault(path: &Path, error: &io::Error) -> Report {
    miette!("cannot write the report to {}: {error}", name_of(path))
}
