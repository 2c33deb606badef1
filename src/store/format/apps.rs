//! Apps and their tasks, as they are stored.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use allotter_actors::model::{
    self, AppRequest, Constraints, Delay, Identity, Launch, Preference, QueuePath, Rule, Spread,
    TaskGroup, Tier,
};
use serde::{Deserialize, Serialize};

use super::{Amounts, Name, Numbering, amounts, present, twin};

twin!(model::Per { Node, Label(label: String) });
twin!(model::Setting { Span(span: Duration), Count(count: u32) });

#[derive(Serialize, Deserialize)]
pub(super) struct Request {
    name: Name,
    partition: Name,
    user: String,
    user_groups: Vec<String>,
    groups: Vec<Group>,
    extras: Vec<RequestExtra>,
}

#[derive(Serialize, Deserialize)]
enum RequestExtra {
    Queue(String),
    Priority(i32),
    Open,
    Gang,
    TimeLimit(Duration),
    Delay { policy: Name, settings: Vec<Setting> },
    Tags(BTreeMap<String, String>),
    NeverPreempts,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Group {
    count: u32,
    resources: Amounts,
    extras: Vec<GroupExtra>,
}

#[derive(Serialize, Deserialize)]
enum GroupExtra {
    Min(u32),
    NotPreemptible,
    Launch { command: Vec<String>, extras: Vec<LaunchExtra> },
    Constraints(Vec<Constraint>),
    Opportunistic,
}

#[derive(Serialize, Deserialize)]
enum LaunchExtra {
    Directory(Vec<u8>),
    Environment(BTreeMap<String, String>),
    Umask(u32),
}

#[derive(Serialize, Deserialize)]
enum Constraint {
    Require(Selector),
    Labels(BTreeMap<String, String>),
    Avoid(Selector, Per),
    Near(Selector, Per),
    AtMost(u32, Per),
    Within(Per),
    PreferNodes(Vec<Name>),
    PreferTiers(Vec<(Option<Selector>, Duration)>),
    Repel(Selector, Per),
    Spread { among: Selector, label: String, nodes: Selector, max_skew: u32, min_domains: u32 },
}

#[derive(Serialize, Deserialize)]
enum Selector {
    All(Vec<Selector>),
    Any(Vec<Selector>),
    In(String, BTreeSet<String>),
    Has(String),
    Not(Box<Selector>),
    Between(String, i64, i64),
    Only(String, Box<Selector>),
}

fn convert<T, U: From<T>>(all: Vec<T>) -> Vec<U> {
    all.into_iter().map(U::from).collect()
}

impl Request {
    pub fn new(request: &AppRequest) -> Self {
        let AppRequest {
            name,
            partition,
            queue,
            owner,
            priority,
            open,
            gang,
            never_preempts,
            time_limit,
            delay,
            tags,
            groups,
        } = request;
        let Identity { user, groups: user_groups } = Identity::clone(owner);
        let extras = present([
            queue.as_ref().map(|queue| RequestExtra::Queue(queue.to_string())),
            (*priority != 0).then_some(RequestExtra::Priority(*priority)),
            open.then_some(RequestExtra::Open),
            gang.then_some(RequestExtra::Gang),
            never_preempts.then_some(RequestExtra::NeverPreempts),
            time_limit.map(RequestExtra::TimeLimit),
            delay.clone().map(|Delay { policy, settings }| RequestExtra::Delay {
                policy,
                settings: convert(settings),
            }),
            (!tags.is_empty()).then(|| RequestExtra::Tags(tags.clone())),
        ]);
        let groups = groups.iter().map(Group::new).collect();
        Self { name: name.clone(), partition: partition.clone(), user, user_groups, groups, extras }
    }

    pub fn read(self, numbering: &mut Numbering) -> AppRequest {
        let owner = Arc::new(Identity { user: self.user, groups: self.user_groups });
        let groups = self.groups.into_iter().map(|group| group.read(numbering)).collect();
        let mut request =
            AppRequest { partition: self.partition, ..AppRequest::new(self.name, owner, groups) };
        for extra in self.extras {
            match extra {
                RequestExtra::Queue(path) => request.queue = Some(QueuePath::new(&path)),
                RequestExtra::Priority(priority) => request.priority = priority,
                RequestExtra::Open => request.open = true,
                RequestExtra::NeverPreempts => request.never_preempts = true,
                RequestExtra::Gang => request.gang = true,
                RequestExtra::TimeLimit(limit) => request.time_limit = Some(limit),
                RequestExtra::Delay { policy, settings } => {
                    request.delay = Some(Delay { policy, settings: convert(settings) });
                }
                RequestExtra::Tags(tags) => request.tags = tags,
            }
        }
        request
    }
}

impl Group {
    pub fn new(group: &TaskGroup) -> Self {
        let TaskGroup { count, resources, launch, min, preemptible, opportunistic, constraints } =
            group;
        let extras = present([
            (min != count).then_some(GroupExtra::Min(*min)),
            (!preemptible).then_some(GroupExtra::NotPreemptible),
            launch.as_deref().cloned().map(write_launch),
            constraints.as_deref().cloned().map(write_constraints),
            opportunistic.then_some(GroupExtra::Opportunistic),
        ]);
        Self { count: *count, resources: amounts(resources), extras }
    }

