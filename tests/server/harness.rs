//! An account with its own home directory, and a server in it.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::ops::Deref;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};
use tempfile::TempDir;
use ureq::http::{Request, Response};

const DEADLINE: Duration = Duration::from_secs(60);

/// One task at a time, whatever the machine has.
pub const ONE_AT_A_TIME: &str = "[[queue]]\nname = 'root.default'\nmax = { slots = 1 }";

/// For a task that has to be killed.
pub const SHORT_GRACE: &str = "server.stop_grace = '2s'";

/// Runs until the file `go` exists, or for about a minute.
pub const UNTIL_GO: &str = "for i in $(seq 1200); do [ -e go ] && break; sleep 0.05; done";

#[track_caller]
pub fn eventually<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(start.elapsed() < DEADLINE, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

pub fn is_alive(process: Pid) -> bool {
    let stat = fs::read_to_string(format!("/proc/{process}/stat")).unwrap_or_default();
    kill(process, None).is_ok() && !stat.contains(") Z ")
}

/// A shell whose child is stopped between `vfork` and `exec` stays in the state D, with its own stop pending.
pub fn is_paused(process: Pid) -> bool {
    let status = procfs::process::Process::new(process.as_raw()).and_then(|it| it.status());
    status.is_ok_and(|status| {
        let is_stop_pending = status.shdpnd >> (Signal::SIGSTOP as i32 - 1) & 1 == 1;
        status.state.starts_with('T') || status.state.starts_with('D') && is_stop_pending
    })
}

#[derive(Debug)]
pub struct Finished {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    #[track_caller]
    pub fn success(self) -> String {
        assert_eq!(self.code, Some(0), "{self:?}");
        self.stdout
    }

    /// Reports are wrapped to the terminal, so line breaks are ignored.
    #[track_caller]
    pub fn says(&self, code: i32, words: &str) {
        let said: Vec<_> = self.stderr.split_whitespace().filter(|&word| word != "│").collect();
        assert!(self.code == Some(code) && said.join(" ").contains(words), "{self:?}");
    }
}

/// A started command, with its output going to files. It is killed if the test ends first.
pub struct Running {
    pub child: Child,
    output: TempDir,
}

impl Running {
    pub fn start(command: &mut Command) -> Self {
        Self::start_with_stdout(command, None)
    }

    pub fn start_with_stdout(command: &mut Command, stdout: Option<Stdio>) -> Self {
        Self::start_with(command, Stdio::null(), stdout)
    }

    pub fn start_with(command: &mut Command, stdin: Stdio, stdout: Option<Stdio>) -> Self {
        let output = TempDir::new().unwrap();
        let file = |name| Stdio::from(File::create(output.path().join(name)).unwrap());
        command.stdin(stdin).stdout(stdout.unwrap_or(file("stdout"))).stderr(file("stderr"));
        Self { child: command.spawn().unwrap(), output }
    }

    pub fn bytes(&self, stream: &str) -> Vec<u8> {
        fs::read(self.output.path().join(stream)).unwrap()
    }

    pub fn text(&self, stream: &str) -> String {
        String::from_utf8_lossy(&self.bytes(stream)).into()
    }

    #[track_caller]
    pub fn await_text(&self, stream: &str, words: &str) {
        eventually(words, || self.text(stream).contains(words).then_some(()));
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.child.id() as i32), signal).unwrap();
    }

    #[track_caller]
    pub fn finish(&mut self) -> Finished {
        let code = eventually("the command to exit", || self.child.try_wait().unwrap()).code();
        Finished { code, stdout: self.text("stdout"), stderr: self.text("stderr") }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub struct Account(TempDir);

/// Tasks outlive their server and their agent, so each supervisor is told that its lease is over for good.
impl Drop for Account {
    fn drop(&mut self) {
        let home = glob::Pattern::escape(&self.0.path().to_string_lossy());
        let mut options = File::options();
        options.write(true).custom_flags(nix::libc::O_NONBLOCK);
        let start = Instant::now();
        for control_pipe in glob::glob(&format!("{home}/**/runs/*/leash")).unwrap().flatten() {
            while let Ok(mut control_pipe) = options.open(&control_pipe)
                && start.elapsed() < DEADLINE
            {
                let _ = control_pipe
                    .write_all(b"{\"lease\":{\"stop_at\":0,\"kill_at\":0}}\n\"revoke\"\n");
                std::thread::sleep(Duration::from_millis(10));
            }
        }
    }
}

impl Account {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().canonicalize().unwrap().join(name)
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::write(self.path(name), text).unwrap();
    }

    pub fn program(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.0.path()).env_clear().env("HOME", self.path(""));
        command.env("PATH", std::env::var_os("PATH").unwrap());
        command
    }

    /// `allotter` with these words.
    pub fn command(&self, words: &str) -> Command {
        let mut command = self.program(env!("CARGO_BIN_EXE_allotter"));
        command.args(words.split_whitespace());
        command
    }

    #[track_caller]
    pub fn allotter(&self, words: &str) -> Finished {
        Running::start(&mut self.command(words)).finish()
    }

    /// The line of a command's table that starts with `name`, with single spaces.
    #[track_caller]
    pub fn row(&self, command: &str, name: &str) -> String {
        let table = self.allotter(command).success();
        let mut rows = table.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
        rows.find(|cells| cells[0] == name).unwrap_or_else(|| panic!("{table}")).join(" ")
    }

    /// A queue's [row](Account::row), without its past share, which changes with the clock.
    #[track_caller]
    pub fn queue_row(&self, name: &str) -> String {
        let row = self.row("queues", name);
        let (shares, rest): (Vec<_>, Vec<_>) = row.split(' ').partition(|cell| cell.ends_with('%'));
        assert_eq!(shares.len(), 1, "{row}");
        rest.join(" ")
    }

    /// `allotter run` of a shell script.
    pub fn script(&self, options: &str, script: &str) -> Command {
        let mut command = self.command(&format!("run {options} -- sh -c"));
        command.arg(script);
        command
    }

    /// Returns the server's process and URL once it is ready.
    pub fn serve(&self, options: &str) -> (Running, String) {
        let mut command = self.command(&format!("serve --listen 127.0.0.1:0 {options}"));
        command.env("TMPDIR", self.path(""));
        let mut process =
            Running::start(command.env("ALLOTTER_TOKEN", "the-servers").env("SERVERS_SECRET", "1"));
        let url = eventually("the server to listen", || {
            let log = process.text("stderr");
            assert!(process.child.try_wait().unwrap().is_none(), "{log}");
            Some(log.split_once("listening on ")?.1.split_once(',')?.0.to_owned())
        });
        (process, url)
    }

    /// The id that a task wrote to this file.
    pub fn process_in(&self, name: &str) -> Pid {
        let read = || fs::read_to_string(self.path(name)).ok()?.strip_suffix('\n')?.parse().ok();
        Pid::from_raw(eventually(name, read))
    }
}

