//! Meets a task's device requests on one node: it chooses an option for each request, then a group for each
//! constraint, and then the devices by bipartite matching.
//!
//! A choice that is still open counts as allowing all that its alternatives do. So a matching that fails
//! rules out every way of going on from there.

use smallvec::{SmallVec, smallvec};

use super::{Candidates, DeviceChoice, DeviceOption, DeviceSet};

/// Matchings tried on one node. Constraints make the problem hard in general, so past this the requests are
/// taken not to fit.
const MATCHINGS_MAX: u32 = 4096;

/// Some devices for each request.
type ByRequest = SmallVec<[DeviceSet; 4]>;

pub(super) fn assign(
    requests: &[Vec<DeviceOption>],
    candidates: &Candidates,
    free: DeviceSet,
) -> Option<Vec<DeviceChoice>> {
    let options = requests.iter().map(|options| (options.len() == 1).then_some(0)).collect();
    let mut search = Search { requests, candidates, free, options, matchings_left: MATCHINGS_MAX };
    let devices = search.choose_options()?;
    let choice =
        |(option, devices): (Option<usize>, _)| Some(DeviceChoice { option: option?, devices });
    search.options.into_iter().zip(devices).map(choice).collect()
}

struct Search<'a> {
    requests: &'a [Vec<DeviceOption>],
    candidates: &'a Candidates,
    free: DeviceSet,
    /// For each request, its option once that is chosen.
    options: SmallVec<[Option<usize>; 4]>,
    matchings_left: u32,
}

impl Search<'_> {
    fn choose_options(&mut self) -> Option<ByRequest> {
        let allowed = (0..self.requests.len()).map(|request| self.allowed_for(request)).collect();
        let devices = self.choose_groups(&allowed, None)?;
        let Some(request) = self.options.iter().position(Option::is_none) else {
            return Some(devices);
        };
        for option in 0..self.requests[request].len() {
            self.options[request] = Some(option);
            if let Some(devices) = self.choose_options() {
                return Some(devices);
            }
        }
        self.options[request] = None;
        None
    }

    fn allowed_for(&self, request: usize) -> DeviceSet {
        let by_option = self.candidates.options.get(request).map_or(&[][..], Vec::as_slice);
        let matching = match self.options[request] {
            Some(option) => by_option.get(option).copied().unwrap_or(0),
            None => by_option.iter().fold(0, |all, devices| all | devices),
        };
        matching & self.free
    }

    fn constraints_of(&self, request: usize) -> &[usize] {
        self.options[request].map_or(&[], |option| &self.requests[request][option].constraints)
    }

    /// `allowed` is within one group of each constraint up to `last`.
    fn choose_groups(&mut self, allowed: &ByRequest, last: Option<usize>) -> Option<ByRequest> {
        self.matchings_left = self.matchings_left.checked_sub(1)?;
        let devices = Matching::of(self.requests, allowed)?;
        let all = || 0..self.requests.len();
        let constraints = all().flat_map(|request| self.constraints_of(request)).copied();
        let Some(constraint) = constraints.filter(|&one| Some(one) > last).min() else {
            return Some(devices);
        };
        let bound: SmallVec<[usize; 4]> =
            all().filter(|&request| self.constraints_of(request).contains(&constraint)).collect();
        let wanted: u32 = bound.iter().map(|&request| devices[request].count_ones()).sum();
        if wanted == 0 {
            return self.choose_groups(allowed, Some(constraint));
        }
        let usable = bound.iter().fold(0, |all, &request| all | allowed[request]);
        let groups = self.candidates.groups.get(constraint)?.iter().map(|group| group & usable);
        let mut groups: Vec<_> = groups.filter(|group| group.count_ones() >= wanted).collect();
        groups.sort_by_key(|group| group.trailing_zeros());
        groups.into_iter().find_map(|group| {
            let mut narrowed = allowed.clone();
            for &request in &bound {
                narrowed[request] &= group;
            }
            self.choose_groups(&narrowed, Some(constraint))
        })
    }
}

struct Matching<'a> {
    allowed: &'a [DeviceSet],
    chosen: ByRequest,
    taken: DeviceSet,
    /// The requests that the present augmenting path has reached.
    reached: SmallVec<[bool; 16]>,
}

impl<'a> Matching<'a> {
    /// Gives each request its count of the devices that it is allowed.
    fn of(requests: &[Vec<DeviceOption>], allowed: &'a [DeviceSet]) -> Option<ByRequest> {
        let (chosen, reached) = (smallvec![0; allowed.len()], smallvec![false; allowed.len()]);
        let mut matching = Self { allowed, chosen, taken: 0, reached };
        for (request, options) in requests.iter().enumerate() {
            for _ in 0..options.first()?.count {
                matching.reached.fill(false);
                matching.augment(request).then_some(())?;
            }
        }
        Some(matching.chosen)
    }

    /// Gives the request one more device. It may take one from a request that can get another instead.
    fn augment(&mut self, request: usize) -> bool {
        self.reached[request] = true;
        let untaken = lowest(self.allowed[request] & !self.taken);
        if untaken != 0 {
            self.chosen[request] |= untaken;
            self.taken |= untaken;
            return true;
        }
        for other in 0..self.allowed.len() {
            let device = lowest(self.allowed[request] & self.chosen[other]);
            if device != 0 && !self.reached[other] && self.augment(other) {
                self.chosen[other] &= !device;
                self.chosen[request] |= device;
                return true;
            }
        }
        false
    }
}

/// The lowest device alone, if there is any.
fn lowest(devices: DeviceSet) -> DeviceSet {
    devices & devices.wrapping_neg()
}
