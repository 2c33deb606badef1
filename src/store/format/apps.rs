//! Apps and their tasks, as they are stored.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use allotter_actors::model::{
    self, AppRequest, Delay, Environment, Fingerprint, Identity, Inheritance, Launch, QueuePath,
    Stdin, TaskGroup, Time, Variables, Warning,
};
use serde::{Deserialize, Serialize};

use super::constraints::{Constraint, read_constraints, write_constraints};
use super::life_cycle::{Dependency, RetryKey, read_retry, write_retry};
use super::{Amounts, Name, Numbering, amounts, convert, present, twin};
use crate::spec;

twin!(model::Setting { Span(span: Duration), Count(count: u32) });
twin!(model::Recipients { Handlers, Main, Steps, All });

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
    Delay {
        policy: Name,
        settings: Vec<Setting>,
    },
    Tags(BTreeMap<String, String>),
    NeverPreempts,
    HasDefaultTimeLimit,
    Title(Name),
    SubmissionKey(Name),
    After(Vec<Dependency>),
    MaxRunning(u32),
    Retry(Vec<RetryKey>),
    StopGrace(Duration),
    Warn {
        signal: String,
        before: Duration,
    },
    Exclusive,
    Annotations(BTreeMap<String, String>),
    Suspended,
    /// Follows `Warn`.
    WarnTo(Recipients),
    /// Since the Unix epoch.
    StartAfter(Duration),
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
    /// Format version 1 wrote this. It is now only read.
    Variables(Variables),
    Umask(u32),
    Environment {
        fingerprint: Fingerprint,
        bytes: usize,
    },
    Attached,
    StdinPipe,
    Terminal {
        rows: u16,
        columns: u16,
    },
    Inheritance {
        declared: Option<Fingerprint>,
    },
    Output(String),
    Error(String),
}

