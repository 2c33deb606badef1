//! Finds the first node that takes a task, and books the task on it.

use std::sync::Arc;

use super::changes::Changes;
use super::node_index::NodeIndex;
use super::place::Place;
use super::search::Search;
use super::too_full::TooFull;
use super::writer::Writer;
use crate::model::{Demand, Device, Devices, NodeId, NodeResources, NodeSet};

/// About as many nodes can be asked in the time that a shortlist takes.
const SHORTLIST_COST: usize = 8;

#[derive(Clone, Debug)]
pub struct Finder {
    writer: Writer,
    changes: Changes,
    too_full: TooFull,
    /// The resources last read, kept so that no claim allocates.
    resources: NodeResources,
    /// How many searches have gone through every node.
    full_walks: u64,
    reads: u64,
}

impl Finder {
    pub fn new(index: &Arc<NodeIndex>) -> Self {
        let (changes, too_full, resources) = Default::default();
        Self { writer: index.writer(), changes, too_full, resources, full_walks: 0, reads: 0 }
    }

    /// Goes on in a [duplicate](NodeIndex::duplicate) of its index.
    pub fn move_to(&mut self, index: &Arc<NodeIndex>) {
        self.writer = index.writer();
    }

    /// A search that knows nothing yet. Keep it for as long as tasks of one shape wait. One that
    /// `shares` is for one of many shapes that may have the same demand.
    pub fn search(&self, shares: bool) -> Search {
        Search::new(&self.changes, shares)
    }

    /// Books the demand on the first node in bucket order for which `choose` names the devices,
    /// atomically with the resources that `choose` saw.
    ///
    /// `choose` is asked only about nodes that [cover](NodeResources::covers) the demand. It may be asked
    /// about a node twice, and an answer may go unused. A node that it refused need not be asked
    /// again until it is [freed](Self::freed).
    ///
    /// `None` means that no node fits, but for writes that `freed` has yet to report.
    pub fn claim(
        &mut self,
        search: &mut Search,
        demand: &Demand,
        choose: impl FnMut(NodeId, &NodeResources) -> Option<Devices>,
    ) -> Option<(NodeId, Devices)> {
        self.claim_among(search, demand, None, choose)
    }

    /// As [`Finder::claim`], without a look at any node that is not `among` these. The set may gain
    /// a node that is reported as [freed](Self::freed).
    pub fn claim_among(
        &mut self,
        search: &mut Search,
        demand: &Demand,
        among: Option<&NodeSet>,
        mut choose: impl FnMut(NodeId, &NodeResources) -> Option<Devices>,
    ) -> Option<(NodeId, Devices)> {
        search.catch_up(&self.changes, demand, among);
        let too_full = search.shares.then(|| self.too_full.set_for(demand));
        loop {
            while let Some(node) = search.next_revisit(&self.changes) {
                if let Some(devices) = self.claim_on(node, demand, &mut choose) {
                    return Some((node, devices));
                }
            }
            while let Some(place) = self.first_from(search.cursor()?, among, too_full) {
                if let Some(devices) = self.claim_on(place.node(), demand, &mut choose) {
                    return Some((place.node(), devices));
                }
                if let Some(set) = too_full.filter(|_| !self.resources.covers(demand)) {
                    self.too_full.add(set, place.node());
                }
                search.advance(place.successor(), 1);
            }
            self.confirm_miss(search, demand, among, &mut choose);
        }
    }

    /// As [`Finder::claim_among`], for a set of nodes that is used once. It may miss a node that another
    /// thread moves meanwhile.
    pub fn claim_first(
        &mut self,
        demand: &Demand,
        among: &NodeSet,
        mut choose: impl FnMut(NodeId, &NodeResources) -> Option<Devices>,
    ) -> Option<(NodeId, Devices)> {
        let (too_full, mut from) = (self.too_full.set_for(demand), Place::FIRST);
        loop {
            let place = self.first_from(from, Some(among), Some(too_full))?;
            if let Some(devices) = self.claim_on(place.node(), demand, &mut choose) {
                return Some((place.node(), devices));
            }
            if !self.resources.covers(demand) {
                self.too_full.add(too_full, place.node());
            }
            from = place.successor();
        }
    }

