//! Chooses the topology domains for a compact gang: the tightest one of the narrowest level that takes it, and
//! inside that as few as will do at each level, from the widest down.

use std::cmp::Reverse;
use std::hash::Hash;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

/// A node, as one gang sees it.
#[derive(Debug)]
pub struct Site<D> {
    /// Its domain at each level, the narrowest first. `None` where it lacks the label.
    pub domains: SmallVec<[Option<D>; 3]>,
    /// How many of the gang's tasks it could take.
    pub capacity: u32,
    /// Whether the gang has a task there already.
    pub is_used: bool,
}

/// The sites as a tree. Domains nest, so racks of one name in two blocks are two racks. Where a label
/// is lacking, the node or the narrower domain is a domain by itself.
#[derive(Debug)]
pub struct Topology {
    /// The sites, then the domains of each level, and last one domain of all.
    layers: Vec<Vec<Domain>>,
}

#[derive(Debug)]
struct Domain {
    sites: Vec<usize>,
    /// Positions in the layer below.
    children: Vec<usize>,
    capacity: u64,
    is_used: bool,
    is_labelled: bool,
}

/// A domain that has the capacity for a gang.
#[derive(Clone, Copy, Debug)]
pub struct Enclosure {
    layer: usize,
    position: usize,
}

/// The sites of an enclosure, in the order in which to fill them.
#[derive(Debug)]
pub struct Filling {
    pub sites: Vec<usize>,
    /// So many of the first are in the domains that were chosen. The rest serve if a rule keeps tasks from those.
    pub chosen: usize,
}

impl Topology {
    /// `limit` is given a level, a domain's sites and the sum of their capacities. It returns less if a rule
    /// keeps the domain from taking so many.
    pub fn new<D: Hash + Eq>(
        sites: &[Site<D>],
        levels: usize,
        limit: impl Fn(usize, &[usize], u64) -> u64,
    ) -> Self {
        let alone = |(position, site): (usize, &Site<D>)| Domain {
            sites: vec![position],
            children: Vec::new(),
            capacity: site.capacity.into(),
            is_used: site.is_used,
            is_labelled: true,
        };
        let mut layers: Vec<Vec<Domain>> = vec![sites.iter().enumerate().map(alone).collect()];
        for level in 0..=levels {
            let (mut layer, mut positions) = (Vec::new(), FxHashMap::default());
            for (position, child) in layers[level].iter().enumerate() {
                let path = &sites[child.sites[0]].domains[level..];
                let is_labelled = path.first().is_none_or(Option::is_some);
                let key = (path, (!is_labelled).then_some(position));
                let parent = *positions.entry(key).or_insert_with(|| {
                    let (sites, children) = Default::default();
                    layer.push(Domain {
                        sites,
                        children,
                        capacity: 0,
                        is_used: false,
                        is_labelled,
                    });
                    layer.len() - 1
                });
                let parent = &mut layer[parent];
                parent.sites.extend(&child.sites);
                parent.children.push(position);
                parent.capacity += child.capacity;
                parent.is_used |= child.is_used;
            }
            for domain in layer.iter_mut().filter(|_| level < levels) {
                domain.capacity = limit(level, &domain.sites, domain.capacity);
            }
            layers.push(layer);
        }
        Self { layers }
    }

    /// For each level from the narrowest, the domains that take so many tasks beside all that the gang has
    /// already, those with least to spare first. Last comes the domain of all sites, whatever it takes.
    pub fn enclosures(&self, tasks: u64) -> impl Iterator<Item = Vec<Enclosure>> {
        let top = self.layers.len() - 1;
        let tasks = tasks.min(self.layers[top].first().map_or(0, |all| all.capacity));
        (1..=top).map(move |layer| {
            let domains = &self.layers[layer];
            let used = domains.iter().filter(|domain| domain.is_used).count();
            let mut fitting: Vec<_> = (0..domains.len()).collect();
            fitting.retain(|&at| {
                domains[at].capacity >= tasks && used == usize::from(domains[at].is_used)
            });
            fitting.sort_by_key(|&at| domains[at].tightness());
            fitting.into_iter().map(|position| Enclosure { layer, position }).collect()
        })
    }

    pub fn sites_in(&self, Enclosure { layer, position }: Enclosure) -> &[usize] {
        &self.layers[layer][position].sites
    }