impl Request {
    pub fn new(request: &AppRequest) -> Self {
        let AppRequest {
            name,
            title,
            submission_key,
            partition,
            queue,
            owner,
            priority,
            open,
            gang,
            exclusive,
            never_preempts,
            time_limit,
            has_default_time_limit,
            delay,
            stop_grace,
            warn,
            tags,
            annotations,
            after,
            suspended,
            start_after,
            max_running,
            retry,
            groups,
        } = request;
        let Identity { user, groups: user_groups } = Identity::clone(owner);
        let extras = present([
            queue.as_ref().map(|queue| RequestExtra::Queue(queue.to_string())),
            title.clone().map(RequestExtra::Title),
            submission_key.clone().map(RequestExtra::SubmissionKey),
            (*priority != 0).then_some(RequestExtra::Priority(*priority)),
            open.then_some(RequestExtra::Open),
            gang.then_some(RequestExtra::Gang),
            exclusive.then_some(RequestExtra::Exclusive),
            never_preempts.then_some(RequestExtra::NeverPreempts),
            time_limit.map(RequestExtra::TimeLimit),
            has_default_time_limit.then_some(RequestExtra::HasDefaultTimeLimit),
            delay.clone().map(|Delay { policy, settings }| RequestExtra::Delay {
                policy,
                settings: convert(settings),
            }),
            stop_grace.map(RequestExtra::StopGrace),
            warn.as_deref()
                .cloned()
                .map(|Warning { signal, before, to: _ }| RequestExtra::Warn { signal, before }),
            warn.as_ref()
                .filter(|warning| warning.to != model::Recipients::default())
                .map(|warning| RequestExtra::WarnTo(warning.to.into())),
            (!tags.is_empty()).then(|| RequestExtra::Tags(tags.clone())),
            annotations.as_deref().cloned().map(RequestExtra::Annotations),
            (!after.is_empty()).then(|| RequestExtra::After(convert(after.clone()))),
            suspended.then_some(RequestExtra::Suspended),
            start_after.map(|start| RequestExtra::StartAfter(start.since(Time::ZERO))),
            max_running.map(RequestExtra::MaxRunning),
            Some(write_retry(*retry)).filter(|keys| !keys.is_empty()).map(RequestExtra::Retry),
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
                RequestExtra::Title(title) => request.title = Some(title),
                RequestExtra::SubmissionKey(key) => request.submission_key = Some(key),
                RequestExtra::Open => request.open = true,
                RequestExtra::NeverPreempts => request.never_preempts = true,
                RequestExtra::Gang => request.gang = true,
                RequestExtra::Exclusive => request.exclusive = true,
                RequestExtra::TimeLimit(limit) => request.time_limit = Some(limit),
                RequestExtra::HasDefaultTimeLimit => request.has_default_time_limit = true,
                RequestExtra::Delay { policy, settings } => {
                    request.delay = Some(Delay { policy, settings: convert(settings) });
                }
                RequestExtra::StopGrace(grace) => request.stop_grace = Some(grace),
                RequestExtra::Warn { signal, before } => {
                    let to = model::Recipients::default();
                    request.warn = Some(Arc::new(Warning { signal, before, to }));
                }
                RequestExtra::WarnTo(to) => {
                    if let Some(warning) = &mut request.warn {
                        Arc::make_mut(warning).to = to.into();
                    }
                }
                RequestExtra::Tags(tags) => request.tags = tags,
                RequestExtra::Annotations(all) => request.annotations = Some(Arc::new(all)),
                RequestExtra::After(after) => request.after = convert(after),
                RequestExtra::Suspended => request.suspended = true,
                RequestExtra::StartAfter(since) => request.start_after = Some(Time::ZERO + since),
                RequestExtra::MaxRunning(max) => request.max_running = Some(max),
                RequestExtra::Retry(keys) => request.retry = read_retry(keys),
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
            constraints.as_deref().cloned().map(write_constraints).map(GroupExtra::Constraints),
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

fn write_launch(launch: Launch) -> GroupExtra {
    let Launch { command, directory, environment, output, error, umask, attached, stdin } = launch;
    let extras = present([
        directory.map(|path| LaunchExtra::Directory(path.into_os_string().into_vec())),
        environment.fingerprint().map(|fingerprint| LaunchExtra::Environment {
            fingerprint,
            bytes: environment.bytes(),
        }),
        // After the environment, which reading it changes.
        environment
            .inheritance
            .map(|Inheritance { declared }| LaunchExtra::Inheritance { declared }),
        output.map(LaunchExtra::Output),
        error.map(LaunchExtra::Error),
        umask.map(LaunchExtra::Umask),
        attached.then_some(LaunchExtra::Attached),
        match stdin {
            Stdin::Null => None,
            Stdin::Pipe => Some(LaunchExtra::StdinPipe),
            Stdin::Terminal { rows, columns } => Some(LaunchExtra::Terminal { rows, columns }),
        },
    ]);
    GroupExtra::Launch { command, extras }
}

fn read_launch(command: Vec<String>, extras: Vec<LaunchExtra>) -> Launch {
    let mut launch = Launch { command, ..Launch::default() };
    for extra in extras {
        match extra {
            LaunchExtra::Directory(path) => {
                launch.directory = Some(PathBuf::from(OsString::from_vec(path)))
            }
            LaunchExtra::Variables(variables) => launch.environment = spec::environment(variables),
            LaunchExtra::Environment { fingerprint, bytes } => {
                launch.environment = Environment::without_variables(fingerprint, bytes);
            }
            LaunchExtra::Inheritance { declared } => {
                launch.environment.inheritance = Some(Inheritance { declared });
            }
            LaunchExtra::Output(pattern) => launch.output = Some(pattern),
            LaunchExtra::Error(pattern) => launch.error = Some(pattern),
            LaunchExtra::Attached => launch.attached = true,
            LaunchExtra::StdinPipe => launch.stdin = Stdin::Pipe,
            LaunchExtra::Terminal { rows, columns } => {
                launch.stdin = Stdin::Terminal { rows, columns }
            }
            LaunchExtra::Umask(umask) => launch.umask = Some(umask),
        }
    }
    launch
}
