//! Chooses the rows of the queue tree that a page shows, which are few however many queues there are.

/// A smaller tree starts with every level open, and a larger one with only the first.
const OPEN_TREE_MAX: usize = 100;

/// A parent's further children are only counted.
const CHILDREN_MAX: usize = 100;
const ROWS_MAX: usize = 500;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Row {
    /// The queue's position in the tree.
    pub queue: usize,
    pub depth: usize,
    /// `None` if it has no child to show.
    pub open: Option<bool>,
    /// Above 0, the row stands for that many more children of the queue.
    pub omitted: usize,
}

/// The position of each name's parent. Each name must come just before those below it.
pub(super) fn parents<'a>(names: impl Iterator<Item = &'a str>) -> Vec<Option<usize>> {
    let mut path = Vec::<(usize, &str)>::new();
    let parent_of = |(position, name): (usize, &'a str)| {
        let is_below = |above| name.strip_prefix(above).is_some_and(|rest| rest.starts_with('.'));
        while path.pop_if(|&mut (_, above)| !is_below(above)).is_some() {}
        let parent = path.last().map(|&(parent, _)| parent);
        path.push((position, name));
        parent
    };
    names.enumerate().map(parent_of).collect()
}

/// The `wanted` queues with their ancestors, and whether rows were left out at the end. A tree that `is_filtered`
/// starts open, so that every match shows. `is_toggled` reverses that default for a queue.
pub(super) fn rows(
    parents: &[Option<usize>],
    mut wanted: Vec<bool>,
    is_filtered: bool,
    is_toggled: impl Fn(usize) -> bool,
) -> (Vec<Row>, bool) {
    // Last child first, as the stack below needs them.
    let (mut children, mut stack) = (vec![Vec::new(); parents.len()], Vec::new());
    let row = |queue, depth| Row { queue, depth, open: None, omitted: 0 };
    for (queue, &parent) in parents.iter().enumerate().rev() {
        match parent {
            _ if !wanted[queue] => {}
            Some(parent) => {
                wanted[parent] = true;
                children[parent].push(queue);
            }
            None => stack.push(row(queue, 0)),
        }
    }
    let all_open = is_filtered || wanted.iter().filter(|&&kept| kept).count() <= OPEN_TREE_MAX;
    let mut rows = Vec::new();
    while rows.len() < ROWS_MAX
        && let Some(mut next) = stack.pop()
    {
        let (below, depth) = (&children[next.queue], next.depth + 1);
        if next.omitted == 0 && !below.is_empty() {
            next.open = Some((all_open || next.depth == 0) != is_toggled(next.queue));
        }
        if next.open == Some(true) {
            let omitted = below.len().saturating_sub(CHILDREN_MAX);
            stack.extend((omitted > 0).then_some(Row { omitted, ..row(next.queue, depth) }));
            stack.extend(below[omitted..].iter().map(|&child| row(child, depth)));
        }
        rows.push(next);
    }
    (rows, !stack.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_match_is_shown_under_its_ancestors() {
        let parents = parents(["root", "root.a", "root.a.x", "root.ab"].into_iter());
        assert_eq!(parents, [None, Some(0), Some(1), Some(0)]);
        let (rows, _) = rows(&parents, vec![false, false, true, false], true, |_| false);
        let shown: Vec<_> = rows.iter().map(|row| (row.queue, row.depth, row.open)).collect();
        assert_eq!(shown, [(0, 0, Some(true)), (1, 1, Some(true)), (2, 2, None)]);
    }

    #[test]
    fn further_children_are_counted_in_one_row() {
        let parents: Vec<_> = [None].into_iter().chain([Some(0); 130]).collect();
        let (rows, is_cut) = rows(&parents, vec![true; 131], false, |_| false);
        assert_eq!((rows.len(), rows[100].queue, rows[101].omitted, is_cut), (102, 100, 30, false));
    }
}
