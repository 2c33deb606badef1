//! The fields of `sacct`.

use self::Lines::{Both, Jobs, Steps};
use super::super::display::{Scale, Unit, clock, instant};
use super::super::job::{CLUSTER_NAME, QOS};
use super::super::listing::{Amounts, Exit, Needs, Row, State};
use crate::wire::RunRecord;

/// A job's own line, or that of its script, which Slurm counts as a step.
#[derive(Clone, Copy, Debug)]
pub struct Line<'a> {
    pub row: &'a Row<'a>,
    pub is_step: bool,
    pub scale: Scale,
    /// Whether `JobIDRaw` names an element as `JobID` does.
    pub has_index_in_raw_id: bool,
}

#[derive(Debug)]
pub struct Field {
    pub name: &'static str,
    /// Below 0 for one that is left-justified.
    pub width: i32,
    pub needs: Needs,
    shown_for: Lines,
    value: fn(Line<'_>) -> String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Lines {
    Jobs,
    Steps,
    Both,
}

impl Field {
    /// The first whose name starts so, in any case, unless one has just that name.
    pub fn named(start: &str) -> Option<&'static Self> {
        let starts = |field: &&Self| {
            field.name.get(..start.len()).is_some_and(|it| it.eq_ignore_ascii_case(start))
        };
        let whole = FIELDS.iter().find(|field| field.name.eq_ignore_ascii_case(start));
        whole.or_else(|| FIELDS.iter().find(starts)).filter(|_| !start.is_empty())
    }

    pub fn value(&self, line: Line<'_>) -> String {
        let hidden = if line.is_step { Lines::Jobs } else { Lines::Steps };
        if self.shown_for == hidden { String::new() } else { (self.value)(line) }
    }

    /// Instants are cut with no `+`.
    pub fn marks_a_cut(&self) -> bool {
        !matches!(self.name, "Eligible" | "End" | "Start" | "Submit")
    }

    const fn needing(self, needs: Needs) -> Self {
        Self { needs, ..self }
    }
}

impl<'a> Line<'a> {
    fn with_step(self, id: String) -> String {
        if self.is_step { format!("{id}.{}", self.row.job.step()) } else { id }
    }

    fn raw_id(self) -> String {
        self.with_step(if self.has_index_in_raw_id {
            self.row.id()
        } else {
            self.row.number().to_string()
        })
    }

    fn is_script(self) -> bool {
        self.is_step && self.row.job.is_batch()
    }

    fn state(self) -> State {
        match self.row.state() {
            State::Timeout | State::NodeFail | State::Preempted if self.is_step => State::Cancelled,
            State::Failed if self.is_step && self.row.exit().signal > 0 => State::Cancelled,
            state => state,
        }
    }

    /// A job that was stopped has its script's exit only on the step's line. Slurm keeps 7 bits of a code.
    fn exit(self) -> Exit {
        let exit = self.row.exit();
        match self.row.state() {
            State::Cancelled | State::Timeout | State::Preempted if !self.is_step => {
                Exit::default()
            }
            _ if exit.code >= 128 => Exit { code: exit.code - 128, ..exit },
            _ => exit,
        }
    }

    fn amounts(self) -> Amounts {
        if self.is_script() { self.row.on_first_node() } else { self.row.amounts() }
    }

    fn requested(self) -> Amounts {
        if self.is_step { self.amounts() } else { self.row.requested() }
    }

    fn trackable(self, amounts: Amounts) -> String {
        let mut all = amounts.trackable(self.scale);
        all.retain(|(name, _)| !self.is_step || *name != "billing");
        all.sort_unstable();
        Amounts::list(&all)
    }

    fn allocated(self) -> Option<Amounts> {
        self.row.run().map(|_| self.amounts())
    }

    fn node_list(self) -> String {
        match self.row.nodes().first() {
            None => "None assigned".into(),
            Some(&first) if self.is_script() => first.into(),
            Some(_) => self.row.node_list(),
        }
    }

    fn start(self) -> String {
        match self.row.start() {
            None if self.row.state().has_ended() => "None".into(),
            start => time(start),
        }
    }

