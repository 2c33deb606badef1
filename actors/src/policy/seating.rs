//! Finds a place for every member of a gang at once, where taking the best node for each in turn
//! may not.

use crate::model::{Demand, Devices, Room};

/// Nodes tried after the first dead end. Packing unlike tasks is hard in general, so past this a
/// gang is taken not to fit. A gang of like tasks has no dead ends, and the answer is exact.
const RETRIES_MAX: usize = 20_000;

/// Books `members`, like ones side by side, on the earliest `rooms` that do. Returns each one's
/// room and devices, or changes nothing. `allowed` takes the positions of a member and a room.
pub fn seat(
    members: &[&Demand],
    rooms: &mut [Room],
    allowed: impl Fn(usize, usize) -> bool,
) -> Option<Vec<(usize, Devices)>> {
    let like = |a: usize, b: usize| std::ptr::eq(members[a], members[b]);
    let mut seats: Vec<(usize, Devices)> = Vec::with_capacity(members.len());
    let mut retries_left = if (1..members.len()).all(|m| like(0, m)) { 0 } else { RETRIES_MAX };
    let mut resume = None;
    let mut retrying = false;
    while seats.len() < members.len() {
        let member = seats.len();
        // Like members are interchangeable, so each starts where the one before it sat.
        let after_twin = seats.last().filter(|_| like(member - 1, member)).map(|seat| seat.0);
        let first = resume.take().or(after_twin).unwrap_or(0);
        let fit = |room: usize| Some((room, rooms[room].fit(members[member]).ok()?));
        let found = (first..rooms.len()).filter(|&room| allowed(member, room)).find_map(fit);
        if retrying {
            let tried = found.as_ref().map_or(rooms.len(), |seat| seat.0) - first + 1;
            retries_left = retries_left.saturating_sub(tried);
        }
        if let Some((room, devices)) = found {
            rooms[room].take(members[member], &devices);
            seats.push((room, devices));
            continue;
        }
        retrying = true;
        loop {
            let (room, devices) = seats.pop()?;
            rooms[room].give(members[seats.len()], &devices);
            if retries_left > 0 {
                resume = Some(room + 1);
                break;
            }
        }
    }
    Some(seats)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{ResourceId, ResourceSet, Resources, UNLIMITED};

    fn cpu(amount: i64) -> Resources {
        Resources::ZERO.with(ResourceId::CPU, amount)
    }

    fn rooms(sizes: &[i64]) -> Vec<Room> {
        let room =
            |&size| Room::new(cpu(size).with(ResourceId::SLOTS, UNLIMITED), ResourceSet::EMPTY);
        sizes.iter().map(room).collect()
    }

    #[test]
    fn a_first_choice_that_strands_the_rest_is_taken_back() {
        let [four, three] = [4, 3].map(|size| Demand::new(cpu(size), ResourceSet::EMPTY));
        let seats = seat(&[&four, &three, &three], &mut rooms(&[6, 4]), |_, _| true).unwrap();
        assert_eq!(seats.iter().map(|seat| seat.0).collect::<Vec<_>>(), [1, 0, 0]);
    }

    #[test]
    fn a_miss_books_nothing() {
        let [four, three] = [4, 3].map(|size| Demand::new(cpu(size), ResourceSet::EMPTY));
        let mut tight = rooms(&[5, 5]);
        assert_eq!(seat(&[&four, &three, &three], &mut tight, |_, _| true), None);
        assert_eq!(tight, rooms(&[5, 5]));
    }
}
