//! The fields of `squeue`, by their letters in `--format` and their names in `--Format`.

use std::borrow::Cow;

use super::super::display::{Scale, Unit, instant, short_clock};
use super::super::job::{CLUSTER_NAME, QOS};
use super::super::listing::{Amounts, Needs, Row, State};

#[derive(Debug)]
pub struct Field {
    /// A blank if it has none.
    letter: char,
    /// With blanks between them.
    names: &'static str,
    pub title: &'static str,
    pub needs: Needs,
    pub cell: fn(&Row<'_>) -> Cell,
}

/// A field's value, which sorts as what it means. An absent instant or limit comes last.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cell {
    Id {
        app: u64,
        index: Option<u32>,
        text: String,
    },
    Number(i64),
    /// A priority, which is shown as a part of the highest.
    Fraction(i64),
    Mebibytes(i64),
    Instant(i64),
    Seconds(i64),
    Text(Cow<'static, str>),
}

impl Cell {
    pub fn text(self, scale: Scale) -> String {
        match self {
            Self::Id { text, .. } => text,
            Self::Number(number) => number.to_string(),
            Self::Fraction(priority) => format!("{:.14}", priority as f64 / f64::from(u32::MAX)),
            Self::Mebibytes(count) => scale.show(count, Unit::M),
            Self::Instant(at) => instant(at),
            Self::Seconds(seconds) => short_clock(seconds),
            Self::Text(text) => text.into_owned(),
        }
    }
}

impl Field {
    pub fn lettered(letter: char) -> Option<&'static Self> {
        FIELDS.iter().find(|field| field.letter == letter && letter != ' ')
    }

    pub fn named(name: &str) -> Option<&'static Self> {
        FIELDS.iter().find(|field| field.names.split(' ').any(|own| own.eq_ignore_ascii_case(name)))
    }

    /// The format that `%all` stands for.
    pub fn every_letter() -> String {
        let lettered = FIELDS.iter().filter(|field| field.letter != ' ');
        lettered.map(|field| format!("%{}", field.letter)).collect::<Vec<_>>().join("|")
    }

    /// Lengths of time overflow their width.
    pub fn is_never_cut(&self) -> bool {
        matches!(self.letter, 'l' | 'L' | 'M')
    }

    pub fn shows_forecast(&self) -> bool {
        matches!(self.letter, 'S' | 'e')
    }

    pub fn is_priority(&self) -> bool {
        matches!(self.letter, 'p' | 'Q')
    }

    const fn needing(self, needs: Needs) -> Self {
        Self { needs, ..self }
    }
}

