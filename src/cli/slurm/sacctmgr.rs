//! `sacctmgr`, which only lists. Every queue is an account, and every user has an association with each.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::process::ExitCode;

use miette::{Result, miette};

use super::cluster::whole_amounts;
use super::command_line::{is_short_for, parse_refusing, refusal};
use super::display::{Scale, clock};
use super::job::{CLUSTER_NAME, QOS};
use super::listing::{Amounts, check_clusters, words};
use super::table::{Heading, Layout, Table};
use super::{connect, queues};
use crate::spec::wording::quoted;
use crate::wire::{CallerRecord, LimitRecord, QueueRecord, Units};

/// List accounts and their limits
#[derive(Debug, clap::Args)]
struct Options {
    /// Like `show assoc user=ann format=account,maxwall`
    #[arg(value_name = "COMMAND")]
    words: Vec<String>,
    /// List each user's or account's associations
    #[arg(short = 's', long)]
    associations: bool,
    #[command(flatten)]
    layout: Layout,
    /// Nothing is ever changed or asked.
    #[arg(short = 'i', long = "immediate", short_aliases = ['r', 'Q', 'v'], aliases = ["readonly", "quiet", "verbose"], hide = true)]
    _without_effect: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Entity {
    Account,
    Association,
    Cluster,
    Qos,
    User,
}

impl Entity {
    fn read(word: &str) -> Result<Self> {
        let names = [
            (Self::Account, "accounts", 2),
            (Self::Account, "acct", 4),
            (Self::Association, "associations", 2),
            (Self::Cluster, "clusters", 2),
            (Self::Qos, "qos", 1),
            (Self::User, "users", 1),
        ];
        let found = names.iter().find(|(_, name, least)| is_short_for(word, name, *least));
        found.map(|&(entity, ..)| entity).ok_or_else(|| {
            refusal(
                format_args!("the entity {}", quoted(word)),
                "sacctmgr shows account, assoc, cluster, qos and user",
            )
        })
    }

    fn standard_format(self, with_associations: bool) -> String {
        const LIMITS: &str = "GrpJobs,GrpTRES,GrpSubmit,GrpWall,GrpTRESMins,MaxJobs,MaxTRES,MaxTRESPerNode,MaxSubmit,MaxWall,MaxTRESMins";
        const OF_MEMBERS: &str =
            "Share,Priority,MaxJobs,MaxNodes,MaxCPUs,MaxSubmit,MaxWall,MaxCPUMins,QOS,DefaultQOS";
        match (self, with_associations) {
            (Self::Account, false) => "Account,Description,Organization".into(),
            (Self::Account, true) => format!("Account,Description,Organization,Cluster,ParentName,User,{OF_MEMBERS}"),
            (Self::User, false) => "User,DefaultAccount,AdminLevel".into(),
            (Self::User, true) => format!("User,DefaultAccount,AdminLevel,Cluster,Account,Partition,{OF_MEMBERS}"),
            (Self::Association, _) => format!("Cluster,Account,User,Partition,Share,Priority,{LIMITS},QOS,DefaultQOS,GrpTRESRunMins"),
            (Self::Cluster, _) => "Cluster,Share,GrpJobs,GrpTRES,GrpSubmit,MaxJobs,MaxTRES,MaxSubmit,MaxWall,QOS,DefaultQOS".into(),
            (Self::Qos, _) => format!("Name,Priority,{LIMITS}"),
        }
    }
}

#[derive(Default)]
struct Query {
    users: Option<Vec<String>>,
    accounts: Option<Vec<String>>,
    /// Of a cluster or a QOS.
    names: Option<Vec<String>>,
    format: Vec<String>,
    with_associations: bool,
}

impl Query {
    fn read(entity: Entity, conditions: &[String]) -> Result<Self> {
        let mut query = Self::default();
        for condition in conditions {
            let (key, value) = match condition.split_once('=') {
                Some(pair) => pair,
                None if is_short_for(condition, "where", 5) => continue,
                None if is_short_for(condition, "withassoc", 5) => {
                    query.with_associations = true;
                    continue;
                }
                None if condition.to_lowercase().starts_with("with")
                    || entity == Entity::Association =>
                {
                    (condition.as_str(), "")
                }
                None => ("name", condition.as_str()),
            };
            let is = |name, least| is_short_for(key, name, least);
            let list = match entity {
                _ if is("format", 1) => &mut query.format,
                _ if is("clusters", 1) => {
                    check_clusters(Some(value))?;
                    continue;
                }
                Entity::Cluster | Entity::Qos if is("names", 1) => {
                    query.names.get_or_insert_default()
                }
                Entity::User if is("names", 1) => query.users.get_or_insert_default(),
                Entity::Account if is("names", 1) => query.accounts.get_or_insert_default(),
                Entity::Account | Entity::Association | Entity::User if is("users", 1) => {
                    query.users.get_or_insert_default()
                }
                Entity::Account | Entity::Association | Entity::User if is("accounts", 2) => {
                    query.accounts.get_or_insert_default()
                }
                _ => {
                    return Err(refusal(
                        format_args!("the condition {}", quoted(key)),
                        "there are name, user, account, cluster, format and withassoc",
                    ));
                }
            };
            list.extend(words(Some(value)).into_iter().flatten());
        }
        Ok(query)
    }
}

/// An account, a user, a user in an account, or with neither the cluster or its one QOS.
#[derive(Clone, Copy)]
struct Record<'a> {
    queue: Option<&'a QueueRecord>,
    user: Option<&'a str>,
    caller: &'a CallerRecord,
}

