//! Where the server listens.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::sync::Arc;

use miette::{IntoDiagnostic, Result, miette};

use crate::kubernetes::lease::Contact;
use crate::server::api::{Certificate, Listener};

/// Has the pod's address, from the downward API.
const POD_IP_VARIABLE: &str = "POD_IP";

#[derive(Debug)]
pub struct Sockets {
    pub listeners: Vec<Listener>,
    pub public_url: String,
    /// Plain HTTP on loopback, for clients on this machine: a certificate rarely names 127.0.0.1.
    pub local_url: String,
}

impl Sockets {
    pub fn bind(address: SocketAddr, certificate: Option<Arc<Certificate>>) -> Result<Self> {
        let serves_locally = certificate.is_none() && address.ip().to_canonical().is_loopback();
        let (public, public_url) = listen(address, certificate)?;
        if serves_locally {
            return Ok(Self { listeners: vec![public], local_url: public_url.clone(), public_url });
        }
        let (local, local_url) = listen((Ipv4Addr::LOCALHOST, 0).into(), None)?;
        Ok(Self { listeners: vec![public, local], public_url, local_url })
    }

    /// Plain HTTP, on a free port if that of `address` is taken.
    pub fn bind_or_any_port(address: SocketAddr) -> Result<Self> {
        Self::bind(address, None).or_else(|_| Self::bind((address.ip(), 0).into(), None))
    }
}

pub fn for_probes(address: SocketAddr) -> Result<TcpListener> {
    TcpListener::bind(address).map_err(|error| {
        let help = "choose another address for `kubernetes.probe_listen`";
        miette!(help = help, "cannot listen for probes on {address}: {error}")
    })
}

/// The listener for the other replicas, and how they reach it.
pub fn for_peers(mut address: SocketAddr) -> Result<(Listener, Contact)> {
    if address.ip().is_unspecified() {
        let own = std::env::var(POD_IP_VARIABLE).ok().and_then(|ip| ip.parse().ok());
        address.set_ip(own.ok_or_else(|| {
            miette!(
                help = "set it to the pod's `status.podIP`, or write an address in `kubernetes.peers.listen`",
                "the other replicas need this one's address, and {POD_IP_VARIABLE} holds none"
            )
        })?);
    }
    let socket = TcpListener::bind(address).map_err(|error| {
        let help = "choose another address for `kubernetes.peers.listen`";
        miette!(help = help, "cannot listen for the other replicas on {address}: {error}")
    })?;
    let (pair, certificate) = Certificate::self_signed()?;
    let contact = Contact { address: socket.local_addr().into_diagnostic()?, certificate };
    Ok((Listener { socket, certificate: Some(Arc::new(pair)) }, contact))
}

fn listen(
    address: SocketAddr,
    certificate: Option<Arc<Certificate>>,
) -> Result<(Listener, String)> {
    let socket = TcpListener::bind(address).map_err(|error| {
        let help = "choose another address with --listen; port 0 takes any free port";
        miette!(help = help, "cannot listen on {address}: {error}")
    })?;
    let scheme = if certificate.is_some() { "https" } else { "http" };
    let url = format!("{scheme}://{}", socket.local_addr().into_diagnostic()?);
    Ok((Listener { socket, certificate }, url))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_port_stands_in_for_one_that_is_taken() {
        let holder = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let taken = holder.local_addr().unwrap();
        let sockets = Sockets::bind_or_any_port(taken).unwrap();
        let found = sockets.listeners[0].socket.local_addr().unwrap();
        assert!(found.ip() == taken.ip() && found.port() != taken.port(), "{found}");
    }
}
