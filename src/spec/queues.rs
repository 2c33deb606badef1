//! A `[[queue]]` table.

use std::ops::RangeInclusive;
use std::sync::Arc;

use allotter_actors::model::{
    AppBounds, AppOrder, Bound, Limit, QueueConfig, QueuePath, Quota, ReplicaSpread, ResourceId,
};
use serde::Deserialize;

use super::budget::{BudgetSpec, budget};
use super::constraints::per;
use super::people::{PeopleSpec, people};
use super::wording::{self, quoted};
use super::{Amounts, Catalog, FieldError, Keyed, Quantity, Span, Within, names, number};

/// The weights that a queue may have. Beyond these, a share divided by a weight would lose its
/// meaning.
const WEIGHTS: RangeInclusive<f64> = 1e-6..=1e9;
const WHOLE_IN_MILLIONTHS: i64 = 1_000_000;
/// A queue's limits are bounded because each app is tried against all of them.
const LIMITS_PER_QUEUE_MAX: usize = 10_000;

/// What `spread_replicas` is where they are not spread.
pub(super) const NO_SPREAD: &str = "none";

/// A template is one too, with no name or partition.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table of a queue's keys")]
pub(super) struct QueueSpec {
    name: Option<String>,
    pub partition: Option<String>,
    guaranteed: Amounts,
    max: Amounts,
    weight: Option<Quantity>,
    priority: i32,
    order: Option<OrderSpec>,
    max_apps: Option<u32>,
    budget: Option<Keyed<BudgetSpec>>,
    #[serde(deserialize_with = "super::keyed::each")]
    limits: Vec<LimitSpec>,
    preempt_lower_priority: Option<bool>,
    share_priorities: Option<bool>,
    preemption_delay: Option<Span>,
    spread_replicas: Option<String>,
    fence: bool,
    min_runtime: Option<Span>,
    overcommit: Option<bool>,
    default_time_limit: Option<Span>,
    max_time_limit: Option<Span>,
    max_priority: Option<i32>,
    max_stop_grace: Option<Span>,
    submit: Option<Keyed<PeopleSpec>>,
    admin: Option<Keyed<PeopleSpec>>,
    template: Option<Box<Keyed<QueueSpec>>>,
}

#[derive(Debug, Deserialize)]
#[serde(transparent)]
struct OrderSpec(#[serde(with = "AppOrderSpec")] AppOrder);

#[derive(Deserialize)]
#[serde(remote = "AppOrder", rename_all = "lowercase")]
enum AppOrderSpec {
    Fifo,
    Fair,
    Responsive,
}

#[derive(Debug, Default, Deserialize)]
#[serde(
    default,
    deny_unknown_fields,
    expecting = "a limit, like { users = [\"*\"], max_apps = 4 }"
)]
struct LimitSpec {
    users: Vec<String>,
    groups: Vec<String>,
    max: Amounts,
    max_apps: Option<u32>,
    budget: Option<Keyed<BudgetSpec>>,
}

impl QueueSpec {
    pub fn resolve(&self, catalog: &Catalog) -> Result<QueueConfig, FieldError> {
        let name = self.name.as_deref().ok_or_else(|| {
            FieldError::new("the queue has no `name`").with_help("add one, like \"root.team\"")
        })?;
        let path = names::queue_path(name).within("name")?;
        let template = self.template.as_ref().map(|spec| spec.0.as_template(&path, catalog));
        let template = template.transpose().within("template")?.map(Arc::new);
        Ok(QueueConfig { template, ..self.config(path, catalog)? })
    }

    fn as_template(
        &self,
        parent: &QueuePath,
        catalog: &Catalog,
    ) -> Result<QueueConfig, FieldError> {
        let given = [self.name.is_some(), self.partition.is_some(), self.template.is_some()];
        if let Some((key, _)) = ["name", "partition", "template"].iter().zip(given).find(|k| k.1) {
            return Err(FieldError::new(format!("a template has no `{key}`"))
                .with_help("leave it out: a placement rule names each leaf that it creates here")
                .within(key));
        }
        self.config(names::check_children_fit(parent.clone())?, catalog)
    }

    fn config(&self, path: QueuePath, catalog: &Catalog) -> Result<QueueConfig, FieldError> {
        let guaranteed = quota(&self.guaranteed, catalog).within("guaranteed")?;
        let max = quota(&self.max, catalog).within("max")?;
        check_within_max(&guaranteed, &max, catalog).within("guaranteed")?;
        let list = |spec: &Option<Keyed<PeopleSpec>>| spec.as_ref().map(|spec| spec.0.resolve());
        let default = QueueConfig::new(path);
        Ok(QueueConfig {
            guaranteed,
            max,
            weight: self.weight.as_ref().map_or(Ok(default.weight), weight).within("weight")?,
            priority: self.priority,
            max_apps: self.max_apps,
            budget: budget(&self.budget, catalog)?,
            limits: self.limits(catalog).within("limits")?,
            submit: list(&self.submit).transpose().within("submit")?,
            admin: list(&self.admin).transpose().within("admin")?.unwrap_or_default(),
            fence: self.fence,
            order: self.order.as_ref().map(|order| order.0),
            preempt_lower_priority: self.preempt_lower_priority,
            share_priorities: self.share_priorities,
            preemption_delay: self.preemption_delay.map(|span| span.0),
            spread_replicas: self
                .spread_replicas
                .as_deref()
                .map(replica_spread)
                .transpose()
                .within("spread_replicas")?,
            min_runtime: self.min_runtime.map(|span| span.0),
            overcommit: self.overcommit,
            bounds: self.bounds()?,
            ..default
        })
    }