impl Record<'_> {
    fn of_queue(&self, text: impl Fn(&QueueRecord) -> Option<String>) -> String {
        self.queue.and_then(text).unwrap_or_default()
    }

    fn account(&self) -> String {
        self.of_queue(|queue| Some(queues::name(&queue.partition, &queue.name)))
    }

    /// The queue's limit that names the user, or else the one for every user.
    fn user_limit(&self) -> Option<&LimitRecord> {
        let limits = &self.queue?.limits;
        let naming =
            |name: &str| limits.iter().find(|limit| limit.users.iter().any(|user| user == name));
        naming(self.user?).or_else(|| naming("*"))
    }

    fn max(&self) -> Option<&Units> {
        if self.user.is_some() { Some(&self.user_limit()?.max) } else { Some(&self.queue?.max) }
    }
}

/// Only the resources that have a limit.
fn trackable(max: &Units) -> String {
    let amounts = whole_amounts(max);
    let all = [
        ("cpu", ("cpu", amounts.cpus.to_string())),
        ("gpu", ("gres/gpu", amounts.gpus.to_string())),
        ("memory", ("mem", amounts.memory(Scale::Exact))),
    ];
    let limited = all.into_iter().filter(|(resource, _)| max.0.contains_key(*resource));
    Amounts::list(&limited.map(|(_, shown)| shown).collect::<Vec<_>>())
}

/// The name that `format=` takes any start of, and how the field is shown.
type Field = (&'static str, Heading, fn(&Record<'_>) -> String);

