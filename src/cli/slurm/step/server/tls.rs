//! Connections between a job's nodes. Both sides prove that they have the job's key.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use miette::{Result, miette};
use rustix::net::sockopt::{set_socket_keepalive, set_tcp_keepidle};
use rustls::pki_types::{PrivateKeyDer, ServerName};
use rustls::server::WebPkiClientVerifier;
use rustls::version::TLS13;
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::{TlsAcceptor, TlsConnector, TlsStream};

use crate::cli::slurm::job::JobKey;
use crate::wire::tls::crypto_provider;

pub type Link = TlsStream<TcpStream>;

const NAME: &str = "job.allotter.invalid";
const HANDSHAKE_WAIT: Duration = Duration::from_secs(10);

/// Firewalls forget connections that stay silent for long.
const KEEPALIVE: Duration = Duration::from_secs(120);

#[derive(Clone, Debug)]
pub struct Tls {
    client: Arc<ClientConfig>,
    server: Arc<ServerConfig>,
}

impl Tls {
    pub fn new(key: &JobKey) -> Result<Self> {
        Self::trusting_only(key).map_err(|error| miette!("cannot use the job's key: {error}"))
    }

    /// Each node signs its own certificate with the key, and so accepts every other node's.
    fn trusting_only(key: &JobKey) -> Result<Self, Box<dyn std::error::Error>> {
        let key = key.pair()?;
        let own = rcgen::CertificateParams::new([NAME.into()])?.self_signed(&key)?.der().clone();
        let key = PrivateKeyDer::Pkcs8(key.serialize_der().into());
        let mut roots = RootCertStore::empty();
        roots.add(own.clone())?;
        let (roots, ring) = (Arc::new(roots), crypto_provider());
        let clients = WebPkiClientVerifier::builder_with_provider(roots.clone(), ring.clone());
        let server = ServerConfig::builder_with_provider(ring.clone())
            .with_protocol_versions(&[&TLS13])?
            .with_client_cert_verifier(clients.build()?)
            .with_single_cert(vec![own.clone()], key.clone_key())?;
        let client = ClientConfig::builder_with_provider(ring)
            .with_protocol_versions(&[&TLS13])?
            .with_root_certificates(roots)
            .with_client_auth_cert(vec![own], key)?;
        Ok(Self { client: client.into(), server: server.into() })
    }

    pub async fn connect(&self, address: SocketAddr) -> io::Result<Link> {
        let connect = async {
            let name = ServerName::try_from(NAME).map_err(io::Error::other)?;
            let stream = tuned(TcpStream::connect(address).await?)?;
            TlsConnector::from(self.client.clone()).connect(name, stream).await
        };
        Ok(timeout(HANDSHAKE_WAIT, connect).await??.into())
    }

    pub async fn accept(&self, stream: TcpStream) -> io::Result<Link> {
        let accept = TlsAcceptor::from(self.server.clone()).accept(tuned(stream)?);
        Ok(timeout(HANDSHAKE_WAIT, accept).await??.into())
    }
}

fn tuned(stream: TcpStream) -> io::Result<TcpStream> {
    stream.set_nodelay(true)?;
    set_socket_keepalive(&stream, true)?;
    set_tcp_keepidle(&stream, KEEPALIVE)?;
    Ok(stream)
}

#[cfg(test)]
mod tests {
    use tokio::net::TcpListener;

    use super::*;

    /// Whether the server accepts the client.
    async fn admits(server: &Tls, client: &Tls) -> bool {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let accept = async { server.accept(listener.accept().await.unwrap().0).await };
        tokio::join!(accept, client.connect(listener.local_addr().unwrap())).0.is_ok()
    }

    #[tokio::test]
    async fn only_a_node_with_the_jobs_key_is_admitted() {
        let [key, other] = [(); 2].map(|()| JobKey::generate().unwrap());
        let [hub, member, stranger] = [&key, &key, &other].map(|key| Tls::new(key).unwrap());
        assert!(admits(&hub, &member).await);
        assert!(!admits(&stranger, &member).await);

        // This stranger trusts the hub, so that only the hub's own check is left to fail.
        let mut client = ClientConfig::clone(&member.client);
        client.resumption = rustls::client::Resumption::disabled();
        client.client_auth_cert_resolver = stranger.client.client_auth_cert_resolver.clone();
        assert!(!admits(&hub, &Tls { client: client.into(), ..stranger }).await);
    }
}
