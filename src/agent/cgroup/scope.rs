//! Asks systemd for a delegated scope for the tasks, under cgroup version 2.
//!
//! A service's own cgroup will not do. Version 252 cannot start a service whose cgroup still has
//! limited children, and later versions take the limits away. A shell's cgroup is shared, and is not
//! its user's to change.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use miette::{IntoDiagnostic, Result, WrapErr, miette};
use nix::unistd::{User, geteuid};
use procfs::process::Process;

use super::{
    AGENTS_LEAF, Cgroup, MOUNT, PROCESSES, SUBTREE_CONTROL, about, delegate, enable_limits, read,
    set,
};
use crate::agent::made_up_id;

const START_WAIT: Duration = Duration::from_secs(30);
const START_POLL: Duration = Duration::from_millis(5);

/// Runs until the directory `$0` has gone.
const AWAIT_REMOVAL: &str = r#"trap '' HUP; while [ -d "$0" ]; do sleep 5; done"#;

/// The cgroup of a service or of a scope.
#[derive(Debug)]
pub(super) struct Unit(PathBuf);

impl Unit {
    /// The unit whose cgroup is `folder`. `None` without systemd, or for a cgroup that somebody
    /// made beneath a unit's.
    pub fn at(folder: &Path) -> Option<Self> {
        let is_unit = folder.extension().is_some_and(|kind| kind == "service" || kind == "scope");
        (is_unit && Path::new("/run/systemd/system").exists()).then(|| Self(folder.into()))
    }

    /// The cgroup that the tasks of an agent in this unit go under.
    pub fn scope_for_tasks(&self) -> io::Result<PathBuf> {
        let is_root = geteuid().is_root();
        if self.is_service() && !(is_root && self.user_manager().is_some()) {
            // The agent stays, so that systemd can stop it and the journal knows whose log it writes.
            return self.scope_beside();
        }
        if self.property_of(self.name(), "Delegate")? == "yes" && delegate(&self.0).is_ok() {
            return Ok(self.0.clone());
        }
        self.move_to_new_scope()
    }

    /// Each start of the service finds the same scope, which an idle process keeps from ending.
    fn scope_beside(&self) -> io::Result<PathBuf> {
        let (service, name) = (self.name(), self.name_of_scope());
        let scope = match self.property_of(&name, "ControlGroup")?.strip_prefix('/') {
            Some(known) => Path::new(MOUNT).join(known),
            None if !geteuid().is_root() && self.user_manager().is_none() => {
                return Err(io::Error::other(format!(
                    "{service} does not run as root, and `allotter scope` has made it no scope"
                )));
            }
            None => {
                let slice = format!("--slice={}", self.property_of(service, "Slice")?);
                // At shutdown the agent stops first, and starts no task in a scope that is stopping.
                start_scope(&name, &[slice, format!("--property=Before={service}")])?.0
            }
        };
        // Moving a process takes the right to write in the cgroup above both its places.
        let above = self.0.ancestors().find(|folder| scope.starts_with(folder));
        let shared = above.unwrap_or(&self.0).join(PROCESSES);
        File::options().write(true).open(&shared).map_err(|error| about(&shared, &error))?;
        Ok(scope)
    }

    /// The scope ends with the agent and the last of its tasks.
    fn move_to_new_scope(&self) -> io::Result<PathBuf> {
        let name = format!("allotter-{}.scope", made_up_id());
        let (scope, mut first_process) = start_scope(&name, &self.limits())?;
        let moved = self.move_into(&scope);
        first_process.kill()?;
        first_process.wait()?;
        moved.map(|()| scope)
    }

