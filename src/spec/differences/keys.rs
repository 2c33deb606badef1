//! Each part of a configuration as its keys and their values, much as a file has them.
//!
//! Structs are taken apart field by field, so that a new field cannot be left out.

use std::collections::BTreeMap;
use std::fmt::Display;

use allotter_actors::model::{
    AppBounds, AppOrder, Budget, Contention, FairShare, GroupChoice, Limit, NodePolicy, Overcommit,
    PartitionConfig, People, Per, PlacementRule, QueueConfig, QueueSource, Quota, ReplicaSpread,
    Resources, Tuning,
};
use allotter_actors::policy::delay;

use crate::spec::constraints::PER_NODE;
use crate::spec::queues::NO_SPREAD;
use crate::spec::{
    Catalog, DelaySpec, Kind, KubernetesSettings, Limits, PeriodName, ServerSettings, Settings,
    Span, wording,
};

pub type Keys = Vec<(&'static str, String)>;

pub const NONE: &str = "none";
/// The value shown for what a queue takes from its ancestors.
const INHERITED: &str = "inherited";

pub fn server(settings: &Settings) -> Keys {
    let ServerSettings {
        listen,
        tls,
        behind_tls_proxy,
        data_dir,
        stop_grace,
        node_timeout,
        task_log_max,
        history,
        history_retention,
    } = &settings.server;
    let data_dir = or(data_dir.as_ref().map(|path| format!("{path:?}")), NONE);
    vec![
        ("listen", listen.to_string()),
        ("tls.certificate", or(tls.as_ref().map(|tls| format!("{:?}", tls.certificate)), NONE)),
        ("tls.key", or(tls.as_ref().map(|tls| format!("{:?}", tls.key)), NONE)),
        ("behind_tls_proxy", behind_tls_proxy.to_string()),
        ("data_dir", data_dir),
        ("stop_grace", Span(*stop_grace).to_string()),
        ("node_timeout", Span(*node_timeout).to_string()),
        ("task_log_max", task_log_max.to_string()),
        ("history", history.to_string()),
        ("history_retention", Span(*history_retention).to_string()),
    ]
}

pub fn kubernetes(settings: &Settings) -> Keys {
    let KubernetesSettings {
        scheduler_names,
        lease_name,
        lease_namespace,
        lease_duration,
        trust_user_annotation,
        binds_in_flight,
        autoscaler_hints,
        probe_listen,
        tenant_tokens,
        peers,
    } = &settings.kubernetes;
    vec![
        ("scheduler_names", brackets(scheduler_names.iter().cloned())),
        ("lease_name", lease_name.clone()),
        ("lease_namespace", or(lease_namespace.as_ref(), "its own")),
        ("lease_duration", Span(*lease_duration).to_string()),
        ("trust_user_annotation", trust_user_annotation.to_string()),
        ("binds_in_flight", binds_in_flight.to_string()),
        ("autoscaler_hints", autoscaler_hints.to_string()),
        ("probe_listen", or(*probe_listen, NONE)),
        ("tenant_tokens", format!("{tenant_tokens:?}").to_lowercase()),
        ("peers.listen", or(peers.as_ref().map(|peers| peers.listen), NONE)),
        ("peers.token_file", or(peers.as_ref().map(|peers| peers.token_file.display()), NONE)),
    ]
}

pub fn scheduler(settings: &Settings) -> Keys {
    let Tuning {
        threads,
        shard_size,
        round_size,
        ended_apps_kept,
        ended_tasks_kept,
        apps_per_user,
    } = settings.scheduler.tuning;
    let keys = [
        ("threads", threads),
        ("shard_size", shard_size),
        ("round_size", round_size),
        ("ended_apps_kept", ended_apps_kept),
        ("ended_tasks_kept", ended_tasks_kept),
        ("apps_per_user", apps_per_user),
    ];
    keys.map(|(key, count)| (key, count.to_string())).into()
}

pub fn resources(catalog: &Catalog) -> BTreeMap<String, Keys> {
    let resource = |id| {
        let (kind, &Limits { min, max, step }) = (catalog.kind(id), catalog.limits(id));
        let show = |amount: Option<i64>| or(amount.map(|amount| kind.show_exactly(amount)), NONE);
        let kind = match kind {
            Kind::Cpu => "cpu",
            Kind::Bytes => "bytes",
            Kind::Device => "device",
            Kind::Count => "count",
        };
        let keys = vec![
            ("kind", kind.into()),
            ("min", show((min > 0).then_some(min))),
            ("max", show(max)),
            ("step", show((step > 1).then_some(step))),
        ];
        (format!("resource {}", catalog.name(id)), keys)
    };
    catalog.ids().map(resource).collect()
}

pub fn profiles(catalog: &Catalog) -> BTreeMap<String, Keys> {
    let profile = |(name, amounts): (&str, &Resources)| {
        let amount = |(id, amount)| {
            format!("{} = {}", catalog.name(id), catalog.kind(id).show_exactly(amount))
        };
        (format!("profile {name}"), vec![("resources", braces(amounts.iter().map(amount)))])
    };
    catalog.defined_profiles().map(profile).collect()
}

pub fn partitions(settings: &Settings) -> BTreeMap<String, Keys> {
    let partition = |partition: &PartitionConfig| {
        let Contention { preemption_delay, hold_after, hold_timeout, max_holds } =
            partition.contention;
        let FairShare { half_life, history } = partition.fair_share;
        let Overcommit { admit, evict, warm_up, window, stale_after } = partition.overcommit;
        let node_policy = match partition.node_policy {
            NodePolicy::Spread => "spread",
            NodePolicy::Even => "even",
            NodePolicy::Pack => "pack",
            NodePolicy::Fragmentation => "fragmentation",
        };
        let keys = vec![
            ("node_policy", node_policy.into()),
            ("preemption_delay", Span(preemption_delay).to_string()),
            ("hold_after", Span(hold_after).to_string()),
            ("hold_timeout", Span(hold_timeout).to_string()),
            ("max_holds", max_holds.to_string()),
            ("fair_share.half_life", Span(half_life).to_string()),
            ("fair_share.history", history.to_string()),
            (
                "delay",
                DelaySpec(partition.delay.as_ref().unwrap_or(&delay::DEFAULT).clone()).to_string(),
            ),
            ("overcommit.admit", admit.to_string()),
            ("overcommit.evict", evict.to_string()),
            ("overcommit.warm_up", Span(warm_up).to_string()),
            ("overcommit.window", Span(window).to_string()),
            ("overcommit.stale_after", Span(stale_after).to_string()),
            ("placement", brackets(partition.placement().iter().map(rule))),
        ];
        (format!("partition {}", partition.name), keys)
    };
    settings.scheduler.partitions.iter().map(partition).collect()
}

pub fn queue(queue: &QueueConfig, catalog: &Catalog) -> Keys {
    let QueueConfig {
        path: _,
        guaranteed,
        max,
        weight,
        priority,
        max_apps,
        budget: own_budget,
        limits,
        submit,
        admin,
        fence,
        order,
        preempt_lower_priority,
        share_priorities,
        preemption_delay,
        spread_replicas,
        min_runtime,
        overcommit,
        bounds: AppBounds { default_time_limit, max_time_limit, max_priority, max_stop_grace },
        template,
    } = queue;
    let order = order.map(|order| match order {
        AppOrder::Fifo => "fifo",
        AppOrder::Fair => "fair",
        AppOrder::Responsive => "responsive",
    });
    let spread_replicas = spread_replicas.as_ref().map(|spread| match spread {
        ReplicaSpread::Off => NO_SPREAD,
        ReplicaSpread::Over(Per::Node) => PER_NODE,
        ReplicaSpread::Over(Per::Label(label)) => label,
    });
    let template = template.as_ref().map(|template| match declared(template, catalog) {
        keys if keys.is_empty() => "{}".into(),
        keys => table(keys),
    });
    let submit = submit.as_ref().map(|list| match table(people(list)) {
        list if list == NONE => "nobody".into(),
        list => list,
    });
    vec![
        ("guaranteed", quota(guaranteed, catalog)),
        ("max", quota(max, catalog)),
        ("weight", weight.to_string()),
        ("priority", priority.to_string()),
        ("order", or(order, INHERITED)),
        ("max_apps", or(*max_apps, NONE)),
        ("budget", budget(own_budget.as_ref(), catalog)),
        ("limits", brackets(limits.iter().map(|one| limit(one, catalog)))),
        ("preempt_lower_priority", or(*preempt_lower_priority, INHERITED)),
        ("share_priorities", or(*share_priorities, INHERITED)),
        ("preemption_delay", or(preemption_delay.map(Span), INHERITED)),
        ("spread_replicas", or(spread_replicas.map(|place| format!("{place:?}")), INHERITED)),
        ("fence", fence.to_string()),
        ("min_runtime", or(min_runtime.map(Span), INHERITED)),
        ("overcommit", or(*overcommit, INHERITED)),
        ("default_time_limit", or(default_time_limit.map(Span), INHERITED)),
        ("max_time_limit", or(max_time_limit.map(Span), INHERITED)),
        ("max_priority", or(*max_priority, INHERITED)),
        ("max_stop_grace", or(max_stop_grace.map(Span), INHERITED)),
        ("submit", or(submit, INHERITED)),
        ("admin", table(people(admin))),
        ("template", or(template, NONE)),
    ]
}

/// The keys of a queue that are not at their defaults.
pub fn declared(config: &QueueConfig, catalog: &Catalog) -> Keys {
    let defaults = queue(&QueueConfig::new(config.path.clone()), catalog);
    queue(config, catalog).into_iter().filter(|key| !defaults.contains(key)).collect()
}

fn limit(
    Limit { people: whom, max, max_apps, budget: theirs }: &Limit,
    catalog: &Catalog,
) -> String {
    let caps = [
        ("max", quota(max, catalog)),
        ("max_apps", or(*max_apps, NONE)),
        ("budget", budget(theirs.as_ref(), catalog)),
    ];
    table(people(whom).into_iter().chain(caps).collect())
}

fn budget(budget: Option<&Budget>, catalog: &Catalog) -> String {
    let Some(Budget { period, amounts }) = budget else { return NONE.into() };
    let hours =
        |&(id, amount)| format!("{} = {}", catalog.name(id), catalog.kind(id).hours(amount));
    let period = PeriodName::from(*period).as_str();
    table(vec![("period", period.into()), ("hours", braces(amounts.iter().map(hours)))])
}

fn rule(rule: &PlacementRule) -> String {
    let PlacementRule { source, create, only, if_named, if_primary_group, if_tagged, short_names } =
        rule;
    let (name, mut keys) = match source {
        QueueSource::Named => ("named", vec![]),
        QueueSource::User { parent } => ("user", vec![("parent", parent.to_string())]),
        QueueSource::Group { parent, among } => {
            let name = match among {
                GroupChoice::Any => "group",
                GroupChoice::Primary => "primary_group",
                GroupChoice::Secondary => "secondary_group",
            };
            (name, vec![("parent", parent.to_string())])
        }
        QueueSource::Reject => ("reject", vec![]),
        QueueSource::Tag { tag, parent } => {
            ("tag", vec![("tag", format!("{tag:?}")), ("parent", parent.to_string())])
        }
        QueueSource::Fixed(queue) => ("fixed", vec![("queue", queue.to_string())]),
    };
    keys.insert(0, ("rule", name.into()));
    keys.extend(create.then(|| ("create", "true".into())));
    keys.extend(short_names.then(|| ("short_names", "true".into())));
    keys.extend(only.iter().flat_map(people));
    keys.extend(if_named.iter().map(|queue| ("if_named", queue.to_string())));
    keys.extend(if_primary_group.iter().map(|group| ("if_primary_group", group.clone())));
    keys.extend(if_tagged.iter().map(|(tag, value)| ("if_tagged", format!("{tag}={value}"))));
    table(keys)
}

fn people(People { users, groups }: &People) -> Keys {
    vec![("users", brackets(users.iter().cloned())), ("groups", brackets(groups.iter().cloned()))]
}

fn quota(quota: &Quota, catalog: &Catalog) -> String {
    let bound =
        |(id, bound)| format!("{} = {}", catalog.name(id), wording::bound(id, bound, catalog));
    braces(quota.bounds().map(bound))
}

pub fn assignments(keys: &Keys) -> String {
    keys.iter().map(|(key, value)| format!("{key} = {value}")).collect::<Vec<_>>().join(", ")
}

fn table(mut keys: Keys) -> String {
    keys.retain(|(_, value)| value != NONE);
    braces((!keys.is_empty()).then(|| assignments(&keys)))
}

fn braces(items: impl IntoIterator<Item = String>) -> String {
    enclosed("{ ", items, " }")
}

fn brackets(items: impl IntoIterator<Item = String>) -> String {
    enclosed("[", items, "]")
}

fn enclosed(open: &str, items: impl IntoIterator<Item = String>, close: &str) -> String {
    let items = items.into_iter().collect::<Vec<_>>().join(", ");
    if items.is_empty() { NONE.into() } else { format!("{open}{items}{close}") }
}

fn or(value: Option<impl Display>, absent: &str) -> String {
    value.map_or_else(|| absent.into(), |value| value.to_string())
}