    pub fn read(self, numbering: &mut Numbering) -> TaskGroup {
        let mut group = TaskGroup::new(self.count, numbering.each(self.resources));
        for extra in self.extras {
            match extra {
                GroupExtra::Min(min) => group.min = min,
                GroupExtra::NotPreemptible => group.preemptible = false,
                GroupExtra::Opportunistic => group.opportunistic = true,
                GroupExtra::Launch { command, extras } => {
                    group.launch = Some(Arc::new(read_launch(command, extras)))
                }
                GroupExtra::Constraints(all) => {
                    group.constraints = Some(Arc::new(read_constraints(all)))
                }
            }
        }
        group
    }
}

fn write_launch(Launch { command, directory, environment, umask }: Launch) -> GroupExtra {
    let extras = present([
        directory.map(|path| LaunchExtra::Directory(path.into_os_string().into_vec())),
        (!environment.is_empty()).then_some(LaunchExtra::Environment(environment)),
        umask.map(LaunchExtra::Umask),
    ]);
    GroupExtra::Launch { command, extras }
}

fn read_launch(command: Vec<String>, extras: Vec<LaunchExtra>) -> Launch {
    let mut launch = Launch { command, directory: None, environment: BTreeMap::new(), umask: None };
    for extra in extras {
        match extra {
            LaunchExtra::Directory(path) => {
                launch.directory = Some(PathBuf::from(OsString::from_vec(path)))
            }
            LaunchExtra::Environment(environment) => launch.environment = environment,
            LaunchExtra::Umask(umask) => launch.umask = Some(umask),
        }
    }
    launch
}

fn write_constraints(
    Constraints { require, labels, rules, preference }: Constraints,
) -> GroupExtra {
    let tier = |Tier { require, wait }| (require.map(Selector::from), wait);
    let mut all = present([
        require.map(|selector| Constraint::Require(selector.into())),
        (!labels.is_empty()).then_some(Constraint::Labels(labels)),
        preference.map(|preference| match preference {
            Preference::Nodes(nodes) => Constraint::PreferNodes(nodes),
            Preference::Tiers(tiers) => {
                Constraint::PreferTiers(tiers.into_iter().map(tier).collect())
            }
        }),
    ]);
    all.extend(rules.into_iter().map(|rule| match rule {
        Rule::Avoid { among, per } => Constraint::Avoid(among.into(), per.into()),
        Rule::Near { among, per } => Constraint::Near(among.into(), per.into()),
        Rule::AtMost { count, per } => Constraint::AtMost(count, per.into()),
        Rule::Within(per) => Constraint::Within(per.into()),
        Rule::Repel { among, per } => Constraint::Repel(among.into(), per.into()),
        Rule::Spread(spread) => {
            let Spread { among, label, nodes, max_skew, min_domains } = *spread;
            Constraint::Spread {
                among: among.into(),
                label,
                nodes: nodes.into(),
                max_skew,
                min_domains,
            }
        }
    }));
    GroupExtra::Constraints(all)
}

fn read_constraints(all: Vec<Constraint>) -> Constraints {
    let tier =
        |(require, wait): (Option<Selector>, _)| Tier { require: require.map(Into::into), wait };
    let mut read = Constraints::default();
    for constraint in all {
        match constraint {
            Constraint::Require(selector) => read.require = Some(selector.into()),
            Constraint::Labels(labels) => read.labels = labels,
            Constraint::Avoid(among, per) => {
                read.rules.push(Rule::Avoid { among: among.into(), per: per.into() })
            }
            Constraint::Near(among, per) => {
                read.rules.push(Rule::Near { among: among.into(), per: per.into() })
            }
            Constraint::AtMost(count, per) => {
                read.rules.push(Rule::AtMost { count, per: per.into() })
            }
            Constraint::Within(per) => read.rules.push(Rule::Within(per.into())),
            Constraint::Repel(among, per) => {
                read.rules.push(Rule::Repel { among: among.into(), per: per.into() })
            }
            Constraint::Spread { among, label, nodes, max_skew, min_domains } => {
                let spread = Spread {
                    among: among.into(),
                    label,
                    nodes: nodes.into(),
                    max_skew,
                    min_domains,
                };
                read.rules.push(Rule::Spread(Box::new(spread)));
            }
            Constraint::PreferNodes(nodes) => read.preference = Some(Preference::Nodes(nodes)),
            Constraint::PreferTiers(tiers) => {
                read.preference = Some(Preference::Tiers(tiers.into_iter().map(tier).collect()));
            }
        }
    }
    read
}

impl From<model::Selector> for Selector {
    fn from(selector: model::Selector) -> Self {
        match selector {
            model::Selector::All(parts) => Self::All(convert(parts)),
            model::Selector::Any(parts) => Self::Any(convert(parts)),
            model::Selector::In { key, values } => Self::In(key, values),
            model::Selector::Has(key) => Self::Has(key),
            model::Selector::Not(part) => Self::Not(Box::new((*part).into())),
            model::Selector::Between { key, least, most } => Self::Between(key, least, most),
            model::Selector::Only { prefix, allowed } => {
                Self::Only(prefix, Box::new((*allowed).into()))
            }
        }
    }
}

impl From<Selector> for model::Selector {
    fn from(selector: Selector) -> Self {
        match selector {
            Selector::All(parts) => Self::All(convert(parts)),
            Selector::Any(parts) => Self::Any(convert(parts)),
            Selector::In(key, values) => Self::In { key, values },
            Selector::Has(key) => Self::Has(key),
            Selector::Not(part) => Self::Not(Box::new((*part).into())),
            Selector::Between(key, least, most) => Self::Between { key, least, most },
            Selector::Only(prefix, allowed) => {
                Self::Only { prefix, allowed: Box::new((*allowed).into()) }
            }
        }
    }
}