    fn bounds(&self) -> Result<AppBounds, FieldError> {
        let length = |span: Option<Span>| span.map(Span::above_zero).transpose();
        let default_time_limit = length(self.default_time_limit).within("default_time_limit")?;
        let max_time_limit = length(self.max_time_limit).within("max_time_limit")?;
        if let Some((default, max)) = default_time_limit.zip(max_time_limit)
            && default > max
        {
            let [default, max] = [default, max].map(Span);
            return Err(FieldError::new(format!("{default} is above the max_time_limit, {max}"))
                .with_help("lower `default_time_limit` or raise `max_time_limit`")
                .within("default_time_limit"));
        }
        Ok(AppBounds {
            default_time_limit,
            max_time_limit,
            max_priority: self.max_priority,
            max_stop_grace: self.max_stop_grace.map(|span| span.0),
        })
    }

    fn limits(&self, catalog: &Catalog) -> Result<Vec<Limit>, FieldError> {
        if self.limits.len() > LIMITS_PER_QUEUE_MAX {
            let message = format!("a queue has at most {LIMITS_PER_QUEUE_MAX} limits");
            return Err(FieldError::new(message).with_help("one limit can list many users"));
        }
        let limit = |(position, spec): (usize, &LimitSpec)| {
            spec.resolve(catalog).within(format_args!("[{position}]"))
        };
        self.limits.iter().enumerate().map(limit).collect()
    }
}

impl LimitSpec {
    fn resolve(&self, catalog: &Catalog) -> Result<Limit, FieldError> {
        if self.users.is_empty() && self.groups.is_empty() {
            return Err(FieldError::new("the limit applies to nobody")
                .with_help("add `users` or `groups`; users = [\"*\"] limits each user"));
        }
        Ok(Limit {
            people: people(&self.users, &self.groups)?,
            max: quota(&self.max, catalog).within("max")?,
            max_apps: self.max_apps,
            budget: budget(&self.budget, catalog)?,
        })
    }
}

fn quota(amounts: &Amounts, catalog: &Catalog) -> Result<Quota, FieldError> {
    catalog.read_each(amounts, |id, amount| bound(catalog, id, amount))
}

fn replica_spread(place: &str) -> Result<ReplicaSpread, FieldError> {
    if place == NO_SPREAD {
        return Ok(ReplicaSpread::Off);
    }
    per(Some(place)).map(ReplicaSpread::Over)
}

fn weight(weight: &Quantity) -> Result<f64, FieldError> {
    let text = weight.to_string();
    text.parse().ok().filter(|weight| WEIGHTS.contains(weight)).ok_or_else(|| {
        FieldError::new(format!("{} cannot be a weight", quoted(&text))).with_help(format!(
            "give a number from {} to {}; a queue of weight 2 gets twice the share of one of weight 1",
            WEIGHTS.start(),
            WEIGHTS.end()
        ))
    })
}

fn bound(catalog: &Catalog, id: ResourceId, quantity: &Quantity) -> Result<Bound, FieldError> {
    let text = quantity.to_string();
    let Some(percent) = text.strip_suffix('%') else {
        return Ok(Bound::Amount(catalog.kind(id).read(quantity)?.floor));
    };
    let part = number::read(percent.trim_end(), "", 4).ok();
    part.filter(|part| part.floor + i64::from(part.remainder) <= WHOLE_IN_MILLIONTHS)
        .map(|part| Bound::Millionths(part.floor.max(part.remainder.into()) as u32))
        .ok_or_else(|| {
            FieldError::new(format!("{} is not a part of the partition", quoted(&text)))
                .with_help("write a percentage from \"0%\" to \"100%\", like \"12.5%\"")
        })
}

/// An amount and a percentage cannot be compared until the nodes are known, so such a pair passes.
pub(super) fn check_within_max(
    guaranteed: &Quota,
    max: &Quota,
    catalog: &Catalog,
) -> Result<(), FieldError> {
    for (id, least) in guaranteed.bounds() {
        let Some((_, most)) = max.bounds().find(|&(other, _)| other == id) else { continue };
        let above = match (least, most) {
            (Bound::Amount(least), Bound::Amount(most)) => least > most,
            (Bound::Millionths(least), Bound::Millionths(most)) => least > most,
            _ => false,
        };
        if above {
            let [least, most] = [least, most].map(|bound| wording::bound(id, bound, catalog));
            return Err(FieldError::new(format!("{least} is above the queue's max, {most}"))
                .with_help("lower `guaranteed` or raise `max`")
                .within(catalog.name(id)));
        }
    }
    Ok(())
}
