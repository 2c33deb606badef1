//! Slurm's lines in a job's error file, which is where people look for why it ended.

use std::fmt::Display;
use std::sync::mpsc;
use std::time::Duration;

use crate::agent::has_own_task_run_out_of_memory;
use crate::cli::slurm::allocation::{Allocation, task_variable};
use crate::cli::slurm::{connect, say};
use crate::wire::TaskRecord;

/// The most that asking for the cause may add to a job's end.
const ANSWER_WAIT: Duration = Duration::from_secs(1);

/// An error on stderr, under the name of the daemon that would give it in Slurm.
pub fn say_as_node(node: &str, text: impl Display) {
    say(&format!("slurmstepd-{node}"), format_args!("error: {text}"));
}

/// `what` is like `JOB 5`, and `why` is empty or starts with a blank.
pub fn say_cancelled(what: &str, node: &str, why: &str) {
    let now = jiff::Zoned::now().strftime("%Y-%m-%dT%H:%M:%S");
    say_as_node(node, format_args!("*** {what} ON {node} CANCELLED AT {now}{why} ***"));
}

pub(super) fn tell_of_stop(job: &Allocation) {
    let (answer, answered) = mpsc::channel();
    let app = job.app;
    std::thread::spawn(move || answer.send(own_task(app).and_then(|task| task.cause)));
    let why = match answered.recv_timeout(ANSWER_WAIT).ok().flatten().as_deref() {
        Some("time-limit") => " DUE TO TIME LIMIT",
        Some("evicted") => " DUE TO PREEMPTION",
        Some("requeued") => " DUE TO JOB REQUEUE",
        _ => "",
    };
    say_cancelled(&format!("JOB {}", job.id), &job.nodes[0].name, why);
}

fn own_task(app: u64) -> Option<TaskRecord> {
    connect().ok()?.task(&format!("@{app}"), task_variable("ALLOTTER_TASK").ok()?).ok()?
}

pub(super) fn tell_of_lack_of_memory(job: &Allocation, step: &str) {
    if has_own_task_run_out_of_memory() {
        let cause = "the job ran out of memory, so the kernel killed a process";
        let text = format_args!("Detected oom-kill event(s) in StepId={}.{step}: {cause}", job.id);
        say_as_node(&job.nodes[0].name, text);
    }
}