    /// Spares a search that would start from nothing its walk, if `shortlist` knows of a few nodes outside
    /// which none covers the demand.
    pub fn narrow<N: IntoIterator<Item = NodeId>>(
        &mut self,
        search: &mut Search,
        demand: &Demand,
        among: Option<&NodeSet>,
        shortlist: impl FnOnce() -> Option<N>,
    ) {
        search.catch_up(&self.changes, demand, among);
        let Some(nodes) = search.is_new().then(shortlist).flatten() else { return };
        search.advance(Place::END, SHORTLIST_COST);
        for node in nodes.into_iter().filter(|&node| among.is_none_or(|nodes| nodes.contains(node)))
        {
            if let Some(bucket) = self.read(node) {
                search.advance(Place::END, 2);
                search.revisit(Place::new(bucket, node));
            }
        }
    }

    /// How many times it has read a node.
    pub fn reads(&self) -> u64 {
        self.reads
    }

    pub fn full_walks(&self) -> u64 {
        self.full_walks
    }

    fn first_from(
        &self,
        start: Place,
        among: Option<&NodeSet>,
        too_full: Option<usize>,
    ) -> Option<Place> {
        let too_full = too_full.map(|set| self.too_full.nodes(set));
        self.writer.index().buckets.first_from(start, |first| {
            among.map_or(u64::MAX, |nodes| nodes.bits_from(first))
                & !too_full.map_or(0, |nodes| nodes.bits_from(first))
        })
    }

    /// As [`Finder::claim`], on one named node.
    pub fn claim_on(
        &mut self,
        node: NodeId,
        demand: &Demand,
        mut choose: impl FnMut(NodeId, &NodeResources) -> Option<Devices>,
    ) -> Option<Devices> {
        self.reads += 1;
        let (head, devices) = self.writer.update(node, &mut self.resources, |resources| {
            let devices = resources.covers(demand).then(|| choose(node, resources))??;
            resources.take(demand, &devices);
            Some(devices)
        })?;
        // A claim frees nothing, but it may move the node behind the cursor of a search.
        self.log(node, head.bucket());
        Some(devices)
    }

    /// Books a demand whether or not its resources are free. Nothing else fits there until they are.
    pub fn book(&mut self, node: NodeId, demand: &Demand, devices: &[Device]) {
        let take = |resources: &mut NodeResources| {
            resources.take(demand, devices);
            Some(())
        };
        if let Some((head, ())) = self.writer.update(node, &mut self.resources, take) {
            self.log(node, head.bucket());
        }
    }

    /// Undoes a claim. It counts as [`Finder::freed`].
    pub fn release(&mut self, node: NodeId, demand: &Demand, devices: &[Device]) {
        self.writer.release(node, demand, devices);
        self.freed(node);
    }

    /// Has every search ask the node again. Call it after each insert, release, resize or opening.
    pub fn freed(&mut self, node: NodeId) {
        self.too_full.freed(node);
        let bucket = self.read(node);
        self.log(node, bucket);
    }

    /// Ends the walk by going through the records, since a node that another thread moved may have
    /// slipped past the cursor. From here on the search follows nodes by id, which hides none.
    fn confirm_miss(
        &mut self,
        search: &mut Search,
        demand: &Demand,
        among: Option<&NodeSet>,
        mut choose: impl FnMut(NodeId, &NodeResources) -> Option<Devices>,
    ) {
        self.full_walks += 1;
        search.advance(Place::END, 0);
        let all = among.is_none().then(|| 0..self.writer.index().records.id_bound() as u32);
        let all = all.into_iter().flatten().map(NodeId);
        for node in all.chain(among.into_iter().flat_map(NodeSet::iter)) {
            search.advance(Place::END, 1);
            if let Some(bucket) = self.read(node)
                && self.resources.covers(demand)
                && choose(node, &self.resources).is_some()
            {
                search.revisit(Place::new(bucket, node));
            }
        }
    }

    /// Reads a node into `self.resources`, and returns its bucket if it is present and open.
    fn read(&mut self, node: NodeId) -> Option<usize> {
        self.reads += 1;
        self.writer.index().records.read(node, &mut self.resources)?.bucket()
    }

    /// Tells the searches of the node that is in `self.resources`.
    fn log(&mut self, node: NodeId, bucket: Option<usize>) {
        if let Some(bucket) = bucket {
            self.changes.push(Place::new(bucket, node), self.resources.free());
        }
    }
}