    /// A step is submitted as its job starts.
    fn for_job(self, at: Option<i64>) -> String {
        time(if self.is_step { self.row.start() } else { at })
    }

    /// The run that used most memory, with its peak in kibibytes.
    fn largest_run(self) -> Option<(i64, &'a RunRecord)> {
        let peak = |run: &'a RunRecord| Some((run.peak.as_ref()?.0.get("memory")? >> 10, run));
        self.row.runs().filter_map(peak).max_by_key(|&(peak, _)| peak)
    }

    fn peak(self) -> String {
        self.largest_run().map(|(peak, _)| self.scale.show(peak, Unit::K)).unwrap_or_default()
    }

    fn cpu_time(self) -> i64 {
        self.amounts().cpus.saturating_mul(self.row.elapsed())
    }

    /// `01:02.345` below an hour, and otherwise as a clock.
    fn total_cpu(self) -> String {
        let seconds: f64 = self.row.runs().filter_map(|run| run.cpu_seconds).sum();
        match (seconds * 1000.0).round() as i64 {
            millis @ 1..3_600_000 => {
                format!("{:02}:{:02}.{:03}", millis / 60_000, millis / 1000 % 60, millis % 1000)
            }
            millis => clock(millis / 1000),
        }
    }
}

fn time(at: Option<i64>) -> String {
    at.map_or_else(|| "Unknown".into(), instant)
}

fn limit(line: Line<'_>, show: fn(i64) -> String) -> String {
    line.row.time_limit().map_or_else(|| "UNLIMITED".into(), show)
}

