//! Reads a user's text file.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use encoding_rs::UTF_8;
use flate2::read::MultiGzDecoder;
use miette::miette;

use super::wording::printable;

/// A larger file is refused.
const FILE_BYTES_MAX: usize = 256 << 20;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

pub fn read_text(path: &Path) -> miette::Result<String> {
    decode(path, read_bytes(path, File::open(path))?)
}

/// The file's contents, unpacked if they are gzipped.
pub fn read_unpacked(path: &Path) -> miette::Result<Vec<u8>> {
    let bytes = read_bytes(path, File::open(path))?;
    if bytes.starts_with(&GZIP_MAGIC) {
        read_bytes(path, Ok(MultiGzDecoder::new(&*bytes)))
    } else {
        Ok(bytes)
    }
}

/// UTF-8, unless a byte-order mark, which is removed, says UTF-16.
pub fn decode(path: &Path, bytes: Vec<u8>) -> miette::Result<String> {
    let (text, encoding, malformed) = UTF_8.decode(&bytes);
    miette::ensure!(
        !malformed,
        help = "save it as UTF-8 text",
        "cannot read {}:{}: it is not valid {}",
        name_of(path),
        line_of(&text, text.find(char::REPLACEMENT_CHARACTER).unwrap_or_default()),
        encoding.name()
    );
    Ok(text.into_owned())
}

/// Decodes a format of numbers alone, where malformed bytes are either in a comment or refused
/// later.
pub fn decode_lossy(bytes: &[u8]) -> Cow<'_, str> {
    UTF_8.decode(bytes).0
}

pub fn with_line_feeds(text: &str) -> String {
    text.replace("\r\n", "\n").replace('\r', "\n")
}

/// A path as messages show it.
pub fn name_of(path: &Path) -> String {
    printable(&path.to_string_lossy()).into_owned()
}

fn read_bytes(path: &Path, source: io::Result<impl Read>) -> miette::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source
        .and_then(|source| source.take(FILE_BYTES_MAX as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| miette!("cannot read {}: {error}", name_of(path)))?;
    if bytes.len() > FILE_BYTES_MAX {
        return Err(miette!("{} is larger than {}Mi", name_of(path), FILE_BYTES_MAX >> 20));
    }
    Ok(bytes)
}

/// The line, counted from 1, that a byte is on.
pub fn line_of(text: &str, offset: usize) -> usize {
    1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count()
}
