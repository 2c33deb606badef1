//! `scontrol show job`.

use std::io::Write;
use std::process::ExitCode;

use miette::Result;

use super::display::{Scale, clock, instant};
use super::ids::JobId;
use super::job::QOS;
use super::listing::{Amounts, Fold, Needs, Row};
use super::squeue::{recent, unknown_job};
use crate::cli::console::{print, print_with};
use crate::client::Client;
use crate::spec::wording::printable;

/// Shows every job if `job` is `None`.
pub fn run(client: &Client, job: Option<JobId>, one_line: bool) -> Result<ExitCode> {
    let is_named = job.is_some();
    let jobs = recent(client, job, &[Needs::Blockers, Needs::Commands])?;
    let rows: Vec<_> = jobs.iter().flat_map(|job| job.rows(Fold::Unstarted)).collect();
    if rows.is_empty() {
        return if is_named { Ok(unknown_job()) } else { print("No jobs in the system") };
    }
    let (separator, end) = if one_line { (" ", " \n") } else { ("\n   ", "\n   \n\n") };
    print_with(|out| {
        rows.iter().try_for_each(|row| {
            let lines: Vec<_> = lines(row).iter().map(|it| printable(it).into_owned()).collect();
            write!(out, "{}{end}", lines.join(separator))
        })
    })?;
    Ok(ExitCode::SUCCESS)
}

/// Has the keys of features that Allotter lacks too, since programs look keys up without a fallback.
fn lines(row: &Row<'_>) -> Vec<String> {
    let (job, app, summary) = (row.job, &row.job.app, &row.job.summary);
    let (owner, all, first) = (job.owner(), row.amounts(), row.on_first_node());
    let or_null = |value: Option<String>| value.unwrap_or_else(|| "(null)".into());
    let time = |at: Option<i64>| at.map_or_else(|| "Unknown".into(), instant);
    let mut array = String::new();
    if let Some(indices) = row.indices() {
        array = format!("ArrayJobId={} ArrayTaskId={indices} ", app.id);
        array.extend(app.max_running.map(|max| format!("ArrayTaskThrottle={max} ")));
    }
    let mut lines = vec![
        format!("JobId={} {array}JobName={}", row.number(), job.name()),
        format!(
            "UserId={}({}) GroupId={}({}) MCS_label=N/A",
            app.user, owner.uid, owner.group, owner.gid
        ),
        format!(
            "Priority={} Nice={} Account={} QOS={QOS}{}",
            row.priority(),
            -row.priority(),
            or_null(job.account()),
            summary.wckey.as_ref().map(|key| format!(" WCKey={key}")).unwrap_or_default()
        ),
        format!(
            "JobState={} Reason={} Dependency={}",
            row.queue_state().name(),
            row.reason(),
            or_null(row.dependency())
        ),
        format!(
            "Requeue={} Restarts={} BatchFlag={} Reboot=0 ExitCode={}",
            u8::from(app.rerun),
            row.restarts(),
            u8::from(job.is_batch()),
            row.exit()
        ),
        format!(
            "RunTime={} TimeLimit={} TimeMin=N/A",
            clock(row.elapsed()),
            row.time_limit().map_or_else(|| "UNLIMITED".into(), clock)
        ),
        format!("SubmitTime={} EligibleTime={}", instant(row.submitted()), time(row.eligible())),
        format!("AccrueTime={}", time(row.eligible())),
        format!(
            "StartTime={} EndTime={} Deadline=N/A",
            time(row.planned_start()),
            time(row.planned_end())
        ),
        "SuspendTime=None SecsPreSuspend=0".into(),
        format!("Partition={}", job.partition()),
        format!(
            "ReqNodeList={} ExcNodeList={}",
            or_null(summary.nodelist.clone()),
            or_null(summary.exclude.clone())
        ),
        format!("NodeList={}", row.node_list()),
    ];
    lines.extend(row.nodes().first().map(|node| format!("BatchHost={node}")));
    lines.extend([
        format!(
            "NumNodes={} NumCPUs={} NumTasks={} CPUs/Task={} ReqB:S:C:T=0:0:*:*",
            all.nodes,
            all.cpus,
            row.ranks(),
            row.cpus_per_rank()
        ),
        format!("TRES={}", Amounts::list(&all.trackable(Scale::Exact))),
        format!(
            "MinCPUsNode={} MinMemoryNode={} MinTmpDiskNode=0",
            row.cpus_per_rank(),
            first.memory(Scale::Exact)
        ),
        format!("Features={} DelayBoot=00:00:00", or_null(summary.constraint.clone())),
        format!(
            "OverSubscribe={} Contiguous=0 Licenses=(null) Network=(null)",
            if app.exclusive { "NO" } else { "OK" }
        ),
        format!("Command={}", or_null(row.command())),
        format!("WorkDir={}", or_null(row.directory())),
    ]);
    let optional = [
        summary.comment.as_ref().map(|comment| format!("Comment={comment} ")),
        row.stderr().map(|path| format!("StdErr={path}")),
        row.stdin().map(|path| format!("StdIn={path}")),
        row.stdout().map(|path| format!("StdOut={path}")),
        (first.gpus > 0).then(|| format!("TresPerNode=gres:gpu:{}", first.gpus)),
    ];
    lines.extend(optional.into_iter().flatten());
    lines
}
