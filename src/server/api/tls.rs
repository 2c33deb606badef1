//! The server's certificate, which a reload can replace while connections stay open.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use miette::{IntoDiagnostic, Result, WrapErr, miette};
use parking_lot::RwLock;
use rustls::ServerConfig;
use rustls::pki_types::PrivateKeyDer;
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;

use crate::data_dir::private::READABLE_BY_ALL;
use crate::spec::TlsFiles;
use crate::spec::file::name_of;
use crate::wire::tls::{crypto_provider, read_certificates, read_private_key};

/// The name in a self-signed certificate.
pub(super) const SELF_SIGNED_NAME: &str = "allotter";

#[derive(Debug)]
pub struct Certificate(RwLock<Arc<CertifiedKey>>);

impl Certificate {
    pub fn load(TlsFiles { certificate, key }: &TlsFiles) -> Result<Self> {
        let (chain, private) = (read_certificates(certificate)?, read_key(key)?);
        let (certificate, key) = (name_of(certificate), name_of(key));
        let pair = CertifiedKey::from_der(chain, private, &crypto_provider());
        let pair = pair.map_err(|error| match error {
            rustls::Error::InconsistentKeys(_) => miette!(
                help = "the server's own certificate comes first in its file, before its issuers'",
                "{key} is not the key of the certificate in {certificate}"
            ),
            error => miette!("cannot use {certificate} with {key}: {error}"),
        })?;
        Ok(Self(Arc::new(pair).into()))
    }

    /// A new key with its certificate, and that certificate in DER for callers to trust.
    pub fn self_signed() -> Result<(Self, Vec<u8>)> {
        let made = rcgen::generate_simple_self_signed([SELF_SIGNED_NAME.into()]);
        let made = made.into_diagnostic().wrap_err("cannot make a certificate")?;
        let key = PrivateKeyDer::Pkcs8(made.signing_key.serialize_der().into());
        let pair = CertifiedKey::from_der(vec![made.cert.der().clone()], key, &crypto_provider());
        Ok((Self(Arc::new(pair.into_diagnostic()?).into()), made.cert.der().to_vec()))
    }

    pub(super) fn replace(&self, new: Self) {
        *self.0.write() = new.0.into_inner();
    }

    pub(super) fn server_config(self: Arc<Self>) -> Result<ServerConfig> {
        let builder = ServerConfig::builder_with_provider(crypto_provider());
        let builder = builder.with_safe_default_protocol_versions().into_diagnostic();
        Ok(builder.wrap_err("cannot set up TLS")?.with_no_client_auth().with_cert_resolver(self))
    }
}

impl ResolvesServerCert for Certificate {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(self.0.read().clone())
    }
}

fn read_key(path: &Path) -> Result<PrivateKeyDer<'static>> {
    let key = read_private_key(path)?;
    if path.metadata().is_ok_and(|file| file.mode() & READABLE_BY_ALL != 0) {
        tracing::warn!("every account may read the private key in {}", name_of(path));
    }
    Ok(key)
}
