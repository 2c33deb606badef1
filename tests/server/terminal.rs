//! `run` on a real pseudo-terminal.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::OpenOptionsExt;
use std::process::{Child, Command};
use std::sync::{Arc, Mutex};
use std::thread;

use nix::fcntl::OFlag;
use nix::pty::{posix_openpt, ptsname_r, unlockpt};
use nix::sys::signal::{Signal, kill};
use nix::sys::termios::{LocalFlags, Termios, tcgetattr};
use nix::unistd::Pid;
use rustix::termios::{Winsize, tcsetwinsize};

use crate::harness::{Server, UNTIL_GO, eventually};
use crate::stdin::{ONE_EVICTS_ANOTHER, ordinary_user};
use crate::with_agents::{OPTIONS, Proxy};

const ALLOTTER: &str = env!("CARGO_BIN_EXE_allotter");
const SHELL: &str = "env PS1=remote> bash --norc";

/// A program on its controlling terminal, and somebody who types there.
struct Terminal {
    child: Child,
    master: File,
    first_modes: Termios,
    /// What has been shown since the text that was last awaited.
    shown: Arc<Mutex<Vec<u8>>>,
}

impl Terminal {
    fn start(server: &Server, token: &str, words: &str) -> Self {
        let master = posix_openpt(OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_CLOEXEC).unwrap();
        unlockpt(&master).unwrap();
        let mut options = File::options();
        options.read(true).write(true).custom_flags(OFlag::O_NOCTTY.bits());
        let path = ptsname_r(&master).unwrap();
        let slave = || options.open(&path).unwrap();
        let master = File::from(OwnedFd::from(master));
        resize(&master, 24, 200);
        let first_modes = tcgetattr(&master).unwrap();
        let mut command: Command = server.program("setsid");
        command
            .arg("--ctty")
            .args(words.split(' '))
            .env("ALLOTTER_TOKEN", token)
            .env("TERM", "dumb");
        let child = command.stdin(slave()).stdout(slave()).stderr(slave()).spawn().unwrap();
        let shown = Arc::<Mutex<Vec<u8>>>::default();
        let (mut screen, all) = (master.try_clone().unwrap(), shown.clone());
        thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(length @ 1..) = screen.read(&mut buffer) {
                all.lock().unwrap().extend(&buffer[..length]);
            }
        });
        Self { child, master, first_modes, shown }
    }

    /// Returns at the shell's first prompt.
    fn remote_shell(server: &Server, token: &str, options: &str) -> Self {
        let terminal = Self::start(server, token, &format!("{ALLOTTER} run {options} {SHELL}"));
        terminal.expect("remote>");
        terminal
    }

    fn press(&self, keys: &str) {
        (&self.master).write_all(keys.as_bytes()).unwrap();
    }

    /// Returns what was shown before the text.
    #[track_caller]
    fn expect(&self, text: &str) -> String {
        eventually(text, || {
            let mut shown = self.shown.lock().unwrap();
            let at = shown.windows(text.len()).position(|part| part == text.as_bytes())?;
            let through: Vec<_> = shown.drain(..at + text.len()).collect();
            Some(String::from_utf8_lossy(&through[..at]).into())
        })
    }

    #[track_caller]
    fn answers(&self, line: &str, answer: &str) {
        self.press(&format!("{line}\r"));
        self.expect(answer);
    }

    fn has(&self, flag: LocalFlags) -> bool {
        tcgetattr(&self.master).unwrap().local_flags.contains(flag)
    }

    fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.child.id() as i32), signal).unwrap();
    }

    /// Checks that the terminal is left as it was found.
    #[track_caller]
    fn finish(&mut self) -> Option<i32> {
        let status = eventually("the program to exit", || self.child.try_wait().unwrap());
        assert_eq!(tcgetattr(&self.master).unwrap(), self.first_modes);
        status.code()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("last shown: {:?}", String::from_utf8_lossy(&self.shown.lock().unwrap()));
        }
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn resize(master: &File, rows: u16, columns: u16) {
    tcsetwinsize(master, Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 })
        .unwrap();
}

#[test]
fn srun_gives_rank_0_the_terminal_and_its_shell_can_start_steps() {
    let server = Server::start();
    server.set_local_cpus(2);
    let token = server.bearer().replace("Bearer ", "");
    let srun = format!("{ALLOTTER} slurm srun");
    let mut shell = Terminal::start(&server, &token, &format!("{srun} --pty -n2 {SHELL}"));
    shell.expect("remote>");
    shell.answers("echo rank $SLURM_PROCID of $SLURM_NTASKS > $(tty)", "rank 0 of 2\r\n");
    shell.answers(&format!("{srun} -i none -n1 -l printenv SLURM_STEP_ID"), "0: 1\r\n");
    shell.expect("remote>");
    shell.press("exit 7\r");
    assert_eq!(shell.finish(), Some(7));
}

