//! What each user's apps that have not ended take of the server's own memory and disk.

use foldhash::HashMap;

use crate::model::{
    AppRequest, Constraints, Dependency, Fault, Launch, Preference, Selector, TaskGroup, Tier,
};

/// The bytes of one user's commands, environments, constraints and annotations, past which more work is refused. Ended apps are
/// forgotten past as many bytes in all.
pub(crate) const STORED_BYTES_MAX: usize = 1 << 30;

/// About what a group takes without its command and constraints.
const GROUP_BYTES: usize = 256;
const RULE_BYTES: usize = 256;
const DEPENDENCY_BYTES: usize = 128;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct UserTotals {
    pub apps: usize,
    pub bytes: usize,
}

#[derive(Clone, Debug, Default)]
pub(super) struct UserLimits {
    by_user: HashMap<String, UserTotals>,
    bytes: usize,
}

impl UserLimits {
    pub fn of(&self, user: &str) -> UserTotals {
        self.by_user.get(user).copied().unwrap_or_default()
    }

    pub fn add(&mut self, user: &str, more: UserTotals) {
        self.bytes += more.bytes;
        match self.by_user.get_mut(user) {
            Some(totals) => {
                (totals.apps, totals.bytes) = (totals.apps + more.apps, totals.bytes + more.bytes)
            }
            None => drop(self.by_user.insert(user.to_owned(), more)),
        }
    }

    pub fn app_ended(&mut self, user: &str, bytes: usize) {
        let totals = self.by_user.get_mut(user).expect("the app was counted");
        (totals.apps, totals.bytes, self.bytes) =
            (totals.apps - 1, totals.bytes - bytes, self.bytes - bytes);
        if totals.apps == 0 {
            self.by_user.remove(user);
        }
    }

    /// The last call that is taken may pass the bound by its own size.
    pub fn check_bytes(&self, user: &str) -> Result<(), Fault> {
        if self.bytes >= STORED_BYTES_MAX && self.of(user).bytes >= STORED_BYTES_MAX {
            return Err(Fault::TooManyBytes { user: user.to_owned(), max: STORED_BYTES_MAX });
        }
        Ok(())
    }
}

/// About what the group takes to keep.
pub fn bytes_of(group: &TaskGroup) -> usize {
    GROUP_BYTES
        + group.launch.as_deref().map_or(0, launch_bytes)
        + group.constraints.as_deref().map_or(0, constraints_bytes)
}

/// About what the app takes to keep, with the groups that it is submitted with.
pub(super) fn request_bytes(request: &AppRequest) -> usize {
    let annotations = request.annotations.iter().flat_map(|all| all.iter());
    let annotations = annotations.map(|(name, text)| text_bytes(name) + text_bytes(text));
    let after = request.after.iter().map(dependency_bytes);
    request.groups.iter().map(bytes_of).chain(after).chain(annotations).sum()
}

fn dependency_bytes(dependency: &Dependency) -> usize {
    DEPENDENCY_BYTES + dependency.app.len()
}

fn launch_bytes(Launch { command, directory, environment, output, error, .. }: &Launch) -> usize {
    let directory = directory.as_ref().map_or(0, |path| path.as_os_str().len());
    let words = command.iter().chain(output).chain(error);
    words.map(|word| text_bytes(word)).sum::<usize>() + directory + environment.bytes()
}

fn constraints_bytes(
    Constraints {
        require,
        labels,
        rules,
        soft_rules,
        preference,
        replica_set,
        compact,
        external_limit: _,
        devices: _,
        fallbacks: _,
    }: &Constraints,
) -> usize {
    let require = require.as_ref().map_or(0, selector_bytes);
    let labels: usize = labels.iter().map(|(key, value)| text_bytes(key) + text_bytes(value)).sum();
    // Each tier has a shape of its own, with a copy of the group's selector.
    let tier =
        |tier: &Tier| GROUP_BYTES + require + tier.require.as_ref().map_or(0, selector_bytes);
    let preference: usize = match preference {
        Some(Preference::Nodes(nodes)) => nodes.iter().map(|node| text_bytes(node)).sum(),
        Some(Preference::Tiers(tiers)) => tiers.iter().map(tier).sum(),
        None => 0,
    };
    let replica_set = replica_set.as_deref().map_or(0, text_bytes);
    let rules = rules.len() + soft_rules.len() + compact.len();
    require + labels + rules * RULE_BYTES + preference + replica_set
}

fn selector_bytes(selector: &Selector) -> usize {
    let inner = match selector {
        Selector::All(parts) | Selector::Any(parts) => parts.iter().map(selector_bytes).sum(),
        Selector::In { key, values } => {
            // The nodes of a set are about half full.
            key.len() + values.iter().map(|value| 2 * text_bytes(value)).sum::<usize>()
        }
        Selector::Has(key) | Selector::Between { key, .. } => key.len(),
        Selector::Not(part) | Selector::Only { allowed: part, .. } => selector_bytes(part),
    };
    size_of::<Selector>() + inner
}

fn text_bytes(text: &str) -> usize {
    size_of::<String>() + text.len()
}
