//! Adds to a pod's task the devices of its resource claims.

use std::sync::Arc;

use allotter_actors::model::{
    DeviceSelection, Fallback, ResourceId, Resources, Rule, Selector, WHOLE_DEVICE,
};

use super::conditions::{PodCondition, REJECTED, UNSCHEDULABLE, UNSUPPORTED, WAITING_FOR_DEVICES};
use super::resources::ResourceNames;
use super::tasks::TaskSpec;
use crate::kubernetes::cache::ClusterCache;
use crate::kubernetes::devices::{Holding, Needs, Wait};
use crate::spec::pods::TOGETHER_PREFIX;

pub fn condition(wait: &Wait) -> PodCondition {
    match wait.clone() {
        Wait::Matching => PodCondition::new(
            WAITING_FOR_DEVICES,
            "its device selectors are being evaluated".into(),
        ),
        Wait::Object(message) => PodCondition::new(WAITING_FOR_DEVICES, message),
        Wait::Unsupported(what) => {
            PodCondition::new(UNSUPPORTED, format!("{what} are not supported"))
        }
        Wait::Rejected(message) => PodCondition::new(REJECTED, message),
        Wait::NoDevices(message) => PodCondition::new(UNSCHEDULABLE, message),
    }
}

/// `spec` has the claims' node selectors already.
pub fn pending(
    spec: &TaskSpec,
    needs: &Needs,
    names: &ResourceNames,
    cache: &ClusterCache,
) -> Result<TaskSpec, PodCondition> {
    let mut own = running(spec, needs.holding, names);
    for (claim, outcome) in &needs.shared_in_gang {
        let label = format!("{TOGETHER_PREFIX}{claim}");
        let constraints = Arc::make_mut(&mut own.constraints);
        let near = |per| Rule::Near { among: Selector::Has(label.clone()), per };
        constraints.rules.extend(outcome.domains.iter().cloned().map(near));
        constraints.labels.insert(label, String::new());
    }
    let Some((_, outcome)) = &needs.unallocated else { return Ok(own) };
    // As in kube-scheduler, a selector that fails is an error, unless the pod cannot go to that node anyway.
    let is_allowed = |node| cache.nodes.get(node).is_some_and(|node| spec.admits(node));
    if let Some((_, cause)) = outcome.failures.iter().find(|(node, _)| is_allowed(*node)) {
        return Err(PodCondition::new(REJECTED, cause.clone()));
    } else if let Some(lack) = &outcome.lack {
        return Err(condition(lack));
    } else if outcome.sizes.iter().all(|size| size.parts.is_empty()) {
        return Ok(own);
    }
    let resource = names.claimed_devices()?;
    let mut sizes = outcome.sizes.iter().map(|size| Fallback {
        resources: with_devices(own.resources, resource, size.count.total(), size.count.gpus),
        devices: DeviceSelection {
            resource,
            pinned: needs.holding.pinned,
            requests: Some(Arc::clone(&size.requests)),
        },
    });
    let first = sizes.next().expect("some size has parts");
    let fallbacks = sizes.collect();
    own.resources = first.resources;
    let constraints = Arc::make_mut(&mut own.constraints);
    (constraints.devices, constraints.fallbacks) = (Some(first.devices), fallbacks);
    Ok(own)
}

/// The task with the devices of allocated claims.
pub fn running(
    spec: &TaskSpec,
    Holding { gpus, pinned }: Holding,
    names: &ResourceNames,
) -> TaskSpec {
    let mut own = spec.clone();
    own.resources[ResourceId::GPU] += i64::from(gpus) * WHOLE_DEVICE;
    if let Ok(resource) = names.claimed_devices()
        && pinned != 0
    {
        own.resources[resource] += i64::from(pinned.count_ones());
        Arc::make_mut(&mut own.constraints).devices =
            Some(DeviceSelection { resource, pinned, requests: None });
    }
    own
}

fn with_devices(mut amounts: Resources, resource: ResourceId, all: u32, gpus: u32) -> Resources {
    amounts[resource] += i64::from(all);
    amounts[ResourceId::GPU] += i64::from(gpus) * WHOLE_DEVICE;
    amounts
}