const fn field(
    letter: char,
    names: &'static str,
    title: &'static str,
    cell: fn(&Row<'_>) -> Cell,
) -> Field {
    Field { letter, names, title, needs: Needs::Nothing, cell }
}

fn text(text: impl Into<Cow<'static, str>>) -> Cell {
    Cell::Text(text.into())
}

fn or_null(value: Option<String>) -> Cell {
    value.map_or(text("(null)"), text)
}

fn number(number: impl TryInto<i64>) -> Cell {
    Cell::Number(number.try_into().unwrap_or(i64::MAX))
}

fn time(at: Option<i64>) -> Cell {
    at.map_or(text("N/A"), Cell::Instant)
}

fn limit(seconds: Option<i64>) -> Cell {
    seconds.map_or(text("UNLIMITED"), Cell::Seconds)
}

fn id(row: &Row<'_>) -> Cell {
    Cell::Id { app: row.job.app.id, index: row.first_index(), text: row.id() }
}

fn end(row: &Row<'_>) -> Cell {
    match row.planned_end() {
        None if row.start().is_some() => text("NONE"),
        end => time(end),
    }
}

fn nodes_or_reason(row: &Row<'_>) -> Cell {
    match row.queue_state() {
        State::Pending | State::Failed | State::Timeout | State::OutOfMemory => {
            text(format!("({})", row.reason()))
        }
        _ => text(row.node_list()),
    }
}

fn gpus_per_node(row: &Row<'_>) -> Cell {
    match row.on_first_node().gpus {
        0 => text("N/A"),
        gpus => text(format!("gres:gpu:{gpus}")),
    }
}

/// As `wait` gives it.
fn wait_status(row: &Row<'_>) -> Cell {
    let exit = row.exit();
    number(i64::from(exit.code) << 8 | i64::from(exit.signal))
}

#[rustfmt::skip]
static FIELDS: &[Field] = &[
    field('a', "Account", "ACCOUNT", |row| or_null(row.job.account())),
    field('A', "JobID", "JOBID", |row| number(row.number())),
    field('b', "tres-per-node gres", "TRES_PER_NODE", gpus_per_node),
    field('B', "BatchHost", "EXEC_HOST", |row| text(row.nodes().first().unwrap_or(&"n/a").to_string())),
    field('c', "MinCpus", "MIN_CPUS", |row| number(row.cpus_per_rank())),
    field('C', "NumCPUs", "CPUS", |row| number(row.amounts().cpus)),
    field('d', "MinTmpDisk", "MIN_TMP_DISK", |_| number(0)),
    field('D', "NumNodes", "NODES", |row| number(row.amounts().nodes)),
    field('e', "EndTime", "END_TIME", end),
    field('E', "Dependency", "DEPENDENCY", |row| or_null(row.dependency())).needing(Needs::Blockers),
    field('f', "Feature", "FEATURES", |row| or_null(row.job.summary.constraint.clone())),
    field('F', "ArrayJobID", "ARRAY_JOB_ID", |row| number(row.job.app.id)),
    field('g', "GroupName", "GROUP", |row| text(row.job.owner().group)),
    field('G', "GroupID", "GROUP", |row| number(row.job.owner().gid)),
    field('h', "OverSubscribe", "OVER_SUBSCRIBE", |row| text(if row.job.app.exclusive { "NO" } else { "OK" })),
    field('H', "Sockets", "SOCKETS_PER_NODE", |_| text("*")),
    field('i', "JobArrayID", "JOBID", id),
    field('I', "Cores", "CORES_PER_SOCKET", |_| text("*")),
    field('j', "Name", "NAME", |row| text(row.job.name().to_owned())),
    field('J', "Threads", "THREADS_PER_CORE", |_| text("*")),
    field('k', "Comment", "COMMENT", |row| or_null(row.job.summary.comment.clone())),
    field('K', "ArrayTaskID", "ARRAY_TASK_ID", |row| row.indices().map_or(text("N/A"), text)),
    field('l', "TimeLimit", "TIME_LIMIT", |row| limit(row.time_limit())),
    field('L', "TimeLeft", "TIME_LEFT", |row| limit(row.time_limit().map(|all| (all - row.elapsed()).max(0)))),
    field('m', "MinMemory", "MIN_MEMORY", |row| Cell::Mebibytes(row.on_first_node().mebibytes)),
    field('M', "TimeUsed", "TIME", |row| Cell::Seconds(row.elapsed())),
    field('n', "ReqNodes", "REQ_NODES", |row| text(row.job.summary.nodelist.clone().unwrap_or_default())),
    field('N', "NodeList", "NODELIST", |row| text(row.node_list())),
    field('o', "Command", "COMMAND", |row| or_null(row.command())).needing(Needs::Commands),
    field('O', "Contiguous", "CONTIGUOUS", |_| number(0)),
    field('p', "Priority", "PRIORITY", |row| Cell::Fraction(row.priority())),
    field('P', "Partition", "PARTITION", |row| text(row.job.partition())),
    field('q', "QOS", "QOS", |_| text(QOS)),
    field('Q', "PriorityLong", "PRIORITY", |row| number(row.priority())),
    field('r', "Reason", "REASON", |row| text(row.reason())).needing(Needs::Blockers),
    field('R', "ReasonList", "NODELIST(REASON)", nodes_or_reason).needing(Needs::Blockers),
    field('S', "StartTime", "START_TIME", |row| time(row.planned_start())),
    field('t', "StateCompact", "ST", |row| text(row.queue_state().code())),
    field('T', "State", "STATE", |row| text(row.queue_state().name())),
    field('u', "UserName", "USER", |row| text(row.job.app.user.clone())),
    field('U', "UserID", "UID", |row| number(row.job.owner().uid)),
    field('v', "Reservation", "RESERVATION", |_| or_null(None)),
    field('V', "SubmitTime", "SUBMIT_TIME", |row| Cell::Instant(row.submitted())),
    field('w', "WCKey", "WCKEY", |row| or_null(row.job.summary.wckey.clone())),
    field('W', "Licenses", "LICENSES", |_| or_null(None)),
    field('x', "ExcNodes", "EXC_NODES", |row| text(row.job.summary.exclude.clone().unwrap_or_default())),
    field('X', "CoreSpec", "CORE_SPEC", |_| text("N/A")),
    field('y', "Nice", "NICE", |row| number(-row.priority())),
    field('Y', "SchedNodes", "SCHEDNODES", |_| or_null(None)),
    field('z', "SCT", "S:C:T", |_| text("*:*:*")),
    field('Z', "WorkDir", "WORK_DIR", |row| or_null(row.directory())).needing(Needs::Commands),
    field(' ', "BatchFlag", "BATCH_FLAG", |row| number(row.job.is_batch())),
    field(' ', "Cluster", "CLUSTER", |_| text(CLUSTER_NAME)),
    field(' ', "cpus-per-task", "CPUS_PER_TASK", |row| number(row.cpus_per_rank())),
    field(' ', "EligibleTime", "ELIGIBLE_TIME", |row| time(row.eligible())).needing(Needs::Blockers),
    field(' ', "exit_code", "EXIT_CODE", wait_status),
    field(' ', "NumTasks", "TASKS", |row| number(row.ranks())),
    field(' ', "PendingTime", "PENDING_TIME", |row| number(row.waited())),
    field(' ', "Requeue", "REQUEUE", |row| number(row.job.app.rerun)),
    field(' ', "RestartCnt", "RESTART_COUNT", |row| number(row.restarts())),
    field(' ', "StdErr", "STDERR", |row| or_null(row.stderr())).needing(Needs::Commands),
    field(' ', "StdIn", "STDIN", |row| or_null(row.stdin())).needing(Needs::Commands),
    field(' ', "StdOut", "STDOUT", |row| or_null(row.stdout())).needing(Needs::Commands),
    field(' ', "tres-alloc tres", "TRES_ALLOC", |row| text(Amounts::list(&row.amounts().trackable(Scale::Exact)))),
];
