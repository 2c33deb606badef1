//! The open nodes by what is free on them, so that a full cluster answers "nothing fits" without a look
//! at any node.
//!
//! A change only marks its node. The tree catches up when it is asked to, which it is only while work waits.

use std::cell::{RefCell, RefMut};
use std::cmp::Reverse;
use std::ops::RangeInclusive;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::free_domains::FreeDomains;
use super::sizes::{EmptyNodes, SizeRank};
use crate::index::NodeIndex;
use crate::model::{Demand, NodeId, NodeResources, ResourceId, Time};
use crate::partition::state::rounded::Rounded;
use crate::partition::state::summary_tree::{Summary, SummaryTree, Walk};
use crate::partition::state::task_sizes::TaskSizes;

/// After so many nodes that each take a task, the rest of a gang is taken to fit too.
const NODES_COUNTED_MAX: u32 = 64;

const NODES_FEW: usize = 16;

/// The most GPUs first, and then the most cpu. With that order the summaries are exact for memory too.
type Key = (Reverse<(i64, i64)>, NodeId);

/// The best of some nodes in each respect.
#[derive(Clone, Copy, Debug)]
pub(in crate::partition) struct Free {
    pub amounts: Rounded,
    /// Without what the holds keep.
    unheld: Rounded,
    freed: Freed,
    /// When its next maintenance window begins.
    open_until: Time,
    is_empty: bool,
    pub lowest_id: NodeId,
}

/// When a node last gained resources, and for whom.
#[derive(Clone, Copy, Debug, Default)]
pub(in crate::partition) struct Freed {
    pub round: u64,
    /// The bits of the waiting tasks' selectors that admit it.
    pub selectors: u64,
}

impl Summary for Free {
    fn merge(&mut self, other: &Self) {
        self.amounts.raise_to(&other.amounts);
        self.unheld.raise_to(&other.unheld);
        self.freed.round = self.freed.round.max(other.freed.round);
        self.freed.selectors |= other.freed.selectors;
        self.open_until = self.open_until.max(other.open_until);
        self.is_empty |= other.is_empty;
        self.lowest_id = self.lowest_id.min(other.lowest_id);
    }
}

/// The least that some requests need of the nodes.
#[derive(Clone, Copy, Debug)]
pub(in crate::partition) struct Wanted<'a> {
    pub task: &'a Rounded,
    pub single_tasks: &'a TaskSizes,
    pub gang_tasks: Option<u32>,
    /// If they found no nodes in an earlier round, only one that has gained since can help.
    pub since: Option<Freed>,
    pub is_bound_by_holds: bool,
    /// When their time limits would end them.
    pub runs_until: Time,
    /// False if all of them are exclusive.
    pub may_share: bool,
}

#[derive(Clone, Copy, Debug, Default)]
struct Filing {
    key: Option<Key>,
    freed: Freed,
    is_left_out: bool,
    next_window: Option<Time>,
}

#[derive(Clone, Debug, Default)]
pub(in crate::partition) struct FreeNodes {
    tree: SummaryTree<Key, Free>,
    /// Both by node id.
    filings: Vec<Filing>,
    is_changed: Vec<bool>,
    changed: Vec<NodeId>,
    /// What the holds leave of their nodes. It outlasts a round, since the next mostly holds the same.
    spare: FxHashMap<NodeId, Rounded>,
    /// Kept from the first exclusive task on.
    empty: Option<EmptyNodes>,
    domains: RefCell<FreeDomains>,
}

impl FreeNodes {
    pub(super) fn keep_empty_nodes(&mut self) {
        if self.empty.is_none() {
            self.empty = Some(EmptyNodes::default());
            for node in 0..self.filings.len() {
                self.note_change(NodeId(node as u32));
            }
        }
    }

