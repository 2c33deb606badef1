//! A pod's user: its service account, or the user that it claims if admission has checked that.

use allotter_actors::model::Identity;
use serde::Deserialize;

use super::conditions::{PodCondition, REJECTED};
use crate::kubernetes::cache::ClusterCache;
use crate::kubernetes::objects::{AdmissionPolicy, Pod};
use crate::spec::names;

pub fn owner(pod: &Pod, cache: &ClusterCache) -> Result<Identity, PodCondition> {
    #[derive(Deserialize)]
    struct Claimed {
        user: String,
        groups: Option<Vec<String>>,
    }
    // A pod from before the policy could have claimed any user.
    let checked = |policy: Option<&AdmissionPolicy>| {
        policy.and_then(|it| it.since).is_some_and(|since| since <= pod.created)
    };
    let is_checked = checked(cache.policies.get(AdmissionPolicy::NAME))
        && checked(cache.policy_bindings.get(AdmissionPolicy::NAME));
    let Some(claim) = pod.template.scheduling.user.as_ref().filter(|_| is_checked) else {
        let (namespace, account) = (&pod.template.namespace, &pod.template.service_account);
        let account = if account.is_empty() { "default" } else { account };
        let groups = ["".into(), format!(":{namespace}")];
        return Ok(Identity {
            user: format!("system:serviceaccount:{namespace}:{account}"),
            groups: groups.map(|which| format!("system:serviceaccounts{which}")).into(),
        });
    };
    let unusable = |fault: String| {
        PodCondition::new(REJECTED, format!("its user.info annotation cannot be used: {fault}"))
    };
    let Claimed { user, groups } =
        serde_json::from_str(claim).map_err(|error| unusable(error.to_string()))?;
    let user = names::USER.escape(&user);
    names::USER.check(&user).map_err(|error| unusable(error.message))?;
    // No configuration can mention a group whose name is empty or too long.
    let groups = groups.iter().flatten().map(|group| names::USER.escape(group));
    let valid = groups.filter(|group| names::USER.check(group).is_ok());
    Ok(Identity { user, groups: valid.take(names::GROUPS_PER_USER_MAX).collect() })
}
