//! `sshare`, from the queues' weights and past shares.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsString;
use std::process::ExitCode;

use miette::{Result, miette};

use super::command_line::{Unsupported, is_short_for, parse_refusing};
use super::listing::{check_clusters, user_names, words};
use super::table::{Heading, Layout, Table};
use super::{connect, queues};
use crate::wire::QueueRecord;

/// `RawUsage` is a whole number, and the server keeps only shares.
const USAGE_OF_THE_WHOLE: f64 = 1e6;

const UNSUPPORTED: &[Unsupported] = &[
    Unsupported { long: "json", short: None, help: "use `allotter queues -o json`" },
    Unsupported { long: "yaml", short: None, help: "use `allotter queues -o json`" },
];

/// Show accounts' shares and past use
#[derive(Debug, clap::Args)]
struct Options {
    /// Only these accounts, and those below them
    #[arg(short = 'A', long, value_name = "NAMES")]
    accounts: Option<String>,
    /// These users [default: you]
    #[arg(short, long, value_name = "NAMES")]
    users: Option<String>,
    /// Every user who has a past share
    #[arg(short, long)]
    all: bool,
    /// Only the users' lines
    #[arg(short = 'U', long = "Users")]
    only_users: bool,
    /// More columns
    #[arg(short, long)]
    long: bool,
    /// The columns, like Account%30,NormUsage
    #[arg(short = 'o', long, value_name = "FIELDS")]
    format: Option<String>,
    #[command(flatten)]
    layout: Layout,
    /// `all` or this cluster's name
    #[arg(short = 'M', long, alias = "cluster", value_name = "NAMES")]
    clusters: Option<String>,
    /// No association is for one partition.
    #[arg(short = 'm', long = "partition", short_alias = 'v', alias = "verbose", hide = true)]
    _without_effect: bool,
}

/// An account, or a user in one.
struct Line<'a> {
    account: String,
    user: Option<&'a str>,
    weight: f64,
    /// Its part of the weights of itself and its siblings.
    share: f64,
    /// Its part of the partition's recent use.
    usage: f64,
    /// Its part of its parent's.
    effective_usage: f64,
}

type Value = fn(&Line<'_>) -> String;

static FIELDS: &[(Heading, Value)] = &[
    (Heading::new("Account", -20), |it| it.account.clone()),
    (Heading::new("Cluster", 10), |_| super::job::CLUSTER_NAME.into()),
    (Heading::new("EffectvUsage", 13), |it| format!("{:.6}", it.effective_usage)),
    (Heading::new("FairShare", 10), |it| {
        it.user
            .map(|_| format!("{:.6}", (-ratio(it.effective_usage, it.share)).exp2()))
            .unwrap_or_default()
    }),
    (Heading::new("GrpTRESMins", 30), |_| String::new()),
    (Heading::new("LevelFS", 10), |it| format!("{:.6}", it.share / it.effective_usage)),
    (Heading::new("NormShares", 11), |it| format!("{:.6}", it.share)),
    (Heading::new("NormUsage", 11), |it| format!("{:.6}", it.usage)),
    (Heading::new("Partition", 12), |_| String::new()),
    (Heading::new("RawShares", 10), |it| it.weight.to_string()),
    (Heading::new("RawUsage", 11), |it| format!("{:.0}", it.usage * USAGE_OF_THE_WHOLE)),
    (Heading::new("User", 10), |it| it.user.unwrap_or_default().into()),
];

const STANDARD: &str = "Account,User,RawShares,NormShares,RawUsage,EffectvUsage,FairShare";
const LONG: &str =
    "Account,User,RawShares,NormShares,RawUsage,NormUsage,EffectvUsage,FairShare,LevelFS";

pub fn run(given: Vec<OsString>) -> Result<ExitCode> {
    let options: Options = parse_refusing("sshare", given, UNSUPPORTED)?;
    check_clusters(options.clusters.as_deref())?;
    let format = options.format.as_deref().unwrap_or(if options.long { LONG } else { STANDARD });
    let table = Table::new(format, options.layout.style(), |name| {
        let found = FIELDS.iter().find(|(heading, _)| is_short_for(name, heading.title, 1));
        found.copied().ok_or_else(|| miette!("Invalid field requested: {name:?}"))
    })?;
    let client = connect()?;
    let mut queues = client.queues()?;
    queues.sort_by(|a, b| {
        a.partition.cmp(&b.partition).then_with(|| a.name.split('.').cmp(b.name.split('.')))
    });
    let users = match user_names(options.users.as_deref()) {
        Some(users) => users,
        None => vec![client.caller()?.user],
    };
    table.print(!options.layout.noheader, &lines(&queues, &users, &options), |value, line| {
        value(line)
    })
}

fn parent(queue: &QueueRecord) -> (&str, Option<&str>) {
    (&queue.partition, queue.name.rsplit_once('.').map(|(parent, _)| parent))
}

fn ratio(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { part / whole } else { 0.0 }
}

fn lines<'a>(queues: &'a [QueueRecord], users: &'a [String], options: &Options) -> Vec<Line<'a>> {
    let (mut weights, mut usages) = (HashMap::<_, f64>::new(), HashMap::<_, f64>::new());
    for queue in queues {
        *weights.entry(parent(queue)).or_default() += queue.weight;
        *usages.entry(parent(queue)).or_default() += queue.past_share.unwrap_or(0.0);
    }
    let accounts = words(options.accounts.as_deref());
    let filter =
        accounts.as_ref().map(|all| queues::Filter::new(all.iter().map(String::as_str), queues));
    let is_wanted = |queue: &&QueueRecord| {
        filter.as_ref().is_none_or(|filter| filter.takes(&queue.partition, &queue.name))
    };
    let mut lines = Vec::new();
    for queue in queues.iter().filter(is_wanted) {
        let (name, usage) =
            (queues::name(&queue.partition, &queue.name), queue.past_share.unwrap_or(0.0));
        let indented = |further: usize| {
            let depth =
                if options.only_users { 0 } else { queue.name.matches('.').count() + further };
            " ".repeat(depth) + &name
        };
        if !options.only_users {
            lines.push(Line {
                account: indented(0),
                user: None,
                weight: queue.weight,
                share: ratio(queue.weight, weights[&parent(queue)]),
                usage,
                effective_usage: ratio(usage, usages[&parent(queue)]),
            });
        }
        let past: HashMap<_, _> = queue
            .standings
            .iter()
            .filter_map(|it| Some((it.user.as_deref()?, it.past_share)))
            .collect();
        let mut shown: BTreeSet<_> =
            users.iter().map(String::as_str).filter(|_| queue.leaf || options.only_users).collect();
        shown.extend(past.keys().copied().filter(|_| options.all));
        lines.extend(shown.into_iter().map(|user| {
            let own = past.get(user).copied();
            Line {
                account: indented(1),
                user: Some(user),
                weight: 1.0,
                share: 1.0 / (past.len() + usize::from(own.is_none())) as f64,
                usage: own.unwrap_or(0.0),
                effective_usage: ratio(own.unwrap_or(0.0), usage),
            }
        }));
    }
    lines
}