const fn field(
    name: &'static str,
    width: i32,
    shown_for: Lines,
    value: fn(Line<'_>) -> String,
) -> Field {
    Field { name, width, needs: Needs::Nothing, shown_for, value }
}

/// One that Allotter does not measure or have. Slurm too leaves it blank where it is not gathered.
const fn blank(name: &'static str, width: i32) -> Field {
    field(name, width, Both, |_| String::new())
}

/// In Slurm's order, which decides what a shortened name means.
#[rustfmt::skip]
pub static FIELDS: &[Field] = &[
    field("Account", 10, Both, |line| line.row.job.account().unwrap_or_default()),
    blank("AdminComment", 15),
    field("AllocCPUS", 10, Both, |line| line.amounts().cpus.to_string()),
    field("AllocNodes", 10, Both, |line| line.allocated().map_or(0, |all| all.nodes).to_string()),
    field("AllocTRES", 10, Both, |line| line.allocated().map(|all| line.trackable(all)).unwrap_or_default()),
    blank("AveCPU", 10), blank("AveCPUFreq", 10), blank("AveDiskRead", 14), blank("AveDiskWrite", 14),
    blank("AvePages", 10), blank("AveRSS", 10), blank("AveVMSize", 10),
    field("Cluster", 10, Both, |_| CLUSTER_NAME.into()),
    field("Comment", 14, Jobs, |line| line.row.job.summary.comment.clone().unwrap_or_default()),
    field("Constraints", 19, Jobs, |line| line.row.job.summary.constraint.clone().unwrap_or_default()),
    blank("ConsumedEnergy", 14), blank("ConsumedEnergyRaw", 17),
    field("CPUTime", 10, Both, |line| clock(line.cpu_time())),
    field("CPUTimeRAW", 10, Both, |line| line.cpu_time().to_string()),
    field("DerivedExitCode", 15, Jobs, |_| Exit::default().to_string()),
    field("Elapsed", 10, Both, |line| clock(line.row.elapsed())),
    field("ElapsedRaw", 10, Both, |line| line.row.elapsed().to_string()),
    field("Eligible", 19, Both, |line| line.for_job(line.row.eligible())).needing(Needs::Blockers),
    field("End", 19, Both, |line| time(line.row.end())),
    field("ExitCode", 8, Both, |line| line.exit().to_string()),
    blank("Flags", 19),
    field("GID", 6, Jobs, |line| line.row.job.owner().gid.to_string()),
    field("Group", 9, Jobs, |line| line.row.job.owner().group),
    field("JobID", -12, Both, |line| line.with_step(line.row.id())),
    field("JobIDRaw", -12, Both, |line| line.raw_id()),
    field("JobName", 10, Both, |line| if line.is_script() { "batch" } else { line.row.job.name() }.into()),
    blank("MaxDiskRead", 12), blank("MaxDiskReadNode", 15), blank("MaxDiskReadTask", 15),
    blank("MaxDiskWrite", 12), blank("MaxDiskWriteNode", 16), blank("MaxDiskWriteTask", 16),
    blank("MaxPages", 8), blank("MaxPagesNode", 12), blank("MaxPagesTask", 14),
    field("MaxRSS", 10, Steps, |line| line.peak()),
    field("MaxRSSNode", 10, Steps, |line| line.largest_run().map(|(_, run)| run.node.clone()).unwrap_or_default()),
    blank("MaxRSSTask", 10), blank("MaxVMSize", 10), blank("MaxVMSizeNode", 14), blank("MaxVMSizeTask", 14),
    blank("MinCPU", 10), blank("MinCPUNode", 10), blank("MinCPUTask", 10),
    field("NCPUS", 10, Both, |line| line.amounts().cpus.to_string()),
    field("NNodes", 8, Both, |line| line.amounts().nodes.to_string()),
    field("NodeList", 15, Both, |line| line.node_list()),
    field("NTasks", 8, Steps, |line| if line.is_script() { 1 } else { line.row.ranks() }.to_string()),
    field("Partition", 10, Jobs, |line| line.row.job.partition()),
    field("Priority", 10, Jobs, |line| line.row.priority().to_string()),
    field("QOS", 10, Jobs, |_| QOS.into()),
    field("Reason", 22, Jobs, |line| match line.row.state() {
        State::Pending | State::Cancelled => line.row.reason().into(),
        _ => "None".into(),
    }).needing(Needs::Blockers),
    blank("ReqCPUFreq", 10), blank("ReqCPUFreqGov", 13), blank("ReqCPUFreqMax", 13), blank("ReqCPUFreqMin", 13),
    field("ReqCPUS", 8, Both, |line| line.requested().cpus.to_string()),
    field("ReqMem", 10, Jobs, |line| line.requested().memory(line.scale)),
    field("ReqNodes", 8, Both, |line| line.requested().nodes.to_string()),
    field("ReqTRES", 10, Jobs, |line| line.trackable(line.requested())),
    blank("Reservation", 20),
    field("Reserved", 10, Jobs, |line| clock(line.row.waited())),
    field("Start", 19, Both, |line| line.start()),
    field("State", 10, Both, |line| line.state().name().into()),
    field("Submit", 19, Both, |line| line.for_job(Some(line.row.submitted()))),
    field("Suspended", 10, Both, |_| clock(0)),
    blank("SystemComment", 15), blank("SystemCPU", 10),
    field("Timelimit", 10, Jobs, |line| limit(line, clock)),
    field("TimelimitRaw", 10, Jobs, |line| limit(line, |seconds| ((seconds + 59) / 60).to_string())),
    field("TotalCPU", 10, Both, |line| line.total_cpu()),
    blank("TRESUsageInAve", 14), blank("TRESUsageInMax", 14), blank("TRESUsageInMaxNode", 18),
    blank("TRESUsageInMaxTask", 18), blank("TRESUsageInMin", 14), blank("TRESUsageInMinNode", 18),
    blank("TRESUsageInMinTask", 18), blank("TRESUsageInTot", 14), blank("TRESUsageOutAve", 15),
    blank("TRESUsageOutMax", 15), blank("TRESUsageOutMaxNode", 19), blank("TRESUsageOutMaxTask", 19),
    blank("TRESUsageOutTot", 15),
    field("UID", 6, Jobs, |line| line.row.job.owner().uid.to_string()),
    field("User", 9, Jobs, |line| line.row.job.app.user.clone()),
    blank("UserCPU", 10),
    field("WCKey", 10, Jobs, |line| line.row.job.summary.wckey.clone().unwrap_or_default()),
    field("WorkDir", 20, Jobs, |line| line.row.directory().unwrap_or_default()).needing(Needs::Commands),
];