    /// Sites of one narrowest domain keep the order in which they were given.
    pub fn fill(&self, enclosure: Enclosure, tasks: u64) -> Filling {
        let (mut chosen, mut spare) = (vec![enclosure.position], Vec::new());
        for layer in (1..enclosure.layer).rev() {
            let mut domains = self.children(layer + 1, &chosen);
            let count = self.choose_fewest(layer, &mut domains, tasks);
            let passed_over = domains.split_off(count).into_iter();
            spare.splice(..0, passed_over.flat_map(|at| &self.layers[layer][at].sites).copied());
            chosen = domains;
        }
        let mut sites: Vec<_> =
            chosen.into_iter().flat_map(|at| &self.layers[1][at].sites).copied().collect();
        let chosen = sites.len();
        sites.extend(spare);
        Filling { sites, chosen }
    }

    /// Those that the gang uses already, and then the largest first.
    fn children(&self, layer: usize, parents: &[usize]) -> Vec<usize> {
        let all = parents.iter().flat_map(|&at| &self.layers[layer][at].children);
        let (mut children, below): (Vec<_>, _) = (all.copied().collect(), &self.layers[layer - 1]);
        children.sort_by_key(|&at| {
            Reverse((below[at].is_used, below[at].capacity, below[at].is_labelled))
        });
        children
    }

    /// How many of these, in their order, take the tasks. Those in use cost nothing, so all of them count.
    fn needed(&self, layer: usize, domains: &[usize], tasks: u64) -> usize {
        let mut capacity = 0;
        let is_needed = |domain: &&Domain| {
            let is_needed = domain.is_used || capacity < tasks;
            capacity += domain.capacity;
            is_needed
        };
        domains.iter().map(|&at| &self.layers[layer][at]).take_while(is_needed).count()
    }

    /// Returns how many of the first to use. The last of those need not be the next largest: it is the one that
    /// adds fewest domains of the level below, and of those the tightest.
    fn choose_fewest(&self, layer: usize, domains: &mut [usize], tasks: u64) -> usize {
        let (all, count) = (&self.layers[layer], self.needed(layer, domains, tasks));
        let Some(last) = count.checked_sub(1).filter(|&last| !all[domains[last]].is_used) else {
            return count;
        };
        let left = tasks - domains[..last].iter().map(|&at| all[at].capacity).sum::<u64>();
        let narrower_needed = |candidate: usize| {
            let parents = [&domains[..last], &[candidate]].concat();
            self.needed(layer - 1, &self.children(layer, &parents), tasks)
        };
        let enough = (last..domains.len()).take_while(|&at| all[domains[at]].capacity >= left);
        let best = enough.min_by_key(|&at| {
            ((layer > 1).then(|| narrower_needed(domains[at])), all[domains[at]].tightness())
        });
        domains[last..=best.unwrap_or(last)].rotate_right(1);
        count
    }
}

impl Domain {
    /// The lowest is taken first.
    fn tightness(&self) -> (bool, u64) {
        (!self.is_labelled, self.capacity)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each site is a rack of its own, with its block and capacity. Returns the racks that the tasks fill.
    fn racks(sites: &[(Option<usize>, u32)], used: &[usize], tasks: u64) -> Vec<usize> {
        let site = |(rack, &(block, capacity)): (usize, &(Option<usize>, u32))| Site {
            domains: [Some(rack), block].into_iter().collect(),
            capacity,
            is_used: used.contains(&rack),
        };
        let sites: Vec<_> = sites.iter().enumerate().map(site).collect();
        let topology = Topology::new(&sites, 2, |_, _, sum| sum);
        let best = topology.enclosures(tasks).flatten().next().unwrap();
        let Filling { sites, chosen } = topology.fill(best, tasks);
        sites[..chosen].to_vec()
    }

    const X: Option<usize> = Some(0);
    const Y: Option<usize> = Some(1);
    const Z: Option<usize> = Some(2);

    #[test]
    fn the_remainder_goes_to_the_tightest_rack_that_takes_it() {
        assert_eq!(racks(&[(X, 1), (X, 4), (X, 2), (X, 5)], &[], 7), [3, 2]);
    }

    #[test]
    fn the_last_block_is_the_one_that_adds_fewest_racks() {
        assert_eq!(racks(&[(X, 6), (Y, 1), (Y, 1), (Z, 3)], &[], 8), [0, 3]);
    }

    #[test]
    fn racks_without_a_block_do_not_form_one() {
        assert_eq!(racks(&[(None, 2), (None, 2), (X, 3), (X, 3)], &[], 4), [2, 3]);
    }

    #[test]
    fn a_gang_that_runs_grows_in_its_own_block() {
        assert_eq!(racks(&[(X, 2), (Y, 0), (Y, 5)], &[1], 2), [1, 2]);
    }
}
