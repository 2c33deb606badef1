//! Hashes that are stored, and so must never change.

use ring::digest::{SHA256, digest};

/// The text's SHA-256, in lower-case hexadecimal.
pub fn sha256(text: &str) -> String {
    let hash = digest(&SHA256, text.as_bytes());
    let digits = hash.as_ref().iter().flat_map(|byte| [byte >> 4, byte & 0xf]);
    digits.filter_map(|digit| char::from_digit(digit.into(), 16)).collect()
}
