//! Where to hold when no time limit says when room will free: on the nodes that lack least.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::model::{Misfit, Node, NodeId, Room, Shape};
use crate::partition::line::Ask;
use crate::partition::nodes::{Domain, Fleet, Pins, Seat, Sketch, Unfit};
use crate::policy::Score;

/// Books the request in `now`, beyond what is free, such that it also fits `empty`. Both have the
/// seats of the holds ahead booked. `spurned` counts the lapses in which a node never freed: a task
/// there may never end, so others are tried first.
pub(super) fn book_nearest<'a>(
    ask: &Ask,
    fleet: &'a Fleet,
    (now, empty): (&mut Sketch<'a>, &mut Sketch<'a>),
    spurned: &FxHashMap<NodeId, u32>,
) -> Option<Vec<Seat>> {
    let anchorings = empty.anchorings(ask, fleet.nodes().map(|node| node.id));
    // Tasks that must stay together go where least is missing for them.
    let mut hoping = now.clone();
    hoping.crowd = hoping.crowd.hoping(true);
    let lack = |pins: &Pins| {
        let (atlas, mut lack) = (&fleet.neighbours.atlas, 0.0);
        for &(_, domain) in pins {
            lack += ask.kinds.iter().map(|kind| lack_in(&hoping, fleet, kind, domain)).sum::<f64>();
        }
        let members = pins.iter().flat_map(|&(_, domain)| atlas.members(domain));
        let spurned = members.filter_map(|node| spurned.get(&node).copied()).max();
        // With no pins it is a last resort, unless every domain has been waited for in vain.
        (spurned, pins.is_empty(), Score::new(lack))
    };
    now.crowd.pins = anchorings.into_iter().min_by_key(lack)?;
    book_each(ask, fleet, (now, empty), spurned).or_else(|| {
        // The nearest nodes for one kind of task have stranded another.
        let seats = empty.seat(ask, fleet.nodes())?;
        seats.iter().for_each(|seat| now.book(seat));
        Some(seats)
    })
}

fn book_each<'a>(
    ask: &Ask,
    fleet: &'a Fleet,
    (now, empty): (&mut Sketch<'a>, &mut Sketch<'a>),
    spurned: &FxHashMap<NodeId, u32>,
) -> Option<Vec<Seat>> {
    let mut seats: Vec<(Seat, Seat)> = Vec::new();
    for (shape, count) in &ask.kinds {
        let distance = |now: &Sketch, node: &Node, room: &Room| {
            let lack = lack(now, shape, node, room)?;
            let spurned = spurned.get(&node.id).filter(|_| lack > Score::FIRST);
            Some(Reverse((spurned.copied(), lack, node.id)))
        };
        let mut nearest = BinaryHeap::from(now.weigh_all(|node, room| distance(now, node, room)));
        let wanted = seats.len() + *count as usize;
        while seats.len() < wanted
            && let Some(Reverse((_, _, id))) = nearest.pop()
        {
            let (node, room) = (fleet.node(id)?, now.room(id)?);
            // The seats so far may have closed the node to the rest.
            let allowed = now.crowd.check(&fleet.neighbours, shape, id).is_ok();
            let when_empty = empty.room(id)?.fit(&shape.demand).ok().filter(|_| allowed);
            let Some(when_empty) = when_empty else { continue };
            let devices =
                room.fit(&shape.demand).unwrap_or_else(|_| room.nearest_fit(&shape.demand));
            let seat = Seat { node: Arc::clone(node), shape: Arc::clone(shape), devices };
            let proof = Seat { devices: when_empty, ..seat.clone() };
            now.book(&seat);
            empty.book(&proof);
            seats.push((seat, proof));
            nearest.extend(distance(now, node, &now.room(id)?));
        }
    }
    if seats.len() == ask.tasks as usize {
        return Some(seats.into_iter().map(|(seat, _)| seat).collect());
    }
    for (seat, proof) in &seats {
        now.unbook(seat);
        empty.unbook(proof);
    }
    None
}

/// What tasks of one kind lack in a domain, if each node comes closer to taking one more of them.
fn lack_in(
    sketch: &Sketch,
    fleet: &Fleet,
    (shape, count): &(Arc<Shape>, u32),
    domain: Domain,
) -> f64 {
    let unseated = (count - sketch.takes_in(&sketch.crowd, shape, domain, *count)) as usize;
    let for_one_more = |id| {
        let mut room = sketch.room(id)?;
        for _ in 0..sketch.copies_on(shape, id).min(*count) {
            room.take(&shape.demand, &room.fit(&shape.demand).ok()?);
        }
        lack(sketch, shape, fleet.node(id)?, &room).filter(|&lack| lack > Score::FIRST)
    };
    let mut lacks: Vec<_> =
        fleet.neighbours.atlas.members(domain).filter_map(for_one_more).collect();
    lacks.sort_unstable();
    let whole = std::iter::repeat(shape.demand.amounts().count() as f64);
    lacks.into_iter().map(|lack| lack.value()).chain(whole).take(unseated).sum()
}

/// The parts of the task that are missing, summed over its resources. `None` if waiting is no use.
fn lack(sketch: &Sketch, shape: &Shape, node: &Node, room: &Room) -> Option<Score> {
    match sketch.fit(shape, node, room) {
        Ok(_) => Some(Score::FIRST),
        Err(Unfit::Room(Misfit::Short(_))) => {
            let missing = |(r, amount): (_, i64)| {
                (amount - room.largest_ask(r)).max(0) as f64 / amount as f64
            };
            Some(Score::new(shape.demand.amounts().map(missing).sum()))
        }
        Err(_) => None,
    }
}
