//! The fingerprint of a command's environment. Stored records have it, so it must never change.

use allotter_actors::model::{Environment, Fingerprint, Variables};
use ring::digest::{Context, SHA256};

pub fn environment(variables: Variables) -> Environment {
    if variables.is_empty() {
        return Environment::default();
    }
    Environment::new(fingerprint(&variables), variables)
}

pub fn fingerprint(variables: &Variables) -> Fingerprint {
    let mut hash = Context::new(&SHA256);
    for word in variables.iter().flat_map(|(name, value)| [name, value]) {
        hash.update(&(word.len() as u64).to_le_bytes());
        hash.update(word.as_bytes());
    }
    *hash.finish().as_ref().first_chunk().expect("SHA-256 has 32 bytes")
}
