//! What a server reads and checks before it opens anything. `config check --kubernetes` does the same.

use std::net::SocketAddr;
use std::path::Path;

use miette::{Result, miette};

use super::api::Certificate;
use crate::spec::Settings;

#[derive(Debug)]
pub struct Startup {
    pub settings: Settings,
    pub(super) listen: SocketAddr,
    pub(super) certificate: Option<Certificate>,
}

impl Startup {
    /// `listen` takes the place of the file's address.
    pub fn read(file: Option<&Path>, listen: Option<SocketAddr>, only_pods: bool) -> Result<Self> {
        let settings = match (file, only_pods) {
            (Some(path), false) => Settings::load(path)?,
            (Some(path), true) => Settings::load_for_pods(path)?,
            (None, false) => Settings::default(),
            (None, true) => Settings::default().for_pods()?,
        };
        let (server, kubernetes) = (&settings.server, &settings.kubernetes);
        let listen = server.check_address(listen.unwrap_or(server.listen))?;
        if only_pods {
            check_distinct([
                ("server.listen", Some(listen)),
                ("kubernetes.probe_listen", kubernetes.probe_listen),
                ("kubernetes.peers.listen", kubernetes.peers.as_ref().map(|peers| peers.listen)),
            ])?;
        }
        let certificate = server.tls.as_ref().map(Certificate::load).transpose()?;
        Ok(Self { settings, listen, certificate })
    }
}

fn check_distinct(addresses: [(&str, Option<SocketAddr>); 3]) -> Result<()> {
    let mut earlier = Vec::<(&str, SocketAddr)>::new();
    for (key, address) in addresses {
        let Some(address) = address.filter(|address| address.port() != 0) else { continue };
        let overlaps = |other: SocketAddr| {
            let is_any = other.ip().is_unspecified() || address.ip().is_unspecified();
            other.port() == address.port() && (is_any || other.ip() == address.ip())
        };
        if let Some((other, _)) = earlier.iter().find(|(_, other)| overlaps(*other)) {
            let (help, port) = ("give each a port of its own", address.port());
            return Err(miette!(help = help, "`{other}` and `{key}` both have the port {port}"));
        }
        earlier.push((key, address));
    }
    Ok(())
}
