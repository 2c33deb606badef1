//! Admission: finds an app's leaf, and refuses work that may not or could never run there.
//!
//! These are plain calls on the [`QueueHierarchy`], made while a command is checked, and not messages to
//! a Queue actor. One command may submit to many queues and is taken whole or not at all, and its
//! caller should not wait for a mailbox.

use std::sync::Arc;

use super::QueueHierarchy;
use crate::model::{
    App, AppBounds, AppRequest, Bound, Fault, Identity, LimitName, QueueConfig, QueueId,
    QueueOrigin, QueuePath, QueueSource, Quota, Resources, SHORT_QUEUE_TAG, Scope, Shape,
};
use crate::policy::{limits, placement};

/// Queues that rules may have created in one partition. An app that needs one more is refused.
const CREATED_QUEUES_MAX: usize = 20_000;

/// The leaf that an app is to join.
#[derive(Debug)]
pub(crate) enum Destination {
    Existing(QueueId),
    New { parent: QueueId, config: Arc<QueueConfig> },
}

impl QueueHierarchy {
    /// The first rule that gives a usable queue decides. A queue that the app names itself is never
    /// passed over, so that a typing mistake does not send the app somewhere else. It may be one
    /// that the deciding rule has yet to create, as a running pod's is when a new leader starts.
    pub fn destination(&self, request: &AppRequest) -> Result<Destination, Fault> {
        let default = QueuePath::default_leaf;
        let is_short = request.queue.is_some() && request.tags.contains_key(SHORT_QUEUE_TAG);
        let expand = |path, is_short| if is_short { self.expand_short_name(path) } else { path };
        if self.rules.is_empty() {
            let path = expand(request.queue.clone().unwrap_or_else(default), is_short);
            return self.check_queue(path, false, &request.owner);
        }
        let mut named_is_missing = None;
        for rule in self.rules.iter().filter(|rule| placement::applies(rule, request)) {
            if rule.source == QueueSource::Reject {
                return Err(named_is_missing.unwrap_or(Fault::NoRuleApplies));
            }
            let is_named_rule = rule.source == QueueSource::Named;
            for path in placement::proposals(rule, request) {
                let is_named_queue = request.queue.as_ref() == Some(&path);
                let path = expand(path, rule.short_names || is_short && is_named_rule);
                match self.check_queue(path, rule.create, &request.owner) {
                    Ok(destination) if is_named_queue => return Ok(destination),
                    Ok(destination) => return named_is_missing.map_or(Ok(destination), Err),
                    Err(fault @ Fault::UnknownQueue { .. }) if is_named_rule => {
                        named_is_missing = Some(fault);
                    }
                    Err(fault) if is_named_rule => return Err(fault),
                    Err(_) => {}
                }
            }
        }
        if let Some(fault) = named_is_missing {
            return Err(fault);
        }
        self.check_queue(default(), false, &request.owner).map_err(|fault| match fault {
            Fault::NotAllowed { .. } => fault,
            _ => Fault::NoRuleApplies,
        })
    }

    fn check_queue(
        &self,
        queue: QueuePath,
        create: bool,
        owner: &Identity,
    ) -> Result<Destination, Fault> {
        let destination = match self.find(&queue) {
            Some(id) if self.entry(id).origin == QueueOrigin::Draining => {
                return Err(Fault::QueueDraining(queue));
            }
            Some(id) if self.entry(id).takes_apps() => Destination::Existing(id),
            Some(_) => {
                let mut leaves = self.leaves(owner);
                leaves.retain(|leaf| leaf.ancestors().any(|above| above == queue));
                return Err(Fault::NotALeaf { queue, leaves });
            }
            None => {
                let parent = queue.parent().and_then(|parent| self.find(&parent));
                let Some(parent) =
                    parent.filter(|&parent| create && self.entry(parent).takes_children())
                else {
                    return Err(Fault::UnknownQueue { queue, leaves: self.leaves(owner) });
                };
                Destination::New {
                    parent,
                    config: self.child_config(self.entry(parent), queue.clone()),
                }
            }
        };
        if !placement::may_submit(self.path_to(&destination), owner) {
            return Err(Fault::NotAllowed { queue, user: owner.user.clone() });
        }
        Ok(destination)
    }

    pub fn leaf_of<'a>(&'a self, destination: &'a Destination) -> &'a QueuePath {
        &self.path_to(destination).next().expect("a path starts at its leaf").path
    }

