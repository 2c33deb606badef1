//! Finds a place for every member of a gang at once, where taking the best node for each in turn
//! may not.

use crate::model::Devices;

/// Nodes tried after the first dead end. Packing unlike tasks is hard in general, so past this a
/// gang is taken not to fit. Like tasks get one pass, which is exact unless their rules count over
/// labels that cut across each other.
const RETRIES_MAX: usize = 20_000;

/// Kinds of member that are moved to the front, each for a fresh start, before any backtracking.
const PROMOTIONS_MAX: usize = 8;

/// A gang's members and some nodes, each by its position.
pub trait GangProblem {
    fn are_alike(&self, member: usize, other: usize) -> bool;
    /// Whether it matters to a rule which of the two is booked first.
    fn keep_order(&self, member: usize, other: usize) -> bool;
    /// Books the member on the node, if it may go there.
    fn take(&mut self, member: usize, node: usize) -> Option<Devices>;
    fn give(&mut self, member: usize, node: usize, devices: &Devices);
}

/// Each member's node and devices.
type Assignments = Vec<(usize, Devices)>;

/// How far back a search goes from a dead end.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Retreat {
    GivesUp,
    /// To the last member of another kind.
    ByKind,
    ByMember,
}

/// Books the members, which come with like ones side by side, on the earliest nodes that do. Returns
/// their assignments, or changes nothing.
pub fn assign(members: usize, nodes: usize, floor: &mut impl GangProblem) -> Option<Assignments> {
    let given: Vec<usize> = (0..members).collect();
    let (mut order, mut promoted, mut scarce_first) = (given.clone(), Vec::new(), None);
    loop {
        let stuck = match search(&order, nodes, floor, Retreat::GivesUp) {
            Ok(assignments) => return Some(assignments),
            Err(stuck) => stuck,
        };
        let had_its_turn = |&other: &usize| floor.are_alike(stuck, other);
        if promoted.len() == PROMOTIONS_MAX || promoted.iter().chain(&order[..1]).any(had_its_turn)
        {
            break;
        }
        promoted.push(stuck);
        order = promote(&order, stuck, floor);
        scarce_first.get_or_insert_with(|| order.clone());
    }
    if (1..members).all(|member| floor.are_alike(0, member)) {
        return None;
    }
    let leaping = scarce_first.and_then(|order| search(&order, nodes, floor, Retreat::ByKind).ok());
    leaping.or_else(|| search(&given, nodes, floor, Retreat::ByMember).ok())
}

/// Moves a member and its like to the front, behind those that must stay ahead of them.
fn promote(order: &[usize], stuck: usize, floor: &impl GangProblem) -> Vec<usize> {
    let mut moved = vec![stuck];
    let is_among = |moved: &[usize], member| moved.iter().any(|&one| floor.are_alike(member, one));
    for &member in order.iter().rev().skip_while(|&&member| member != stuck) {
        if !is_among(&moved, member) && moved.iter().any(|&one| floor.keep_order(member, one)) {
            moved.push(member);
        }
    }
    let mut order = order.to_vec();
    order.sort_by_cached_key(|&member| !is_among(&moved, member));
    order
}

/// Fails with the member at the last dead end.
fn search(
    order: &[usize],
    nodes: usize,
    floor: &mut impl GangProblem,
    retreat: Retreat,
) -> Result<Assignments, usize> {
    let mut assignments = Assignments::with_capacity(order.len());
    let mut retries_left = if retreat == Retreat::GivesUp { 0 } else { RETRIES_MAX };
    let mut resume = None;
    let mut retrying = false;
    while let Some(&member) = order.get(assignments.len()) {
        // Like members are interchangeable, so each starts where the one before it sat.
        let twin =
            assignments.last().filter(|_| floor.are_alike(order[assignments.len() - 1], member));
        let first = resume.take().or(twin.map(|assignment| assignment.0)).unwrap_or(0);
        let found = (first..nodes).find_map(|node| Some((node, floor.take(member, node)?)));
        if retrying {
            let tried = found.as_ref().map_or(nodes, |assignment| assignment.0) - first + 1;
            retries_left = retries_left.saturating_sub(tried);
        }
        if let Some(assignment) = found {
            assignments.push(assignment);
            continue;
        }
        retrying = true;
        while resume.is_none() {
            let (node, devices) = assignments.pop().ok_or(member)?;
            let earlier = order[assignments.len()];
            floor.give(earlier, node, &devices);
            let leaps = retreat == Retreat::ByKind && floor.are_alike(earlier, member);
            resume = (retries_left > 0 && !leaps).then_some(node + 1);
        }
    }
    let mut by_member: Vec<_> = order.iter().zip(assignments).collect();
    by_member.sort_by_key(|&(member, _)| member);
    Ok(by_member.into_iter().map(|(_, assignment)| assignment).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The members' sizes, and the nodes' free room.
    struct Sizes(Vec<u32>, Vec<u32>);

    impl GangProblem for Sizes {
        fn are_alike(&self, member: usize, other: usize) -> bool {
            self.0[member] == self.0[other]
        }

        fn keep_order(&self, _: usize, _: usize) -> bool {
            false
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
        let assignments = assign(3, 2, &mut Sizes(vec![4, 3, 3], vec![6, 4])).unwrap();
        assert_eq!(
            assignments.iter().map(|assignment| assignment.0).collect::<Vec<_>>(),
            [1, 0, 0]
        );
    }

    #[test]
    fn a_miss_books_nothing() {
        let mut tight = Sizes(vec![4, 3, 3], vec![5, 5]);
        assert_eq!(assign(3, 2, &mut tight), None);
        assert_eq!(tight.1, [5, 5]);
    }
}
