//! A job's script and its steps, on one node and on two.

use std::io::Write;
use std::net::TcpStream;

use nix::sys::signal::Signal;
use serde_json::json;

use super::Slurm;
use crate::harness::{Running, Server, UNTIL_GO, column, eventually, is_alive};

const WHERE: &str = "sh -c 'echo $SLURM_PROCID $SLURM_LOCALID $SLURM_NODEID $ALLOTTER_TASK'";

impl Slurm {
    /// The agents `n1` and `n2`, with 2 CPUs and 2 GPUs each.
    fn with_two_nodes() -> (Self, [Running; 2]) {
        let slurm = Self::on(Server::for_manager(""));
        let agents = ["n1", "n2"].map(|node| slurm.start_node(node));
        (slurm, agents)
    }

    fn start_node(&self, node: &str) -> Running {
        let options = format!("--data-dir {node} --resource cpu=2 --resource gpu=2");
        let mut command = self.agent_command(&self.url, node, &options);
        let agent =
            Running::start(command.env("CUDA_VISIBLE_DEVICES", format!("GPU-{node}a,GPU-{node}b")));
        agent.await_text("stderr", "this machine is the node");
        agent
    }

    fn start_script(&self, options: &str, script: &str) -> String {
        self.write("job.sh", &format!("#!/bin/bash\n{script}\n"));
        self.sbatch(&format!("-o out -e err {options} job.sh"))
    }

    /// The stdout and the stderr of a job that must finish.
    #[track_caller]
    fn run_script(&self, options: &str, script: &str) -> (String, String) {
        let state = self.await_end(&self.start_script(options, script));
        assert_eq!(state, "finished", "{}", self.read("err"));
        (self.read("out"), self.read("err"))
    }

    #[track_caller]
    fn await_file(&self, name: &str, words: &str) {
        eventually(&format!("{words} in {name}"), || {
            std::fs::read_to_string(self.path(name)).ok().filter(|text| text.contains(words))
        });
    }
}

#[test]
fn a_script_is_the_main_process_and_can_read_itself() {
    let slurm = Slurm::start();
    let script = "sleep 0 & wait; head -1 $0; echo $((SLURM_TASK_PID - $$)) $SLURM_JOB_PARTITION $ALLOTTER_QUEUE
        env | grep -c PAYLOAD; grep SigBlk /proc/self/status; exit 7";
    let id = slurm.start_script("", script);
    assert_eq!(slurm.await_end(&id), "failed");
    assert_eq!(
        slurm.read("out"),
        "#!/bin/bash\n0 default root.default\n0\nSigBlk:\t0000000000000000\n"
    );
    assert_eq!(slurm.read("err"), "");
    assert_eq!(column(&slurm.get(&format!("/v1/apps/@{id}/tasks")), "exit_code"), json!([7]));
    slurm.allotter(&format!("logs @{id}")).says(0, "stdout goes to");
}

#[test]
fn a_job_that_a_step_submits_has_none_of_that_steps_variables() {
    let slurm = Slurm::start();
    slurm.write("inner.sh", "#!/bin/sh\necho ${SLURM_NTASKS-} ${SLURM_STEP_ID-} ${SLURM_ARRAY_TASK_ID-} ${ALLOTTER_STEP-}.");
    slurm.run_script("-n2 -a 4", "srun -n1 sbatch -W -o inner inner.sh");
    assert_eq!(slurm.read("inner"), ".\n");
}

#[test]
fn an_output_file_that_cannot_be_opened_fails_the_job_and_its_log_says_why() {
    let slurm = Slurm::start();
    let id = slurm.sbatch("-o missing/%j --wrap 'touch ran'");
    assert_eq!(slurm.await_end(&id), "failed");
    slurm.allotter(&format!("logs @{id}")).says(0, "cannot open");
    assert!(!slurm.path("ran").exists());
}

#[test]
fn srun_gives_every_rank_its_input_and_returns_the_highest_code() {
    let slurm = Slurm::start();
    let script = "unset ${!SLURM_N*} SLURM_TASKS_PER_NODE
        seq 200000 > numbers; srun cksum < numbers | uniq -c | grep -c \"3 $(cksum < numbers)\"
        srun -n1 cat < numbers | cmp - numbers
        srun cat numbers | sort -n | uniq -c | awk '$1 == 3' | wc -l
        yes | srun -l -n2 sh -c 'printf $SLURM_STEP_ID' | sort
        srun -o 'rank.%s.%2t' printenv SLURM_PROCID; cat rank.4.02
        srun sh -c 'exit $((SLURM_PROCID / 2 * 5))'; echo $?
        srun -n1 missing; echo $?; srun -n4 true; echo $?";
    let (out, err) = slurm.run_script("-n3", script);
    assert_eq!(out, "1\n200000\n0: 3\n1: 3\n2\n5\n2\n1\n");
    for words in
        ["task 2: Exited with exit code 5", "execve(): missing: No such", "More processors"]
    {
        assert!(err.contains(words), "{err}");
    }
}

