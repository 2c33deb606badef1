//! The sizes that a pod's claims can have. A task is charged before it has a node, but with
//! `firstAvailable` or `All` the number of devices depends on the node. So each number that some
//! node could give is a size of its own, and the scheduler tries them in order.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use allotter_actors::model::{
    Candidates, DeviceChoice, DeviceOption, DeviceRequests, DeviceSet, FALLBACKS_MAX,
};

use super::inventories::NodeInventory;
use super::matcher::Matches;
use crate::kubernetes::objects::{Alternative, DeviceClaim, DeviceConstraint, DeviceRequest};
use crate::kubernetes::selectors::Attribute;

/// The scheduler tries no more sizes for one task.
pub const SIZES_MAX: usize = 1 + FALLBACKS_MAX;

/// The API server takes no larger allocation.
const DEVICES_PER_CLAIM_MAX: u32 = 32;

/// A number of devices, by whether they count as `gpu`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Count {
    pub gpus: u32,
    pub others: u32,
}

/// By request and alternative, each count that some node could give.
pub type Counts = Vec<Vec<BTreeSet<Count>>>;

#[derive(Debug)]
pub struct Size {
    pub count: Count,
    /// The claims for which it is, in the pod's order.
    pub claims: Arc<[Arc<DeviceClaim>]>,
    /// One for each of `requests`.
    pub parts: Vec<Part>,
    pub requests: Arc<DeviceRequests>,
}

/// The GPUs of one request, or its other devices.
#[derive(Debug)]
pub struct Part {
    pub request: Place,
    /// The alternatives that it may take, as positions in the request.
    pub alternatives: Vec<usize>,
    is_gpus: bool,
    count: u32,
}

/// Where a request is among a pod's claims.
#[derive(Clone, Copy, Debug)]
pub struct Place {
    pub claim: usize,
    pub in_claim: usize,
    /// Among the requests of all the claims.
    overall: usize,
}

/// Consecutive alternatives of a request that have the same count.
#[derive(Clone, Debug)]
struct Run {
    request: Place,
    alternatives: Vec<usize>,
    count: Count,
}

/// Each request of the claims, in order.
pub fn requests(claims: &[Arc<DeviceClaim>]) -> impl Iterator<Item = (Place, &DeviceRequest)> {
    let of_claim = claims.iter().enumerate().flat_map(|(claim, spec)| {
        spec.requests.iter().enumerate().map(move |(in_claim, it)| (claim, in_claim, it))
    });
    let with_place = |(overall, (claim, in_claim, it))| (Place { claim, in_claim, overall }, it);
    of_claim.enumerate().map(with_place)
}

/// Adds the counts that a node could give. Returns whether any is new.
pub fn add_counts(
    counts: &mut Counts,
    claims: &[Arc<DeviceClaim>],
    matches: &Matches,
    inventory: &NodeInventory,
) -> bool {
    let (all_gpus, mut is_any_new) = (inventory.those(|slot| slot.id.is_gpu()), false);
    for (place, request) in requests(claims) {
        for (position, alternative) in request.alternatives().iter().enumerate() {
            let matching = matches[place.overall][position];
            let has = Count {
                gpus: (matching & all_gpus).count_ones(),
                others: (matching & !all_gpus).count_ones(),
            };
            let wanted = alternative.count().unwrap_or(has.total().into());
            let Ok(wanted @ 1..=DEVICES_PER_CLAIM_MAX) = u32::try_from(wanted) else { continue };
            for gpus in wanted.saturating_sub(has.others)..=wanted.min(has.gpus) {
                let count = Count { gpus, others: wanted - gpus };
                is_any_new |= counts[place.overall][position].insert(count);
            }
        }
    }
    is_any_new
}

/// The sizes in order of preference, or `None` if there are over [`SIZES_MAX`].
pub fn sizes(claims: &Arc<[Arc<DeviceClaim>]>, counts: &Counts) -> Option<Vec<Arc<Size>>> {
    let mut choices: Vec<Vec<Run>> = vec![Vec::new()];
    for (place, _) in requests(claims) {
        let runs = runs(place, &counts[place.overall]);
        let extended = choices.iter().flat_map(|earlier| {
            runs.iter().map(|run| earlier.iter().chain([run]).cloned().collect::<Vec<_>>())
        });
        let fits_claim = |choice: &Vec<Run>| {
            let own = choice.iter().filter(|run| run.request.claim == place.claim);
            own.map(|run| run.count.total()).sum::<u32>() <= DEVICES_PER_CLAIM_MAX
        };
        choices = extended.filter(fits_claim).collect();
        if choices.len() > SIZES_MAX {
            return None;
        }
    }
    Some(choices.into_iter().map(|runs| Arc::new(Size::new(claims, runs))).collect())
}

