//! The cryptography and the PEM files that both ends of a TLS connection use.

use std::path::Path;
use std::sync::Arc;

use miette::{Report, Result, miette};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::spec::file::{name_of, read_text};

#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but is a small build")]
pub fn crypto_provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

/// Fails unless the file holds at least one certificate.
pub fn read_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let found: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&read_pem(path)?).collect();
    found
        .and_then(|all| if all.is_empty() { Err(pem::Error::NoItemsFound) } else { Ok(all) })
        .map_err(|error| unusable(path, "certificate", "CERTIFICATE", &error))
}

pub fn read_private_key(path: &Path) -> Result<PrivateKeyDer<'static>> {
    PrivateKeyDer::from_pem_slice(&read_pem(path)?)
        .map_err(|error| unusable(path, "unencrypted private key", "PRIVATE KEY", &error))
}

/// Files that were joined into a chain keep their byte-order marks, which would hide a section.
fn read_pem(path: &Path) -> Result<Vec<u8>> {
    Ok(read_text(path)?.replace('\u{feff}', "").into())
}

/// The library's own message may quote the file, which may hold a key.
fn unusable(path: &Path, what: &str, label: &str, error: &pem::Error) -> Report {
    let fault = if matches!(error, pem::Error::NoItemsFound) { "no" } else { "a damaged" };
    let help = format!("it must be PEM text, with a line like -----BEGIN {label}-----");
    miette!(help = help, "{} holds {fault} {what}", name_of(path))
}