#[test]
fn exact_steps_run_side_by_side_and_wait_for_free_cpus() {
    let slurm = Slurm::start();
    let step = format!("srun -n1 --exact sh -c 'echo $SLURM_STEP_ID; {UNTIL_GO}'");
    let id = slurm.start_script("-n2", &format!("for i in 1 2 3; do {step} & done; wait"));
    slurm.await_file("err", "step creation temporarily disabled");
    eventually("two steps", || (slurm.read("out").lines().count() == 2).then_some(()));
    slurm.write("go", "");
    assert_eq!(slurm.await_end(&id), "finished");
    assert!(slurm.read("out").ends_with("2\n"));
}

#[test]
fn ranks_get_sruns_signals_and_end_with_it() {
    let slurm = Slurm::start();
    let rank = "trap \"echo heard\" USR1; setsid sh -c \"echo \\$\\$ > stray; exec sleep 120\" &
        echo $$ > rank; while :; do sleep 0.05; done";
    let script = format!(
        "srun -n1 sh -c '{rank}' & echo $! > srun; wait
        srun -K sh -c '[ $SLURM_PROCID = 1 ] || exec sleep 120; exit 3'; echo $?; {UNTIL_GO}"
    );
    let id = slurm.start_script("-n2", &script);
    let [srun, rank, stray] = ["srun", "rank", "stray"].map(|name| slurm.process_in(name));
    nix::sys::signal::kill(srun, Signal::SIGUSR1).unwrap();
    slurm.await_file("out", "heard");
    nix::sys::signal::kill(srun, Signal::SIGKILL).unwrap();
    eventually("the step to go", || (!is_alive(rank) && !is_alive(stray)).then_some(()));
    slurm.await_file("out", "143");
    slurm.allotter(&format!("cancel @{id}")).success();
    assert_eq!(slurm.await_end(&id), "cancelled");
    assert!(slurm.read("err").contains(&format!("*** JOB {id} ON ")));
}

#[test]
fn srun_outside_a_job_runs_its_ranks_as_one() {
    let slurm = Slurm::start();
    assert_eq!(slurm.sh("echo in | srun -l -n2 cat | sort").success(), "0: in\n1: in\n");
    slurm.sh("srun sh -c 'exit 9'").says(9, "task 0: Exited with exit code 9");
    slurm.sh("srun --mpi=pmix true").says(255, "process manager interface");
    slurm.sh("srun --jobid=1 true").says(1, "--jobid");
}

#[test]
fn a_step_spans_the_jobs_nodes_and_each_rank_sees_its_own_nodes_gpus() {
    let (slurm, _agents) = Slurm::with_two_nodes();
    let script = format!(
        "[ $1 ] && exec echo copy
        srun {WHERE} | sort; srun -m cyclic -n3 {WHERE} | sort; srun -r1 -n1 -N1 {WHERE}
        srun -n2 printenv CUDA_VISIBLE_DEVICES | sort; srun -n2 printenv ALLOTTER_TOKEN | sort -u | wc -l
        srun -w n2 -N1 -n2 --gpus-per-task=1 printenv CUDA_VISIBLE_DEVICES | sort
        srun -r1 -n1 -N1 srun --overlap -n2 echo nested | wc -l; srun -n2 bash $0 again
        seq 300000 > numbers; srun -r1 -n1 -N1 cat < numbers | cmp - numbers
        echo ${{RANK-}} ${{MASTER_ADDR-}} $SLURM_TASKS_PER_NODE"
    );
    let (out, err) = slurm.run_script("-N2 --ntasks-per-node=2 --gres=gpu:2", &script);
    let layouts = "0 0 0 0\n1 1 0 0\n2 0 1 1\n3 1 1 1\n0 0 0 0\n1 0 1 1\n2 1 0 0\n0 0 0 1\n";
    let gpus = "GPU-n1a,GPU-n1b\nGPU-n2a,GPU-n2b\n2\nGPU-n2a\nGPU-n2b\n";
    assert_eq!((out, err), (format!("{layouts}{gpus}2\ncopy\ncopy\n2(x2)\n"), String::new()));
}

#[test]
fn strangers_at_the_jobs_port_do_not_hold_up_a_step() {
    let (slurm, _agents) = Slurm::with_two_nodes();
    let port =
        "tr '\\0' '\\n' < /proc/$(echo $0 | cut -d/ -f3)/environ | sed -n 's/^MASTER_PORT=//p'";
    let script = format!("srun true; {port} > port; {UNTIL_GO}; srun true; srun echo ran");
    let id = slurm.start_script("-N2", &script);
    slurm.await_file("port", "\n");
    let address = format!("127.0.0.1:{}", slurm.read("port").trim());
    let mut strangers: Vec<_> = (0..200).map(|_| TcpStream::connect(&address).unwrap()).collect();
    strangers[199].write_all(b"GET / HTTP/1.0\r\n\r\n").unwrap();
    slurm.write("go", "");
    assert_eq!(slurm.await_end(&id), "finished");
    assert_eq!(slurm.read("out"), "ran\nran\n");
}