    fn move_into(&self, scope: &Path) -> io::Result<()> {
        let leaf = scope.join(AGENTS_LEAF);
        let scope = Self(scope.into());
        let Some(manager) = scope.user_manager().filter(|_| self.user_manager().is_none()) else {
            return set(&leaf, PROCESSES, 0);
        };
        // The user's manager stops its scopes once no login session has a process left.
        in_background("sh").args(["-c", AWAIT_REMOVAL]).arg(&scope.0).spawn()?;
        // Only the system's manager may take a process out of a login session.
        let within = Path::new("/").join(leaf.strip_prefix(manager).map_err(io::Error::other)?);
        let mut call = Command::new("busctl");
        call.args(["call", "org.freedesktop.systemd1", "/org/freedesktop/systemd1"]);
        call.args(["org.freedesktop.systemd1.Manager", "AttachProcessesToUnit", "ssau"]);
        call.arg(name_of(manager)).arg(within).args(["1", &std::process::id().to_string()]);
        answer_of(&mut call).map(drop)
    }

    /// The unit's limits as options of `systemd-run`, so that an agent does not shed them by
    /// leaving the unit.
    fn limits(&self) -> Vec<String> {
        let memory = read(&self.0, "memory.max").trim().parse::<u64>().ok();
        let percent =
            read(&self.0, "cpu.max").trim().split_once(' ').and_then(|(quota, period)| {
                (quota.parse::<u64>().ok()? * 100).checked_div(period.parse().ok()?)
            });
        let memory = memory.map(|bytes| format!("--property=MemoryMax={bytes}"));
        let cpu = percent.map(|percent| format!("--property=CPUQuota={}%", percent.max(1)));
        memory.into_iter().chain(cpu).collect()
    }

    /// A property of another unit of the same systemd manager.
    fn property_of(&self, unit: &str, property: &str) -> io::Result<String> {
        let mut show = Command::new("systemctl");
        show.args(self.user_manager().map(|_| "--user"));
        show.args(["show", "--property", property, "--value", "--", unit]);
        Ok(answer_of(&mut show)?.trim().into())
    }

    /// The account will be able to move any process of the slice into a cgroup of its own.
    fn hand_scope_to(&self, user: &User) -> io::Result<()> {
        for member in fs::read_dir(self.slice())? {
            let member = member?.path();
            if member.is_dir() && member != self.0 && name_of(&member) != self.name_of_scope() {
                return Err(io::Error::other(format!(
                    "{} shares its slice with {}. It needs a `Slice=` of its own, which takes \
                    effect at a restart without tasks",
                    self.name(),
                    name_of(&member)
                )));
            }
        }
        let scope = self.scope_beside()?;
        let leaf = scope.join(AGENTS_LEAF);
        let files = [&scope, &leaf, self.slice()].map(|folder| folder.join(PROCESSES));
        for path in files.iter().chain([&scope, &scope.join(SUBTREE_CONTROL)]) {
            chown(path, Some(user.uid.as_raw()), None).map_err(|error| about(path, &error))?;
        }
        Ok(())
    }

    fn is_service(&self) -> bool {
        self.name().ends_with(".service")
    }

    /// The cgroup of the user's manager, if the unit is not the system's.
    fn user_manager(&self) -> Option<&Path> {
        self.slice().ancestors().find(|folder| name_of(folder).starts_with("user@"))
    }

    fn name(&self) -> &str {
        name_of(&self.0)
    }

    fn name_of_scope(&self) -> String {
        format!("{}-tasks.scope", self.name().trim_end_matches(".service").replace('@', "-"))
    }

    fn slice(&self) -> &Path {
        self.0.parent().unwrap_or(&self.0)
    }
}

/// Runs as root before a service that runs under `account`, which systemd would refuse a scope.
pub fn prepare_scope(account: &str) -> Result<()> {
    let user = User::from_name(account).into_diagnostic()?;
    let user = user.ok_or_else(|| miette!("there is no account {account:?}"))?;
    let Some(service) = own_service()? else { return Ok(()) };
    service.hand_scope_to(&user).into_diagnostic().wrap_err("cannot make a scope for the tasks")
}

/// Runs after a service has stopped, so that it can start again even if tasks still run in its own
/// cgroup, for want of a scope. The agent then sets their limits again.
pub fn release_service() -> Result<()> {
    let Some(Unit(folder)) = own_service()? else { return Ok(()) };
    for controller in read(&folder, SUBTREE_CONTROL).split_whitespace() {
        set(&folder, SUBTREE_CONTROL, format!("-{controller}")).into_diagnostic()?;
    }
    Ok(())
}