const fn field(
    name: &'static str,
    title: &'static str,
    width: i32,
    value: fn(&Record<'_>) -> String,
) -> Field {
    (name, Heading::new(title, width), value)
}

/// A limit that Allotter does not have, and that is therefore never set.
const fn unset(name: &'static str, title: &'static str, width: i32) -> Field {
    field(name, title, width, |_| String::new())
}

static FIELDS: &[Field] = &[
    field("Account", "Account", 10, |it| it.account()),
    field("Acct", "Account", 10, |it| it.account()),
    field("AdminLevel", "Admin", 9, |it| {
        let is_admin = it.user == Some(&it.caller.user) && it.caller.role == "admin";
        if is_admin { "Administrator" } else { "None" }.into()
    }),
    field("Cluster", "Cluster", 10, |_| CLUSTER_NAME.into()),
    field("DefaultAccount", "Def Acct", 10, |_| queues::DEFAULT.into()),
    unset("DefaultQOS", "Def QOS", 9),
    field("Description", "Descr", 20, |it| it.of_queue(|queue| Some(queue.name.clone()))),
    field("FairShare", "Share", 9, share),
    field("GrpJobs", "GrpJobs", 7, |it| {
        it.of_queue(|queue| Some(queue.max_apps.filter(|_| it.user.is_none())?.to_string()))
    }),
    unset("GrpSubmitJobs", "GrpSubmit", 9),
    field("GrpTRES", "GrpTRES", 13, |it| it.max().map(trackable).unwrap_or_default()),
    unset("GrpTRESMins", "GrpTRESMins", 13),
    unset("GrpTRESRunMins", "GrpTRESRunMin", 13),
    unset("GrpWall", "GrpWall", 11),
    unset("MaxCPUs", "MaxCPUs", 8),
    unset("MaxCPUMins", "MaxCPUMins", 11),
    field("MaxJobs", "MaxJobs", 7, |it| {
        it.of_queue(|_| Some(it.user_limit()?.max_apps?.to_string()))
    }),
    unset("MaxNodes", "MaxNodes", 8),
    unset("MaxSubmitJobs", "MaxSubmit", 9),
    unset("MaxTRES", "MaxTRES", 13),
    unset("MaxTRESMins", "MaxTRESMins", 13),
    unset("MaxTRESPerNode", "MaxTRESPerNode", 14),
    field("MaxWallDurationPerJob", "MaxWall", 11, |it| {
        it.of_queue(|queue| Some(clock(queue.max_time_limit? as i64)))
    }),
    field("Name", "Name", 10, |it| match it {
        Record { user: Some(user), .. } => (*user).into(),
        Record { queue: Some(_), .. } => it.account(),
        _ => QOS.into(),
    }),
    field("Organization", "Org", 20, |it| it.of_queue(|queue| Some(queue.partition.clone()))),
    unset("Partition", "Partition", 10),
    field("ParentName", "Par Name", 10, |it| {
        it.of_queue(|queue| {
            Some(queues::name(&queue.partition, queue.name.rsplit_once('.')?.0))
                .filter(|_| it.user.is_none())
        })
    }),
    field("Priority", "Priority", 10, |it| it.queue.map_or(0, |queue| queue.priority).to_string()),
    field("QOSLevel", "QOS", 20, |_| QOS.into()),
    field("Shares", "Share", 9, share),
    field("User", "User", 10, |it| it.user.unwrap_or_default().into()),
];

fn share(record: &Record<'_>) -> String {
    record.queue.filter(|_| record.user.is_none()).map_or(1.0, |queue| queue.weight).to_string()
}

pub fn run(words: Vec<OsString>) -> Result<ExitCode> {
    let options: Options = parse_refusing("sacctmgr", words, &[])?;
    let is_listing = |word: &str| is_short_for(word, "show", 3) || is_short_for(word, "list", 1);
    let (entity, conditions) = match &options.words[..] {
        [command, entity, conditions @ ..] if is_listing(command) => {
            (Entity::read(entity)?, conditions)
        }
        [command, ..] if !is_listing(command) => {
            let help = "accounts are the queues of the server's configuration: edit that, and run `allotter config reload`";
            return Err(refusal(format_args!("the command {}", quoted(command)), help));
        }
        _ => return Err(miette!("name what to list, as in `sacctmgr show account`")),
    };
    let query = Query::read(entity, conditions)?;
    let with_associations = options.associations || query.with_associations;
    let format = if query.format.is_empty() {
        entity.standard_format(with_associations)
    } else {
        query.format.join(",")
    };
    let table = Table::new(&format, options.layout.style(), |name| {
        let found = FIELDS.iter().find(|(whole, ..)| is_short_for(name, whole, 1));
        found
            .map(|&(_, heading, value)| (heading, value))
            .ok_or_else(|| miette!("Unknown field '{name}'"))
    })?;

    let client = connect()?;
    let (caller, mut queues) = (client.caller()?, client.queues()?);
    let standings =
        queues.iter().flat_map(|queue| &queue.standings).filter_map(|it| it.user.clone());
    let known = || standings.chain([caller.user.clone()]).collect();
    let users: BTreeSet<_> = query.users.clone().map_or_else(known, BTreeSet::from_iter);
    if let Some(wanted) = &query.accounts {
        queues.retain(|queue| {
            wanted.iter().any(|name| queues::is_called(name, &queue.partition, &queue.name))
        });
    }
    let record = |queue, user| Record { queue, user, caller: &caller };
    let users = || users.iter().map(|user| Some(user.as_str()));
    let only = |name: &str| {
        let is_wanted = query.names.as_ref().is_none_or(|names| names.iter().any(|it| it == name));
        is_wanted.then(|| record(None, None)).into_iter().collect()
    };
    let records: Vec<_> = match (entity, with_associations) {
        (Entity::Cluster, _) => only(CLUSTER_NAME),
        (Entity::Qos, _) => only(QOS),
        (Entity::User, false) => users().map(|user| record(None, user)).collect(),
        (Entity::User, true) => users()
            .flat_map(|user| queues.iter().map(move |queue| record(Some(queue), user)))
            .collect(),
        (Entity::Account, false) => queues.iter().map(|queue| record(Some(queue), None)).collect(),
        (Entity::Account | Entity::Association, _) => {
            let members = || query.users.is_none().then_some(None).into_iter().chain(users());
            queues
                .iter()
                .flat_map(|queue| members().map(move |user| record(Some(queue), user)))
                .collect()
        }
    };
    table.print(!options.layout.noheader, &records, |value, record| value(record))
}