    /// The counts for compact gangs. They do not know of the changes that the tree is [behind on](Self::behind_on).
    pub fn domains(&self) -> RefMut<'_, FreeDomains> {
        self.domains.borrow_mut()
    }

    pub fn behind_on(&self) -> &[NodeId] {
        &self.changed
    }

    pub fn has_met_exclusive_tasks(&self) -> bool {
        self.empty.is_some()
    }

    /// The open nodes of these sizes that have no guaranteed task, the smallest first. The tree must have caught up.
    pub fn empty_nodes(
        &self,
        sizes: RangeInclusive<SizeRank>,
    ) -> impl Iterator<Item = NodeId> + Clone {
        self.empty.as_ref().map(|empty| empty.among(sizes)).into_iter().flatten()
    }

    #[inline]
    pub(in crate::partition::state) fn note_change(&mut self, node: NodeId) {
        if self.is_changed.len() <= node.index() {
            self.is_changed.resize(node.index() + 1, false);
            self.filings.resize(node.index() + 1, Filing::default());
        }
        if !std::mem::replace(&mut self.is_changed[node.index()], true) {
            self.changed.push(node);
        }
    }

    pub fn note_freed(&mut self, node: NodeId, freed: Freed) {
        self.note_change(node);
        let filing = &mut self.filings[node.index()];
        (filing.freed, filing.is_left_out) = (freed, false);
    }

    /// Has it count as closed until it is next [freed](Self::note_freed).
    pub fn leave_out(&mut self, node: NodeId) {
        self.note_change(node);
        self.filings[node.index()].is_left_out = true;
    }

    pub(super) fn set_next_window(&mut self, node: NodeId, from: Option<Time>) {
        self.note_change(node);
        self.filings[node.index()].next_window = from;
    }

    /// Sets what the holds leave of every node that they are on.
    pub fn set_spares(&mut self, spare: FxHashMap<NodeId, Rounded>) {
        let mut before = std::mem::take(&mut self.spare);
        for (&node, amounts) in &spare {
            if before.remove(&node).as_ref() != Some(amounts) {
                self.note_change(node);
            }
        }
        for node in before.into_keys() {
            self.note_change(node);
        }
        self.spare = spare;
    }

    pub fn set_spare(&mut self, node: NodeId, spare: Rounded) {
        self.note_change(node);
        self.spare.insert(node, spare);
    }

    /// It falls far behind while nothing waits.
    #[inline]
    pub fn is_nearly_current(&self) -> bool {
        self.changed.len() <= NODES_FEW
    }

    /// The nodes that may have enough of everything for the demand, unless there are many.
    pub fn few_covering(&self, demand: &Demand) -> Option<SmallVec<[NodeId; NODES_FEW]>> {
        let (demand, mut nodes) = (Rounded::down(demand.resources()), SmallVec::new());
        let walk = self.walk(
            |free| demand.fits_in(&free.amounts),
            |node| {
                nodes.push(node);
                if nodes.len() <= 2 * NODES_FEW { Walk::Continue } else { Walk::Stop }
            },
        );
        (walk == Walk::Continue).then_some(nodes)
    }

    pub(in crate::partition::state) fn catch_up(&mut self, index: &NodeIndex) {
        if self.changed.is_empty() {
            return;
        }
        self.domains.get_mut().note_changes(&self.changed, self.filings.len());
        let mut resources = NodeResources::default();
        for node in self.changed.drain(..) {
            self.is_changed[node.index()] = false;
            let filing = &mut self.filings[node.index()];
            let is_open =
                !filing.is_left_out && index.read_into(node, &mut resources) && resources.is_open();
            if let Some(empty) = &mut self.empty {
                empty.refile(node, is_open.then_some(&resources));
            }
            let entry = is_open.then(|| {
                let (free, amounts) = (resources.free(), Rounded::up(resources.free()));
                let mut unheld = amounts;
                self.spare.get(&node).inspect(|spare| unheld.lower_to(spare));
                let key = (Reverse((free[ResourceId::GPU], free[ResourceId::CPU])), node);
                let open_until = filing.next_window.unwrap_or(Time::NEVER);
                (
                    key,
                    Free {
                        amounts,
                        unheld,
                        freed: filing.freed,
                        open_until,
                        is_empty: resources.is_empty(),
                        lowest_id: node,
                    },
                )
            });
            let old = std::mem::replace(&mut filing.key, entry.map(|(key, _)| key));
            self.tree.replace(old, entry);
        }
    }

    /// No open node has more free of any resource. The tree must have caught up.
    pub fn most(&self) -> Rounded {
        self.tree.summary().map_or(Rounded::ZERO, |free| free.amounts)
    }

    /// As [`FreeNodes::may_take`], for so many tasks of at least this size, whatever is held.
    pub fn may_take_copies(&self, task: &Rounded, tasks: u32) -> bool {
        self.may_take(Wanted {
            task,
            single_tasks: &TaskSizes::NONE,
            gang_tasks: Some(tasks),
            since: None,
            is_bound_by_holds: false,
            runs_until: Time::ZERO,
            may_share: true,
        })
    }

    /// False if such requests certainly find no nodes. The tree must have caught up.
    pub fn may_take(&self, wanted: Wanted) -> bool {
        let Wanted {
            task,
            single_tasks,
            gang_tasks,
            since,
            is_bound_by_holds,
            runs_until,
            may_share,
        } = wanted;
        let fits = |free: &Free| {
            task.fits_in(free.room(is_bound_by_holds))
                && runs_until <= free.open_until
                && (may_share || free.is_empty)
        };
        let helps = |free: &Free| {
            since.is_none_or(|since| {
                since.round < free.freed.round && since.selectors & free.freed.selectors != 0
            }) && fits(free)
        };
        let takes_one =
            |free: &Free| helps(free) && single_tasks.may_fit_in(free.room(is_bound_by_holds));
        if self.tree.any(&takes_one) {
            return true;
        }
        let Some(tasks) = gang_tasks.filter(|_| self.tree.any(&helps)) else { return false };
        let (mut nodes, mut copies) = (0, 0u32);
        let mut count = |_: &Key, free: &Free| {
            nodes += 1;
            copies = copies.saturating_add(task.copies_in(free.room(is_bound_by_holds)));
            if copies >= tasks || nodes == NODES_COUNTED_MAX { Walk::Stop } else { Walk::Continue }
        };
        self.tree.walk(&fits, &mut count) == Walk::Stop
    }

    /// Visits each node that is `wanted`, and each that the tree is behind on, once.
    pub fn walk(
        &self,
        wanted: impl Fn(&Free) -> bool,
        mut visit: impl FnMut(NodeId) -> Walk,
    ) -> Walk {
        if self.changed.iter().any(|&node| visit(node) == Walk::Stop) {
            return Walk::Stop;
        }
        self.tree.walk(&wanted, &mut |&(_, node), _| {
            if self.is_changed[node.index()] { Walk::Continue } else { visit(node) }
        })
    }
}

impl Free {
    fn room(&self, is_bound_by_holds: bool) -> &Rounded {
        if is_bound_by_holds { &self.unheld } else { &self.amounts }
    }
}
