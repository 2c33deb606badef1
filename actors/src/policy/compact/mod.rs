//! Chooses the topology domains for a compact gang: the tightest one of the narrowest level that takes it, and
//! inside that as few as will do at each level, from the widest down.

mod knapsack;

use std::cmp::Reverse;
use std::hash::Hash;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use self::knapsack::Knapsack;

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
            let count =
                self.choose_fewest_below(layer, &mut domains, count, tasks).unwrap_or(count);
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

    /// Puts others before the first `count` if they take the tasks in fewer narrower domains, and returns how many.
    fn choose_fewest_below(
        &self,
        layer: usize,
        domains: &mut [usize],
        count: usize,
        tasks: u64,
    ) -> Option<usize> {
        (layer > 1 && count < domains.len()).then_some(())?;
        let narrower = |parents| self.needed(layer - 1, &self.children(layer, parents), tasks);
        (layer > 2 || narrower(&domains[..count]) > narrower(domains)).then_some(())?;
        let (least, better) = Knapsack::new(self, layer, tasks).solve(domains)?;
        let (span, _) = Knapsack::new(self, layer, tasks).solve(&domains[..count])?;
        (least < span).then_some(())?;
        let is_chosen = |at: &usize| self.layers[layer][*at].is_used || better.contains(at);
        domains.sort_by_cached_key(|at| !is_chosen(at));
        Some(domains.partition_point(is_chosen))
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
    use std::collections::BTreeSet;

    use rand::rngs::Xoshiro256PlusPlus;
    use rand::{RngExt, SeedableRng};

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
    fn the_largest_block_is_passed_over_for_two_with_larger_racks() {
        assert_eq!(racks(&[(X, 1), (X, 1), (X, 1), (X, 1), (Y, 3), (Z, 3)], &[], 6), [4, 5]);
    }

    #[test]
    fn no_other_racks_of_the_enclosure_span_less() {
        for seed in 0..1000 {
            let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
            let levels = random.random_range(2..=3);
            let site = |rack| {
                let block = random.random_range(0..5usize);
                Site {
                    domains: [rack, block, block / 2][..levels].iter().copied().map(Some).collect(),
                    capacity: random.random_range(1..=3u32).pow(2),
                    is_used: random.random_range(0..20) == 0,
                }
            };
            let sites: Vec<_> = (0..9).map(site).collect();
            let capacity =
                |racks: &[usize]| racks.iter().map(|&at| sites[at].capacity).sum::<u32>();
            let tasks =
                random.random_range(1..=sites.iter().map(|site| site.capacity).sum::<u32>());
            let spans = |racks: &[usize]| -> Vec<usize> {
                let all = || (0..9).filter(|at| racks.contains(at) || sites[*at].is_used);
                let domains = |level| all().map(|at| sites[at].domains[level]).collect();
                (0..levels).rev().map(domains).map(|set: BTreeSet<_>| set.len()).collect()
            };

            let topology = Topology::new(&sites, levels, |_, _, sum| sum);
            let enclosure = topology.enclosures(tasks.into()).flatten().next().unwrap();
            let filling = topology.fill(enclosure, tasks.into());
            let (chosen, all) = (&filling.sites[..filling.chosen], topology.sites_in(enclosure));
            let subsets = (0..1 << all.len()).map(|bits| -> Vec<_> {
                (0..all.len()).filter(|at| bits >> at & 1 == 1).map(|at| all[at]).collect()
            });
            let least = subsets.filter(|racks| capacity(racks) >= tasks).map(|it| spans(&it)).min();
            assert!(capacity(chosen) >= tasks, "seed {seed}");
            assert_eq!(Some(spans(chosen)), least, "seed {seed}");
        }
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