    /// As [`QueueHierarchy::destination`], for a request that must go to the queue that it names.
    pub fn named_destination(&self, request: &AppRequest) -> Result<Destination, Fault> {
        let destination = self.destination(request)?;
        let chosen = self.leaf_of(&destination);
        match &request.queue {
            Some(asked) if asked != chosen && self.expand_short_name(asked.clone()) != *chosen => {
                Err(Fault::RulesChooseOtherwise { asked: asked.clone(), chosen: chosen.clone() })
            }
            _ => Ok(destination),
        }
    }

    /// The leaf's bounds, with those that it inherits.
    pub fn bounds_of(&self, destination: &Destination) -> AppBounds {
        let path = self.path_to(destination).map(|queue| queue.bounds);
        path.fold(AppBounds::default(), AppBounds::inherit)
    }

    /// Refuses an app that is above the leaf's bounds, or if one of its tasks, or its gang's minimum,
    /// could never fit under the maximums.
    pub fn check_app(
        &self,
        destination: &Destination,
        request: &AppRequest,
        shapes: &[Arc<Shape>],
    ) -> Result<(), Fault> {
        self.bounds_of(destination).check(request, self.leaf_of(destination))?;
        let path = self.path_to(destination);
        let mut minimum = Resources::ZERO;
        for (position, (group, shape)) in request.groups.iter().zip(shapes).enumerate() {
            check_size(path.clone(), &request.owner, &shape.least(), Some(position))?;
            for (resource, amount) in shape.least().iter().filter(|_| request.gang) {
                let sum = amount
                    .checked_mul(group.min.into())
                    .and_then(|all| all.checked_add(minimum[resource]));
                minimum[resource] = sum.ok_or(Fault::GangOverflows(resource))?;
            }
        }
        if request.gang { check_size(path, &request.owner, &minimum, None) } else { Ok(()) }
    }

    /// As [`QueueHierarchy::check_app`], for tasks that are added to an open app.
    pub fn check_added_tasks(&self, app: &App, shape: &Shape) -> Result<(), Fault> {
        check_size(self.path(app.queue_id), &app.request.owner, &shape.least(), Some(0))
    }

    /// Refuses a member of the app's open gang whose own user may not submit to the app's queue.
    pub fn check_member(&self, app: &App, owner: &Identity) -> Result<(), Fault> {
        if *owner == *app.request.owner || placement::may_submit(self.path(app.queue_id), owner) {
            return Ok(());
        }
        Err(Fault::NotAllowed { queue: app.queue.clone(), user: owner.user.clone() })
    }

    /// Whether placement rules may create this many more queues.
    pub fn check_new_queues(&self, count: usize) -> Result<(), Fault> {
        if self.created + count > CREATED_QUEUES_MAX {
            return Err(Fault::TooManyQueues { max: CREATED_QUEUES_MAX });
        }
        Ok(())
    }

    /// Creates the leaf, unless it exists or an earlier app of the same command has created it.
    pub fn open(&mut self, destination: Destination) -> QueueId {
        match destination {
            Destination::Existing(id) => id,
            Destination::New { config, .. } => {
                self.find(&config.path).unwrap_or_else(|| self.set(config, QueueOrigin::Created))
            }
        }
    }

    fn path_to<'a>(
        &'a self,
        destination: &'a Destination,
    ) -> impl Iterator<Item = &'a QueueConfig> + Clone {
        let (new, existing) = match destination {
            Destination::Existing(id) => (None, *id),
            Destination::New { parent, config } => (Some(&**config), *parent),
        };
        new.into_iter().chain(self.path(existing))
    }
}

/// Only maximums that are amounts refuse. A percentage may yet grow with the cluster.
fn check_size<'a>(
    path: impl Iterator<Item = &'a QueueConfig>,
    owner: &Identity,
    asked: &Resources,
    group: Option<usize>,
) -> Result<(), Fault> {
    for queue in path {
        let check = |quota: &Quota, scope: Scope| {
            let passed = quota.bounds().find_map(|(resource, bound)| match bound {
                Bound::Amount(max) if asked[resource] > max => Some((resource, max)),
                _ => None,
            });
            passed.map_or(Ok(()), |(resource, max)| {
                let limit = LimitName { queue: queue.path.clone(), scope };
                Err(Fault::AboveMax { group, limit, resource, asked: asked[resource], max })
            })
        };
        if queue.max.bounds().next().is_some() {
            check(&queue.max, Scope::Queue)?;
        }
        if !queue.limits.is_empty() {
            for (position, scope) in limits::applying_to(&queue.limits, owner) {
                check(&queue.limits[position].max, scope)?;
            }
        }
    }
    Ok(())
}