pub struct Server {
    pub process: Running,
    pub url: String,
    pub token: String,
    account: Account,
}

impl Deref for Server {
    type Target = Account;

    fn deref(&self) -> &Account {
        &self.account
    }
}

impl Server {
    pub const DATA_DIR: &str = ".local/state/allotter";

    pub fn start() -> Self {
        Self::start_in(Account::new(), "")
    }

    pub fn with_config(config: &str) -> Self {
        Self::configured(config, "")
    }

    /// With no node of its own.
    pub fn for_manager(config: &str) -> Self {
        Self::configured(config, "--no-local-node")
    }

    fn configured(config: &str, options: &str) -> Self {
        let account = Account::new();
        account.write("config.toml", config);
        Self::start_in(account, &format!("--config config.toml {options}"))
    }

    pub fn start_in(account: Account, options: &str) -> Self {
        let (process, url) = account.serve(options);
        let token = fs::read_to_string(account.path(Self::DATA_DIR).join("admin.token")).unwrap();
        Self { process, url, token: token.trim().into(), account }
    }

    pub fn stop(&mut self, signal: Signal) -> Finished {
        self.process.signal(signal);
        self.process.finish()
    }

    /// On another port.
    pub fn start_again(&mut self, options: &str) {
        (self.process, self.url) = self.account.serve(options);
    }

