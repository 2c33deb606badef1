//! The shipped files of the index, compiled beside a `sync` that loom can see into.

#[path = "../../actors/src/index/buckets.rs"]
mod buckets;
#[path = "../../actors/src/index/changes.rs"]
mod changes;
#[path = "../../actors/src/index/finder.rs"]
mod finder;
#[path = "../../actors/src/index/growing.rs"]
mod growing;
#[path = "../../actors/src/index/node_index.rs"]
mod node_index;
#[path = "../../actors/src/index/place.rs"]
mod place;
#[path = "../../actors/src/index/records.rs"]
mod records;
#[path = "../../actors/src/index/search.rs"]
mod search;
#[path = "../../actors/src/index/slots.rs"]
mod slots;
#[path = "../../actors/src/index/too_full.rs"]
mod too_full;
#[path = "../../actors/src/index/writer.rs"]
#[allow(dead_code, reason = "`describe` changes a record in the same way as `resize`")]
mod writer;

pub use finder::Finder;
pub use node_index::NodeIndex;
pub use search::Search;
pub use writer::Writer;

use crate::model::NodeId;
use place::Place;

/// Once all writes are over, the bitmaps must show each open node in its bucket and nowhere else.
pub fn assert_bitmaps_match_records(index: &NodeIndex) {
    let first_from = |start| index.buckets.first_from(start, |_| u64::MAX);
    let walk = std::iter::successors(first_from(Place::FIRST), |at| first_from(at.successor()));
    let nodes = (0..index.records.id_bound() as u32).map(NodeId);
    let mut recorded: Vec<_> = nodes.filter_map(|node| index.place_of(node)).collect();
    recorded.sort();
    assert_eq!(walk.collect::<Vec<_>>(), recorded, "the bitmaps disagree with the records");
}
