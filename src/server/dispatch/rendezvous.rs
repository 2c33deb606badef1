//! Chooses the address and the port at which each gang's members meet. Nothing is stored: after a
//! restart the agents say what their running members were told.

use std::collections::HashMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::ops::Range;
use std::sync::Arc;

use allotter_actors::model::AppId;
use rustc_hash::FxHashMap;

use crate::agent::protocol::{Addresses, Rendezvous};

/// Below the ports that Linux gives to outgoing connections, Kubernetes' node ports and PyTorch's
/// defaults.
const PORTS: Range<u16> = 20_000..29_400;

#[derive(Debug, Default)]
pub(super) struct RendezvousTable {
    /// Of the nodes that have been heard since the server started.
    addresses: HashMap<Arc<str>, Addresses>,
    chosen: FxHashMap<AppId, Rendezvous>,
    by_port: FxHashMap<u16, Vec<AppId>>,
}

impl RendezvousTable {
    /// Returns whether the node had not been heard before.
    pub fn hear(&mut self, node: &Arc<str>, addresses: Addresses) -> bool {
        self.addresses.insert(node.clone(), addresses).is_none()
    }

    pub fn forget_node(&mut self, node: &str) {
        self.addresses.remove(node);
    }

    /// Changes nothing if the gang has a rendezvous.
    pub fn adopt(&mut self, gang: AppId, rendezvous: &Rendezvous) {
        self.chosen.entry(gang).or_insert_with(|| {
            self.by_port.entry(rendezvous.address.port()).or_default().push(gang);
            rendezvous.clone()
        });
    }

    pub fn release(&mut self, gang: AppId) {
        if let Some(Rendezvous { address, .. }) = self.chosen.remove(&gang) {
            self.by_port.entry(address.port()).or_default().retain(|&other| other != gang);
        }
    }

    /// `nodes` are those of the members that run, by rank. `None` until all have been heard, since any
    /// of them may know of an earlier choice.
    pub fn choose<'a>(
        &mut self,
        gang: AppId,
        nodes: impl Iterator<Item = &'a Arc<str>>,
    ) -> Option<Rendezvous> {
        if let Some(chosen) = self.chosen.get(&gang) {
            return Some(chosen.clone());
        }
        let heard = nodes.map(|node| Some((node, *self.addresses.get(node)?)));
        let heard: Vec<_> = heard.collect::<Option<_>>()?;
        let &(node, Addresses { own, .. }) = heard.first()?;
        // A node with no address of its own is on the server's machine.
        let servers = || heard.iter().find_map(|(_, addresses)| addresses.server);
        let ip = own.or_else(servers).unwrap_or(Ipv4Addr::LOCALHOST.into());

        let is_here = |other| {
            let other: &Rendezvous = &self.chosen[other];
            other.node == *node || other.address.ip() == ip
        };
        let is_free = |port: &u16| !self.by_port.get(port).into_iter().flatten().any(is_here);
        // At random, so that the gangs of two servers on one machine do not meet either.
        let first = rand::random_range(PORTS);
        let port = (first..PORTS.end).chain(PORTS.start..first).find(is_free)?;
        let rendezvous = Rendezvous { node: node.clone(), address: SocketAddr::new(ip, port) };
        self.adopt(gang, &rendezvous);
        Some(rendezvous)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn gangs_on_one_node_never_share_a_port() {
        let (mut table, node) = (RendezvousTable::default(), Arc::from("n"));
        table.hear(&node, Addresses::default());
        let port = |table: &mut RendezvousTable, gang: usize| {
            Some(table.choose(AppId(gang as u64), [&node].into_iter())?.address.port())
        };
        let ports: Vec<_> = (0..PORTS.len()).map(|gang| port(&mut table, gang).unwrap()).collect();
        assert_eq!(ports.iter().collect::<BTreeSet<_>>().len(), PORTS.len());
        assert_eq!((port(&mut table, 5), port(&mut table, PORTS.len())), (Some(ports[5]), None));
        table.release(AppId(5));
        assert_eq!(port(&mut table, PORTS.len()), Some(ports[5]));
    }

    #[test]
    fn the_servers_own_node_is_reached_as_the_others_reach_the_server() {
        let (mut table, [local, far]) =
            (RendezvousTable::default(), ["local", "far"].map(Arc::from));
        let [own, server] = ["10.0.0.2", "10.0.0.1"].map(|text| text.parse().ok());
        let ip = |table: &mut RendezvousTable, gang, nodes: [&Arc<str>; 2]| {
            Some(table.choose(AppId(gang), nodes.into_iter())?.address.ip())
        };
        table.hear(&local, Addresses::default());
        assert_eq!(ip(&mut table, 0, [&local, &far]), None);
        table.hear(&far, Addresses { own, server });
        assert_eq!(ip(&mut table, 0, [&local, &far]), server);
        assert_eq!(ip(&mut table, 1, [&far, &local]), own);
        assert_eq!(ip(&mut table, 2, [&local, &local]), Some(Ipv4Addr::LOCALHOST.into()));
    }
}
