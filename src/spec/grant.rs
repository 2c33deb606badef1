//! Profiles, and what a task is granted: look up, override, check, round.

use allotter_actors::model::{ResourceId, Resources};

use super::{Amounts, Catalog, FieldError, Within, names};

/// Applies to a task that names no profile.
const DEFAULT: &str = "default";
const MINIMUM: &str = "minimum";
const MAXIMUM: &str = "maximum";

impl Catalog {
    /// Every profile by name, with `minimum` and `maximum`. Those two list only the resources that
    /// have such a limit.
    pub fn profiles(&self) -> impl Iterator<Item = (&str, &Resources)> {
        self.profiles.iter().map(|(name, resources)| (name.as_str(), resources))
    }

    /// The profiles that the configuration itself defines.
    pub(super) fn defined_profiles(&self) -> impl Iterator<Item = (&str, &Resources)> {
        self.profiles().filter(|(name, _)| ![MINIMUM, MAXIMUM].contains(name))
    }

    /// What a task gets. Errors have the paths of a task's keys.
    pub fn grant(
        &self,
        profile: Option<&str>,
        overrides: &Amounts,
        without: &[String],
    ) -> Result<Resources, FieldError> {
        let mut asked = self.look_up(profile).within("profile")?;
        let overrides = self.requests(overrides).within("resources")?;
        overrides.iter().for_each(|(id, amount)| asked[id] = amount);
        for (position, name) in without.iter().enumerate() {
            asked
                [self.removable(name, &overrides).within(format_args!("without[{position}]"))?] = 0;
        }
        self.round(asked).within("resources")
    }

    /// Holds a request to its resources' limits.
    pub fn round(&self, mut asked: Resources) -> Result<Resources, FieldError> {
        for id in self.ids() {
            // Every process uses cpu and memory. A `min` for anything else must not hand it to
            // tasks that have no use for it.
            if asked[id] > 0 || id == ResourceId::CPU || id == ResourceId::MEMORY {
                asked[id] =
                    self.limits(id).grant(asked[id], self.kind(id)).within(self.name(id))?;
            }
        }
        Ok(asked)
    }

    pub(super) fn define_profile(
        &mut self,
        name: &str,
        amounts: &Amounts,
    ) -> Result<(), FieldError> {
        names::PROFILE.check(name)?;
        if [MINIMUM, MAXIMUM].contains(&name) {
            return Err(FieldError::new(format!("the profile `{name}` is computed"))
                .with_help("choose another name, or set `min` and `max` under [resources.NAME]"));
        }
        self.profiles.insert(name.into(), self.requests(amounts)?);
        Ok(())
    }

    pub(super) fn compute_profiles(&mut self) {
        let least = self.ids().map(|id| (id, self.limits(id).min)).collect();
        let most = self.ids().filter_map(|id| Some((id, self.limits(id).max?))).collect();
        self.profiles.extend([(MINIMUM.into(), least), (MAXIMUM.into(), most)]);
    }

    /// Each amount as written, rounded up to base units.
    pub fn requests(&self, amounts: &Amounts) -> Result<Resources, FieldError> {
        self.read_each(amounts, |id, quantity| self.request(id, quantity))
    }

    fn look_up(&self, profile: Option<&str>) -> Result<Resources, FieldError> {
        match (self.profiles.get(profile.unwrap_or(DEFAULT)), profile) {
            (Some(resources), _) => Ok(*resources),
            (None, None) => Ok(Resources::ZERO),
            (None, Some(name)) => {
                Err(FieldError::unknown("profile", name, self.profiles().map(|(name, _)| name)))
            }
        }
    }

    fn removable(&self, name: &str, overrides: &Resources) -> Result<ResourceId, FieldError> {
        let id = self.id(name)?;
        let message = if id == ResourceId::SLOTS {
            "each task takes a slot".into()
        } else if overrides[id] > 0 {
            format!("`{name}` is both asked for and removed")
        } else {
            return Ok(id);
        };
        Err(FieldError::new(message).with_help("take it out of `without`"))
    }
}