#[test]
fn a_step_outlives_a_restart_of_an_agent_and_gets_one_sigterm_when_its_job_is_cancelled() {
    let (slurm, [_first, mut second]) = Slurm::with_two_nodes();
    let rank = format!(
        "trap \"echo term; : > term.$SLURM_PROCID\" TERM; echo up $SLURM_PROCID; {UNTIL_GO}; echo on $SLURM_PROCID
        until [ -e term.$SLURM_PROCID ]; do sleep 0.05; done; sleep 1.5; echo saved"
    );
    let id = slurm.start_script("-N2", &format!("srun sh -c '{rank}'"));
    slurm.await_file("out", "up 0");
    slurm.await_file("out", "up 1");
    second.signal(Signal::SIGKILL);
    second.finish();
    let _second = slurm.start_node("n2");
    slurm.write("go", "");
    slurm.await_file("out", "on 0");
    slurm.await_file("out", "on 1");
    slurm.allotter(&format!("cancel @{id}")).success();
    assert_eq!(slurm.await_end(&id), "cancelled");
    assert!(slurm.read("out").ends_with("term\nterm\nsaved\nsaved\n"), "{}", slurm.read("out"));
}

#[test]
fn a_job_that_runs_again_has_all_of_its_nodes() {
    let (slurm, _agents) = Slurm::with_two_nodes();
    let script = "srun sh -c 'echo ${SLURM_RESTART_COUNT-0}'
        [ $SLURM_RESTART_COUNT ] || { echo $PPID > supervisor; sleep 120; }";
    let id = slurm.start_script("-N2 --open-mode=append", script);
    nix::sys::signal::kill(slurm.process_in("supervisor"), Signal::SIGTERM).unwrap();
    assert_eq!(slurm.await_end(&id), "finished");
    assert_eq!(slurm.read("out"), "0\n0\n1\n1\n");
}

#[test]
fn a_job_runs_again_when_its_second_node_shuts_down_under_a_step() {
    let (slurm, _agents) = Slurm::with_two_nodes();
    // Rank 0 fails once its peer has gone, as a collective does.
    let script = "[ $SLURM_RESTART_COUNT ] && exit
        srun sh -c 'if [ $SLURM_PROCID = 1 ]; then
            trap \"touch go; exit 1\" TERM; cut -d\" \" -f4 /proc/$PPID/stat > supervisor; sleep 120 & wait
        else until [ -e go ]; do sleep 0.01; done; exit 1; fi'";
    let id = slurm.start_script("-N2", script);
    nix::sys::signal::kill(slurm.process_in("supervisor"), Signal::SIGTERM).unwrap();
    assert_eq!(slurm.await_end(&id), "finished");
}

#[test]
fn a_step_that_loses_a_node_leaves_the_jobs_end_to_the_scheduler() {
    let (slurm, _agents) = Slurm::with_two_nodes();
    let script =
        "srun sh -c '[ $SLURM_PROCID = 0 ] || { echo $PPID > server; sleep 120; }'; touch after";
    let id = slurm.start_script("-N2", script);
    nix::sys::signal::kill(slurm.process_in("server"), Signal::SIGKILL).unwrap();
    assert_eq!(slurm.await_end(&id), "failed");
    assert!(!slurm.path("after").exists(), "{}", slurm.read("err"));
}

#[test]
fn steps_side_by_side_get_their_own_gpus_of_a_job_that_has_some_for_each_task() {
    let (slurm, _agents) = Slurm::with_two_nodes();
    let show = "printenv CUDA_VISIBLE_DEVICES";
    let step = format!(
        "srun -n1 --exact sh -c '{show} >> seen; until [ $(wc -l < seen) = 2 ]; do sleep 0.01; done'"
    );
    let script = format!("{step} & {step} & wait; sort seen; srun {show}");
    let (out, _) = slurm.run_script("-w n1 -n2 --gpus-per-task=1", &script);
    assert_eq!(out, "GPU-n1a\nGPU-n1b\nGPU-n1a,GPU-n1b\nGPU-n1a,GPU-n1b\n");
}

#[test]
fn ranks_have_sruns_limits_and_may_read_their_input_in_turn() {
    let script = "ulimit -Sn 555; srun -n1 sh -c 'ulimit -n'
        seq 200000 | srun sh -c '[ $SLURM_PROCID = 0 ] || until [ -e go ]; do sleep 0.01; done; wc -l; touch go'
        SLURM_MPI_TYPE=pmix srun true || srun --begin=now true || echo refused";
    assert_eq!(Slurm::start().run_script("-n2", script).0, "555\n200000\n200000\nrefused\n");
}
