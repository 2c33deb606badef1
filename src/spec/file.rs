//! Reads a user's text file.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use miette::miette;

use super::wording::printable;

/// A larger file is refused.
const FILE_BYTES_MAX: usize = 256 << 20;

pub fn read_text(path: &Path) -> miette::Result<String> {
    let name = printable(&path.to_string_lossy()).into_owned();
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(FILE_BYTES_MAX as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| miette!("cannot read {name}: {error}"))?;
    if bytes.len() > FILE_BYTES_MAX {
        return Err(miette!("{name} is larger than {}Mi", FILE_BYTES_MAX >> 20));
    }
    String::from_utf8(bytes)
        .map_err(|error| miette!(help = "save it as UTF-8 text", "cannot read {name}: {error}"))
}

/// The line, counted from 1, that a byte is on.
pub fn line_of(text: &str, offset: usize) -> usize {
    1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count()
}
