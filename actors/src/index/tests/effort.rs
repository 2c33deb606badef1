//! Nothing is quadratic: these count the nodes that a search asks, not time.

use super::{Cluster, task};
use crate::index::Search;
use crate::model::NodePolicy::{Pack, Spread};
use crate::model::{NodeId, NodeResources};

const NODES: usize = 2_000;

/// One claim of 1 cpu on the nodes that are `eligible`. Adds the nodes that it asked to `asked`.
fn claim(
    cluster: &mut Cluster,
    search: &mut Search,
    eligible: impl Fn(NodeId, &NodeResources) -> bool,
    asked: &mut usize,
) -> Option<NodeId> {
    let demand = task(1, 0);
    let choose = |node, resources: &NodeResources| {
        *asked += 1;
        resources.fit(&demand).ok().filter(|_| eligible(node, resources))
    };
    cluster.finder.claim(search, &demand, choose).map(|(node, _)| node)
}

#[test]
fn spread_over_a_few_eligible_nodes_passes_the_rest_once() {
    let mut cluster = Cluster::of(Spread, [100; NODES]);
    let (mut search, mut asked) = (cluster.finder.search(false), 0);
    for _ in 0..NODES {
        claim(&mut cluster, &mut search, |node, _| node.0 % 100 == 0, &mut asked).unwrap();
    }
    assert!(asked <= 2 * NODES, "asked {asked}");
}

#[test]
fn pack_passes_the_nodes_that_are_too_full_once() {
    let mut cluster = Cluster::of(Pack, [4; NODES]);
    let (mut search, mut asked) = (cluster.finder.search(false), 0);
    for _ in 0..NODES {
        claim(&mut cluster, &mut search, |_, resources| resources.is_empty(), &mut asked).unwrap();
    }
    assert!(asked <= 2 * NODES, "asked {asked}");
}

#[test]
fn after_a_miss_only_freed_nodes_are_asked() {
    let mut cluster = Cluster::of(Spread, [4; NODES]);
    let (mut search, mut asked) = (cluster.finder.search(false), 0);
    assert_eq!(claim(&mut cluster, &mut search, |_, _| false, &mut 0), None);
    for node in 0..NODES as u32 {
        cluster.finder.freed(NodeId(node));
        assert_eq!(claim(&mut cluster, &mut search, |_, _| false, &mut asked), None);
    }
    assert_eq!(asked, NODES);
}