/// The service that this process runs in. `None` under cgroup version 1, where tasks need no scope.
fn own_service() -> Result<Option<Unit>> {
    let Cgroup::V2(own) = Cgroup::own().into_diagnostic()? else { return Ok(None) };
    let service = Unit::at(&own).filter(|unit| unit.is_service() && geteuid().is_root());
    service.map(Some).ok_or_else(|| miette!("only a systemd service can run this, and as root"))
}

/// Root asks the system's manager, and any other account its own. Returns the scope's cgroup, ready
/// for limited children, and the idle process without which there could be no scope.
fn start_scope(name: &str, options: &[String]) -> io::Result<(PathBuf, Child)> {
    let mut command = in_background("systemd-run");
    if geteuid().is_root() {
        // At shutdown, tasks are stopped while they can still write a checkpoint, and while a
        // supervisor without root can still ask systemd whether this is a shutdown.
        command.arg("--property=After=network.target remote-fs.target dbus.service dbus.socket");
    } else {
        command.arg("--user");
    }
    command.args(["--scope", "--quiet", "--collect", "--no-ask-password", "--unit", name]);
    command.args(["--description=Allotter tasks", "-p", "Delegate=yes", "-p", "TasksMax=infinity"]);
    command.args(options);
    let spawned = command.args(["sleep", "infinity"]).stderr(Stdio::piped()).spawn();
    let mut idle = spawned.map_err(|error| about(Path::new("systemd-run"), &error))?;
    let started = await_scope(&mut idle, name).and_then(|scope| {
        let leaf = scope.join(AGENTS_LEAF);
        fs::create_dir_all(&leaf).map_err(|error| about(&leaf, &error))?;
        set(&leaf, PROCESSES, idle.id())?;
        enable_limits(&scope).map(|()| scope)
    });
    if started.is_err() {
        let _ = idle.kill().and_then(|()| idle.wait());
    }
    Ok((started?, idle))
}

/// `systemd-run` becomes its command once the scope has started.
fn await_scope(idle: &mut Child, name: &str) -> io::Result<PathBuf> {
    let process = Process::new(idle.id().cast_signed()).map_err(io::Error::other)?;
    let started = Instant::now();
    while started.elapsed() < START_WAIT {
        if idle.try_wait()?.is_some() {
            let said = idle.stderr.take().map(io::read_to_string).transpose()?.unwrap_or_default();
            return Err(io::Error::other(format!("systemd gives no scope: {}", said.trim())));
        }
        if process.stat().is_ok_and(|stat| stat.comm == "sleep")
            && let Ok(Cgroup::V2(scope)) = Cgroup::of(&process)
            && name_of(&scope).ends_with(name)
        {
            return Ok(scope);
        }
        std::thread::sleep(START_POLL);
    }
    Err(io::Error::new(ErrorKind::TimedOut, "systemd has not started the scope"))
}

/// Out of reach of the agent's terminal, and without its token.
fn in_background(program: &str) -> Command {
    let kept = ["PATH", "XDG_RUNTIME_DIR", "DBUS_SESSION_BUS_ADDRESS"];
    let kept = kept.into_iter().filter_map(|name| Some((name, std::env::var_os(name)?)));
    let mut command = Command::new(program);
    command.env_clear().envs(kept).current_dir("/").process_group(0);
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    command
}

fn answer_of(command: &mut Command) -> io::Result<String> {
    let program = PathBuf::from(command.get_program());
    let output = command.output().map_err(|error| about(&program, &error))?;
    if !output.status.success() {
        let said = String::from_utf8_lossy(&output.stderr);
        return Err(about(&program, &io::Error::other(said.trim())));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into())
}

fn name_of(folder: &Path) -> &str {
    folder.file_name().and_then(OsStr::to_str).unwrap_or_default()
}
