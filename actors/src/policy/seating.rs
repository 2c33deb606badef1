//! Finds a place for every member of a gang at once, where taking the best node for each in turn
//! may not.

use crate::model::Devices;

/// Nodes tried after the first dead end. Packing unlike tasks is hard in general, so past this a
/// gang is taken not to fit. A gang of like tasks has no dead ends, and the answer is exact.
const RETRIES_MAX: usize = 20_000;

/// A gang's members and some nodes, each by its position.
pub trait Floor {
    fn are_alike(&self, member: usize, other: usize) -> bool;
    /// Books the member on the node, if it may go there.
    fn take(&mut self, member: usize, node: usize) -> Option<Devices>;
    fn give(&mut self, member: usize, node: usize, devices: &Devices);
}

/// Books the members, which come with like ones side by side, on the earliest nodes that do. Returns
/// each one's node and devices, or changes nothing.
pub fn seat(members: usize, nodes: usize, floor: &mut impl Floor) -> Option<Vec<(usize, Devices)>> {
    let mut seats: Vec<(usize, Devices)> = Vec::with_capacity(members);
    let mut retries_left =
        if (1..members).all(|m| floor.are_alike(0, m)) { 0 } else { RETRIES_MAX };
    let mut resume = None;
    let mut retrying = false;
    while seats.len() < members {
        let member = seats.len();
        // Like members are interchangeable, so each starts where the one before it sat.
        let after_twin =
            seats.last().filter(|_| floor.are_alike(member - 1, member)).map(|seat| seat.0);
        let first = resume.take().or(after_twin).unwrap_or(0);
        let found = (first..nodes).find_map(|node| Some((node, floor.take(member, node)?)));
        if retrying {
            let tried = found.as_ref().map_or(nodes, |seat| seat.0) - first + 1;
            retries_left = retries_left.saturating_sub(tried);
        }
        if let Some(seat) = found {
            seats.push(seat);
            continue;
        }
        retrying = true;
        loop {
            let (node, devices) = seats.pop()?;
            floor.give(seats.len(), node, &devices);
            if retries_left > 0 {
                resume = Some(node + 1);
                break;
            }
        }
    }
    Some(seats)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The members' sizes, and the nodes' free room.
    struct Sizes(Vec<u32>, Vec<u32>);

    impl Floor for Sizes {
        fn are_alike(&self, member: usize, other: usize) -> bool {
            self.0[member] == self.0[other]
        }

        fn take(&mut self, member: usize, node: usize) -> Option<Devices> {
            self.1[node] = self.1[node].checked_sub(self.0[member])?;
            Some(Devices::new())
        }

        fn give(&mut self, member: usize, node: usize, _: &Devices) {
            self.1[node] += self.0[member];
        }
    }

    #[test]
    fn a_first_choice_that_strands_the_rest_is_taken_back() {
        let seats = seat(3, 2, &mut Sizes(vec![4, 3, 3], vec![6, 4])).unwrap();
        assert_eq!(seats.iter().map(|seat| seat.0).collect::<Vec<_>>(), [1, 0, 0]);
    }

    #[test]
    fn a_miss_books_nothing() {
        let mut tight = Sizes(vec![4, 3, 3], vec![5, 5]);
        assert_eq!(seat(3, 2, &mut tight), None);
        assert_eq!(tight.1, [5, 5]);
    }
}