#[test]
fn a_user_gets_a_shell_with_job_control_on_either_agent() {
    let server = Server::for_manager("");
    let _agents = ["a", "b"].map(|node| server.agent(&server.url, node));
    let (user, token) = ordinary_user(&server);
    for node in ["a", "b"] {
        let mut shell = Terminal::remote_shell(&server, &token, &format!("--prefer {node}"));
        shell
            .answers("echo $(id -un) on $ALLOTTER_NODE > $(tty)", &format!("{user} on {node}\r\n"));
        shell.answers("stty size", "24 200\r\n");
        resize(&shell.master, 50, 132);
        shell.answers("until stty size | grep -x '50 132'; do sleep 0.05; done", "50 132\r\n");

        shell.answers("sh -c 'echo $((6 * 7)); exec cat'", "42\r\n");
        shell.press("\x1a");
        shell.expect("Stopped");
        shell.expect("remote>");
        shell.answers("fg", "exec cat'\r\n");
        // Once as the echo, and once from the job.
        shell.answers("again", "again\r\nagain\r\n");
        shell.press("\x03");
        shell.expect("remote>");
        shell.answers("echo code $?", "code 130\r\n");
        shell.press("exit 7\r");
        assert_eq!(shell.finish(), Some(7));
    }
}

#[test]
fn the_terminal_is_restored_however_the_run_ends() {
    // A shell that sat out its grace would outlast the test.
    let server = Server::with_config("server.stop_grace = '10m'");
    server.set_local_cpus(8);
    for (signal, code) in
        [(Signal::SIGTERM, Some(143)), (Signal::SIGHUP, Some(129)), (Signal::SIGUSR1, None)]
    {
        let mut shell = Terminal::remote_shell(&server, &server.token, "--cpu 1");
        assert!(!shell.has(LocalFlags::ICANON));
        shell.signal(signal);
        assert_eq!(shell.finish(), code);
    }
    let mut shell = Terminal::remote_shell(&server, &server.token, "--name shell");
    shell.answers("sh -c 'echo $((6 * 7)); exec sleep 120'", "42\r\n");
    server.allotter("cancel shell").success();
    shell.expect("shell was cancelled");
    assert_ne!(shell.finish(), Some(0));

    let mut waiting =
        Terminal::start(&server, &server.token, &format!("{ALLOTTER} run --require rack=none sh"));
    waiting.expect("is waiting");
    waiting.press("\x03");
    assert_eq!(waiting.finish(), Some(130));
}

#[test]
fn a_run_in_the_background_or_with_its_output_in_a_file_gets_no_terminal() {
    let server = Server::start();
    let local = Terminal::start(&server, &server.token, "env PS1=local> bash --norc");
    local.expect("local>");
    local.answers(&format!("{ALLOTTER} run wc -c & wait $!; echo code $?"), "0\r\n");
    local.expect("code 0\r\n");

    local.answers(&format!("{ALLOTTER} run sh -c 'echo $((6 * 7)) >&2; cat' > out"), "42\r\n");
    local.press("typed\r\x04");
    local.expect("local>");
    assert_eq!(fs::read_to_string(server.path("out")).unwrap(), "typed\n");

    // It is moved to the background, and what is typed then is the shell's.
    let script = format!("echo $((6 * 7)) >&2; {UNTIL_GO}");
    local.answers(&format!("{ALLOTTER} run sh -c '{script}' > out"), "42\r\n");
    local.press("\x1a");
    local.expect("Stopped");
    local.answers("bg; echo $((7 * 7)); sleep 1; : > go; wait %1; echo code $?", "49\r\n");
    local.answers("echo $((8 * 8))", "code 0\r\n");
    local.expect("64\r\n");
}

#[test]
fn a_shell_outlasts_crashes_of_its_agent_and_server_and_no_secret_is_stored() {
    let mut server = Server::for_manager("");
    let proxy = Proxy::to(&server);
    let agent = server.agent(&proxy.url, "a");
    let mut shell = Terminal::remote_shell(&server, &server.token, "--cpu 1");
    shell.answers("read -s -p $((6 * 7))? word; echo length ${#word}", "42?");
    shell.press("hun");
    drop(agent);
    let _agent = server.agent(&proxy.url, "a");
    server.stop(Signal::SIGKILL);
    shell.press("ter2-secret");
    shell.expect("keys are not reaching the command");
    assert!(shell.has(LocalFlags::ISIG) && !shell.has(LocalFlags::ECHO));
    server.start_again(OPTIONS);
    proxy.mend(&server);
    shell.answers("", "length 14\r\n");

    let search = |text| server.program("grep").args(["-rqD", "skip", text, "."]).status().unwrap();
    assert_eq!((search("length 14").code(), search("2-secret").code()), (Some(0), Some(1)));
    shell.press("exit\r");
    assert_eq!(shell.finish(), Some(0));
}

#[test]
fn an_evicted_shell_starts_anew_without_the_keys_typed_meanwhile() {
    let server = Server::with_config(ONE_EVICTS_ANOTHER);
    let mut shell = Terminal::remote_shell(&server, &server.token, "--cpu 1");
    server.script("--priority 9 --detach", UNTIL_GO).output().unwrap();
    eventually("the usual modes", || shell.has(LocalFlags::ICANON).then_some(()));
    shell.answers("exit 3", "exit 3");
    server.write("go", "");
    shell.expect("remote>");
    eventually("raw mode", || (!shell.has(LocalFlags::ICANON)).then_some(()));
    shell.press("exit 4\r");
    assert_eq!(shell.finish(), Some(4));
}