fn runs(request: Place, counts: &[BTreeSet<Count>]) -> Vec<Run> {
    let mut runs: Vec<Run> = Vec::new();
    for (alternative, counts) in counts.iter().enumerate() {
        for &count in counts {
            // A mixed count has two parts, which could take different alternatives.
            let is_unmixed = count.gpus == 0 || count.others == 0;
            match runs.last_mut().filter(|last| is_unmixed && last.count == count) {
                Some(last) => last.alternatives.push(alternative),
                None => runs.push(Run { request, alternatives: vec![alternative], count }),
            }
        }
    }
    runs
}

impl Count {
    pub fn total(self) -> u32 {
        self.gpus + self.others
    }
}

impl Size {
    fn new(claims: &Arc<[Arc<DeviceClaim>]>, runs: Vec<Run>) -> Self {
        let (mut parts, mut total) = (Vec::new(), Count { gpus: 0, others: 0 });
        for Run { request, alternatives, count } in runs {
            total = Count { gpus: total.gpus + count.gpus, others: total.others + count.others };
            for (is_gpus, count) in [(true, count.gpus), (false, count.others)] {
                if count > 0 {
                    parts.push(Part {
                        request,
                        alternatives: alternatives.clone(),
                        is_gpus,
                        count,
                    });
                }
            }
        }
        let options = |part: &Part| {
            let option = |&position: &usize| {
                let (request, alternative) = part.alternative(claims, position);
                let binding = constraints(claims).enumerate().filter(|(_, (claim, constraint))| {
                    *claim == part.request.claim
                        && request.is_among(alternative, &constraint.requests)
                });
                let constraints = binding.map(|(position, _)| position).collect();
                DeviceOption { count: part.count as u8, constraints }
            };
            part.alternatives.iter().map(option).collect()
        };
        let requests = Arc::new(DeviceRequests::new(parts.iter().map(options).collect()));
        Self { count: total, claims: Arc::clone(claims), parts, requests }
    }

    /// Which of these devices serve each part.
    pub fn assign(&self, inventory: &NodeInventory, free: DeviceSet) -> Option<Vec<DeviceChoice>> {
        if self.parts.is_empty() {
            Some(Vec::new())
        } else {
            self.requests.assign(inventory.number, free)
        }
    }

    /// Tells the scheduler which of a node's devices could serve.
    pub fn offer(&self, inventory: &NodeInventory, matches: &Matches) {
        let all_gpus = inventory.those(|slot| slot.id.is_gpu());
        let candidates = |part: &Part| -> Vec<DeviceSet> {
            let own = self.parts.iter().filter(|it| it.request.overall == part.request.overall);
            let wanted: u32 = own.map(|it| it.count).sum();
            let of_alternative = |&position: &usize| {
                let matching = matches[part.request.overall][position];
                let (_, alternative) = part.alternative(&self.claims, position);
                let is_all = inventory.is_complete && matching.count_ones() == wanted;
                let of_kind = if part.is_gpus { all_gpus } else { !all_gpus };
                if is_all || alternative.count().is_some() { matching & of_kind } else { 0 }
            };
            part.alternatives.iter().map(of_alternative).collect()
        };
        let options: Vec<_> = self.parts.iter().map(candidates).collect();
        if options.iter().all(|sets| sets.iter().any(|&set| set != 0)) {
            let by_value = |(_, it): (_, &DeviceConstraint)| groups(inventory, &it.match_attribute);
            let groups = constraints(&self.claims).map(by_value).collect();
            self.requests.offer(inventory.number, Candidates { options, groups });
        }
    }
}

impl Part {
    pub fn alternative<'a>(
        &self,
        claims: &'a [Arc<DeviceClaim>],
        position: usize,
    ) -> (&'a DeviceRequest, &'a Alternative) {
        let request = &claims[self.request.claim].requests[self.request.in_claim];
        (request, &request.alternatives()[position])
    }
}

/// The constraints of all the claims, each with the position of its claim.
fn constraints(claims: &[Arc<DeviceClaim>]) -> impl Iterator<Item = (usize, &DeviceConstraint)> {
    let numbered = claims.iter().enumerate();
    numbered.flat_map(|(claim, spec)| spec.constraints.iter().map(move |it| (claim, it)))
}

/// The devices that have the attribute, by its value, in the order of their first numbers.
fn groups(inventory: &NodeInventory, attribute: &str) -> Vec<DeviceSet> {
    let mut by_value: BTreeMap<_, DeviceSet> = BTreeMap::new();
    for (number, slot) in inventory.slots.iter().enumerate() {
        let value = slot.description.as_ref().and_then(|it| it.attribute(attribute));
        if let Some(value) = value.filter(|value| *value != Attribute::Unknown) {
            *by_value.entry(value).or_default() |= 1 << number;
        }
    }
    let mut groups: Vec<_> = by_value.into_values().collect();
    groups.sort_unstable_by_key(|group| group.trailing_zeros());
    groups
}
