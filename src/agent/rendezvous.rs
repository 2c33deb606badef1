//! Where a gang's members meet, as PyTorch and `torchrun` read it from the environment.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};

use nix::ifaddrs::{InterfaceAddress, getifaddrs};

use super::protocol::{Addresses, Assignment, Roster};

/// `torchrun` reads its options from these, with `PET_` before the name.
const OPTIONS: [&str; 5] = ["MASTER_ADDR", "MASTER_PORT", "NODE_RANK", "NNODES", "NPROC_PER_NODE"];
const OTHERS: [&str; 2] = ["RANK", "WORLD_SIZE"];
const GLOO_INTERFACE: &str = "GLOO_SOCKET_IFNAME";

/// Whether the variable says where a process stands in a gang, so that no other gang may inherit it.
pub fn is_rendezvous_variable(name: &str) -> bool {
    OPTIONS.contains(&name.strip_prefix("PET_").unwrap_or(name)) || OTHERS.contains(&name)
}

/// Adds the variables that the task does not set itself. `own` is the address that the node was given.
pub(super) fn complete(task: &mut Assignment, roster: &Roster, own: Option<IpAddr>) {
    let Some(master) = task.rendezvous.as_ref().map(|rendezvous| rendezvous.address) else {
        return;
    };
    let (rank, size) = (Some(task.task.to_string()), Some(roster.size.to_string()));
    let options = [
        Some(master.ip().to_string()),
        Some(master.port().to_string()),
        rank.clone(),
        size.clone(),
        (!task.gpus.is_empty()).then(|| task.gpus.len().to_string()),
    ];
    let mut set_default = |name: &str, value: Option<String>| {
        value.map(|value| task.environment.entry(name.into()).or_insert(value).clone())
    };
    for (name, value) in OPTIONS.into_iter().zip(options) {
        let value = set_default(name, value);
        // `torchrun` would wait for ever for an elastic member that does not run.
        set_default(&format!("PET_{name}"), value.filter(|_| roster.min == roster.size));
    }
    for (name, value) in OTHERS.into_iter().zip([rank, size]) {
        set_default(name, value);
    }
    // Gloo would otherwise tell its peers what the host name resolves to, which is often loopback.
    let source = own.or_else(|| source_towards(master));
    set_default(GLOO_INTERFACE, source.and_then(interface_with));
}

/// Whether the variable is one that a member was given for its own node or gang.
pub(super) fn is_given(name: &str) -> bool {
    is_rendezvous_variable(name) || name == GLOO_INTERFACE
}

impl Addresses {
    /// `server` has what the server's name resolves to, and `own` an address that the node was given.
    pub(super) fn find(own: Option<IpAddr>, mut server: Vec<SocketAddr>) -> Self {
        server.sort_by_key(SocketAddr::is_ipv6);
        let route = server.into_iter().find_map(|to| Some((source_towards(to)?, to.ip())));
        let (source, server) = route.filter(|(source, _)| !source.is_loopback()).unzip();
        Self { own: own.or(source), server }
    }
}

/// The address that this machine would send from. Connecting a UDP socket sends nothing.
fn source_towards(peer: SocketAddr) -> Option<IpAddr> {
    let any: IpAddr =
        if peer.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0)).ok()?;
    socket.connect(peer).ok()?;
    Some(socket.local_addr().ok()?.ip())
}

fn interface_with(wanted: IpAddr) -> Option<String> {
    let has_it = |interface: &InterfaceAddress| {
        interface.address.is_some_and(|address| match wanted {
            IpAddr::V4(ip) => address.as_sockaddr_in().is_some_and(|own| own.ip() == ip),
            IpAddr::V6(ip) => address.as_sockaddr_in6().is_some_and(|own| own.ip() == ip),
        })
    };
    Some(getifaddrs().ok()?.find(has_it)?.interface_name)
}