    /// `call` is a method and a path. No token is added.
    pub fn send(
        &self,
        call: &str,
        headers: &[(&str, &str)],
        body: &[u8],
    ) -> Response<impl Read + use<>> {
        let (method, path) = call.split_once(' ').unwrap();
        let request = Request::builder().method(method).uri(format!("{}{path}", self.url));
        let request =
            headers.iter().fold(request, |request, &(name, value)| request.header(name, value));
        let config = ureq::Agent::config_builder().proxy(None).http_status_as_error(false);
        let agent = config.timeout_global(Some(DEADLINE)).build().new_agent();
        agent.run(request.body(body).unwrap()).unwrap().map(ureq::Body::into_reader)
    }

    pub fn bearer(&self) -> String {
        format!("Bearer {}", self.token)
    }

    pub fn text(&self, call: &str, body: &str) -> Response<String> {
        let response = self.send(call, &[("Authorization", &self.bearer())], body.as_bytes());
        response.map(|body| std::io::read_to_string(body).unwrap())
    }

    #[track_caller]
    pub fn call(&self, call: &str, body: Value) -> Value {
        let response =
            self.text(call, &if body.is_null() { String::new() } else { body.to_string() });
        assert_eq!(response.status(), 200, "{}", response.body());
        serde_json::from_str(response.body()).unwrap()
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.call(&format!("GET {path}"), Value::Null)
    }

    /// As [`Server::get`], without the queues' past shares, which change with the clock.
    #[track_caller]
    pub fn get_steady(&self, path: &str) -> Value {
        let mut answer = self.get(path);
        if path == "/v1/queues" {
            for queue in answer["items"].as_array_mut().unwrap() {
                assert!(queue["past_share"].take().is_f64(), "{queue}");
            }
        }
        answer
    }

    /// The value of a series, which is given with its labels.
    pub fn metric(&self, series: &str) -> Option<f64> {
        let text = self.text("GET /metrics", "").into_body();
        text.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
    }

    /// Adds the node `n`, for tasks without a command.
    pub fn add_cpus(&self, cpu: u32) {
        self.call("POST /v1/nodes", json!([{"name": "n", "resources": {"cpu": cpu}}]));
    }

    /// Gives the local node this many, whatever the machine has, and returns its name.
    pub fn set_local_cpus(&self, cpu: u32) -> String {
        let name = self.get("/v1/nodes")["items"][0]["name"].as_str().unwrap().to_owned();
        self.call(&format!("PUT /v1/nodes/{name}/resources"), json!({"cpu": cpu}));
        name
    }

    #[track_caller]
    pub fn submit(&self, app: Value) -> Value {
        self.call("POST /v1/apps", json!([app]))["items"][0].take()
    }

    /// Checks that the call is refused with a problem, and returns that.
    #[track_caller]
    pub fn refused(&self, call: &str, body: &str, status: u16) -> Value {
        let response = self.text(call, body);
        assert_eq!(response.status(), status, "{call} {body}: {}", response.body());
        assert_eq!(response.headers()["content-type"], "application/problem+json");
        serde_json::from_str(response.body()).unwrap()
    }

    #[track_caller]
    pub fn await_app(&self, name: &str, key: &str, value: impl Into<Value>) -> Value {
        let value = value.into();
        eventually(&format!("{name} to have {key} {value}"), || {
            let app: Value =
                serde_json::from_str(self.text(&format!("GET /v1/apps/{name}"), "").body())
                    .unwrap();
            (app[key] == value).then_some(app)
        })
    }
}

/// An app of tasks that take one CPU each and have no command.
pub fn app(name: &str, queue: &str, count: u32) -> Value {
    json!({"name": name, "queue": queue, "tasks": [{"count": count, "resources": {"cpu": 1}}]})
}

/// The object with these keys set as well.
pub fn with(mut object: Value, keys: Value) -> Value {
    object.as_object_mut().unwrap().extend(keys.as_object().unwrap().clone());
    object
}

/// One key of each item in a list.
pub fn column(list: &Value, key: &str) -> Value {
    list.get("items")
        .unwrap_or(list)
        .as_array()
        .unwrap()
        .iter()
        .map(|item| item[key].clone())
        .collect()
}
