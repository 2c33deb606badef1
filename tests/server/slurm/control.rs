//! `scancel`, `sinfo`, `scontrol`, `sacctmgr` and `sshare`.

use nix::sys::signal::Signal;

use super::Slurm;
use crate::harness::{Running, Server, UNTIL_GO, eventually};
use crate::signals::{await_lines, family};

const QUEUES: &str = "queue = [
    { name = 'root.default' },
    { name = 'root.physics', weight = 3, max = { cpu = 6 } },
    { name = 'root.physics.long', max_time_limit = '48h', default_time_limit = '90m' },
]";

impl Slurm {
    #[track_caller]
    fn prints(&self, line: &str, expected: &str) {
        assert_eq!(self.sh(line).success(), expected, "{line}");
    }

    #[track_caller]
    fn soon_prints(&self, line: &str, expected: &str) {
        eventually(&format!("`{line}` to print {expected:?}"), || {
            (self.sh(line).success() == expected).then_some(())
        });
    }

    /// The start of a line whose commands act as this user.
    fn as_user(&self, user: &str) -> String {
        let token = self.allotter(&format!("token create {user}")).success();
        format!("export ALLOTTER_SERVER={} ALLOTTER_TOKEN={};", self.url, token.trim())
    }
}

const LIVE: &str = "squeue -h -r -S i -o %i | xargs";

#[test]
fn scancel_takes_ids_elements_and_filters() {
    let slurm = Slurm::with_config(QUEUES);
    for options in ["-a 1-9:2", "-J a", "-J a -p long", "-J b", "-J b", "-a 0-2"] {
        slurm.sbatch(&format!("-H {options} --wrap true"));
    }
    for (words, left) in [
        ("1_3 '1_[7-8]' 1_2 99", "1_1 1_5 1_9 2 3 4 5 6_0 6_1 6_2"),
        ("$(squeue -h -j 1_9 -o %A) 6 --clusters=all", "1_1 1_5 2 3 4 5"),
        ("-n a -A physics", "1_1 1_5 2 4 5"),
        ("-t running --me", "1_1 1_5 2 4 5"),
        ("-n b 2,4", "1_1 1_5 2 5"),
        ("-u $(id -un) -t PD -p default", ""),
    ] {
        let finished = slurm.sh(&format!("scancel {words} 2>&1; {LIVE}"));
        assert_eq!(finished.success().trim_end(), left, "{words}");
    }
    assert_eq!(slurm.await_end("1"), "cancelled");
}

#[test]
fn scancel_takes_only_the_running_elements_that_a_filter_chooses() {
    let slurm = Slurm::start();
    slurm.sbatch("-a 0-2 -c 4 --wrap 'sleep 100'");
    slurm.soon_prints("squeue -h -t r -o %i", "1_0\n");
    slurm.prints("scancel -w elsewhere; squeue -h -t r -o %i", "1_0\n");
    slurm.sh("scancel -w $(sinfo -h -o %N)").success();
    slurm.soon_prints("squeue -h -r -S i -o '%i %t'", "1_1 R\n1_2 PD\n");
    slurm.sh("scancel 1").success();
    assert_eq!(slurm.await_end("1"), "cancelled");
}

#[test]
fn scancel_fails_where_slurms_does_and_goes_on_past_the_jobs_of_others() {
    let slurm = Slurm::start();
    let bob = slurm.as_user("bob");
    slurm.sbatch("-H --wrap true");
    slurm
        .sh(&format!("{bob} sbatch -H --wrap true; scancel -n wrap -t pd; sbatch -H --wrap true"))
        .success();
    slurm.prints(LIVE, "1 3\n");
    for (line, words) in [
        (format!("{bob} scancel 1 3").as_str(), "job id 1: Access/permission denied"),
        (&format!("{bob} scontrol hold 1"), "Access/permission denied for job 1"),
        ("scancel", "No job identification provided"),
        ("scancel --me ''", "Invalid job id"),
        ("scancel abc", "Invalid job id abc"),
        ("scancel 1.0", "the step id `1.0` is not supported"),
        ("scancel -i 1", "--interactive is not supported"),
        ("scancel -s FOO 1", "Unknown job signal: FOO"),
        ("scancel -t done", "Invalid job state specified"),
        ("scancel -s USR1 1", "can not be altered now"),
        ("scancel 2 -s USR1", "Kill job error on job id 2: Invalid job id specified"),
    ] {
        slurm.sh(line).says(1, words);
    }
    slurm.prints(&format!("scancel 2 99 2>&1; SCANCEL_NAME=other scancel --me; {LIVE}"), "1\n");
}

#[test]
fn scancel_signals_the_steps_the_script_or_all() {
    let slurm = Slurm::start();
    slurm.write("job", &format!("#!/bin/sh\n{}", family(&slurm)));
    slurm.sbatch("job");
    ["main", "step", "other"].iter().for_each(|file| await_lines(&slurm, file, "up"));
    slurm.sh("scancel 1 --signal USR2").success();
    await_lines(&slurm, "step", "up USR2");
    slurm.sh(&format!("scancel -b -s {} 1", Signal::SIGUSR1 as i32)).success();
    await_lines(&slurm, "main", "up USR1");
    slurm.sh("scancel -f -s SIGUSR1 1").success();
    await_lines(&slurm, "main", "up USR1 USR1");
    await_lines(&slurm, "step", "up USR2 USR1");
    await_lines(&slurm, "other", "up USR1");
    slurm.sh("scancel -s KILL 1").success();
    assert_eq!(slurm.await_end("1"), "cancelled");
}

#[test]
fn a_rank_gets_a_signal_for_the_whole_job_once() {
    let slurm = Slurm::start();
    family(&slurm);
    slurm.sbatch("--wrap 'trap : USR1; srun sh program rank & wait; wait'");
    await_lines(&slurm, "rank", "up");
    slurm.sh("scancel -f -s USR1 1").success();
    await_lines(&slurm, "rank", "up USR1");
    slurm.write("go", "");
    slurm.await_end("1");
    await_lines(&slurm, "rank", "up USR1");
}

#[test]
fn sinfo_and_scontrol_show_partitions_and_nodes_as_they_change() {
    let slurm = Slurm::on(Server::for_manager(QUEUES));
    let _agents = [("n2", 2), ("n10", 4), ("n1", 2)].map(|(node, cpus)| {
        let options = format!(
            "--data-dir {node} --resource cpu={cpus} --resource memory=1Gi --label size=c{cpus}"
        );
        let agent = Running::start(&mut slurm.agent_command(&slurm.url, node, &options));
        agent.await_text("stderr", "this machine is the node");
        slurm.await_agent(node, "connected");
        agent
    });
    slurm.add_cpus(1);
    slurm.prints(
        "sinfo",
        "PARTITION    AVAIL  TIMELIMIT  NODES  STATE NODELIST
default*        up   infinite      3   idle n[1-2,10]
physics.long    up 2-00:00:00      3   idle n[1-2,10]
",
    );
    slurm.sbatch("-w n1 -c 2 --wrap 'sleep 100'");
    slurm.sbatch("-w n10 --mem 512 --wrap 'sleep 100'");
    slurm.soon_prints("sinfo -h -o '%t %N'", "mix n10\nalloc n1\nidle n2\n");
    slurm.sh("scontrol update nodename=n[1-2] state=drain").says(1, "must specify a reason");
    slurm.sh("scontrol update node=zz state=resume").says(1, "Invalid node name");
    slurm
        .sh(&format!("{} scontrol update node=n1 state=resume", slurm.as_user("bob")))
        .says(1, "denied");
    slurm.sh("scontrol update NodeName=n[1-2] State=DRAIN Reason='bad fan'").success();
    for (line, expected) in [
        ("sinfo -o %P", "PARTITION\ndefault*\nphysics.long\n"),
        ("sinfo -h -o '%T %N'", "draining n1\ndrained n2\nmixed n10\n"),
        ("sinfo -h -p long -o '%R %L %c %C %F'", "physics.long 1:30:00 2+ 3/3/2/8 2/0/1/3\n"),
        ("sinfo -h -e -S -c -o '%c %m %f %G %D'", "4 1024 c4 (null) 1\n2 1024 c2 (null) 2\n"),
        ("sinfo -hN -n n10 -O nodelist:4,partitionname:", "n10 default\nn10 physics.long\n"),
        ("sinfo -h -t down -p default -o '%P %D %t'", "default* 0 n/a\n"),
        ("sinfo -h -t drained,mix -o %n -S n", "n2\nn10\n"),
        ("sinfo -hR", "bad fan              Unknown   Unknown             n[1-2]\n"),
        (
            "scontrol show node n10,n2 | grep -oE '(State|AllocTRES|Reason)=[^ ]*' | xargs",
            "State=MIXED AllocTRES=cpu=1,mem=512M State=IDLE+DRAIN AllocTRES= Reason=bad\n",
        ),
        (
            "scontrol -o SHO part long | grep -oE '(MaxTime|TotalCPUs|TRES)=[^ ]*' | xargs",
            "MaxTime=2-00:00:00 TotalCPUs=8 TRES=cpu=8,mem=3G,node=3,billing=8\n",
        ),
        ("scontrol update node=n2 state=resume; sinfo -h -n n2 -o %t", "idle\n"),
        ("scontrol show node zz || echo $?", "Node zz not found\n1\n"),
    ] {
        slurm.prints(line, expected);
    }
    slurm.sh("sinfo -t soon").says(1, "Bad state string");
    slurm.sh("sinfo -o %q").says(1, "`%q`");
    slurm.sh("scancel --me").success();
    ["1", "2"].iter().for_each(|id| drop(slurm.await_end(id)));
}

#[test]
fn scontrol_shows_host_lists_and_limits_without_a_server() {
    let mut slurm = Slurm::start();
    assert!(slurm.sh("scontrol ping").success().ends_with(" is UP\n"));
    slurm.0.stop(Signal::SIGTERM);
    for (line, expected) in [
        ("scontrol show hostname 'n[08-10],x'", "n08\nn09\nn10\nx\n"),
        ("SLURM_JOB_NODELIST=a,b scontrol show hostnames", "a\nb\n"),
        ("scontrol show hostlist n2,n1,n3", "n[2,1,3]\n"),
        ("printf 'n2\\nn1\\n' > hosts; scontrol show hostlistsorted $PWD/hosts", "n[1-2]\n"),
        ("scontrol show config | grep ^MinJobAge", "MinJobAge               = 300 sec\n"),
    ] {
        slurm.prints(line, expected);
    }
    slurm.sh("scontrol suspend 1").says(1, "`suspend` is not supported");
    slurm.sh("scontrol show topology").says(1, "`topology` is not supported");
    slurm.sh("scontrol hold").says(1, "too few arguments");
}

#[test]
fn scontrol_updates_holds_and_releases_a_job() {
    let slurm = Slurm::with_config(QUEUES);
    slurm.sbatch("-c 4 --wrap 'sleep 100'");
    slurm.soon_prints("squeue -h -o %t", "R\n");
    slurm.sbatch("-J second -t 10 --wrap true");
    for (words, expected) in [
        ("hold 2", "default 10:00 0"),
        ("update JobId=2 TimeLimit=1:00:00", "default 1:00:00 0"),
        ("update job=2 timelimit+=30 nice=5", "default 1:30:00 5"),
        ("update job 2 TimeLimit=-45", "default 45:00 5"),
        ("update jobid=2 partition=long", "physics.long 45:00 5"),
    ] {
        slurm.prints(
            &format!("scontrol {words} && squeue -h -j 2 -o '%P %l %y'"),
            &format!("{expected}\n"),
        );
    }
    for (words, said) in [
        ("update job=2 timelimit-=45", "not less than the time limit for job 2"),
        ("update job=2 timelimit=3-0", "for job 2"),
        ("update job=2 numcpus=2", "`numcpus` is not supported"),
        ("update job=1 partition=long", "no longer pending execution for job 1"),
        ("requeue 2", "Job is pending execution for job 2"),
        ("release 99", "Invalid job id specified for job 99"),
    ] {
        slurm.sh(&format!("scontrol {words}")).says(1, said);
    }
    slurm.sh("scancel 1").success();
    slurm.await_end("1");
    slurm.prints("squeue -h -o '%i %r'", "2 JobHeldUser\n");
    slurm.sh("scontrol release Name=second").success();
    assert_eq!(slurm.await_end("2"), "finished");
    slurm.sh("scontrol hold 2").says(1, "Job has already finished for job 2");
    slurm.sbatch("-H -a 0-1 --wrap true");
    slurm.sh("scontrol release 3_0").says(1, "single elements of an array is not supported");
}

#[test]
fn a_job_requeues_itself_and_a_failed_one_runs_again() {
    let slurm = Slurm::start();
    let script = "#!/bin/bash
        trap : TERM; runs=runs.$SLURM_ARRAY_TASK_ID; echo run >> $runs
        [ $SLURM_ARRAY_TASK_ID = 5 ] && exit
        case $(wc -l < $runs) in
            1) scontrol requeue $SLURM_JOB_ID; echo $? >> $runs; exit 255;;
            3) exit 1;;
        esac";
    slurm.write("job", script);
    slurm.sbatch("-a 4-5 job");
    assert_eq!(slurm.await_end("1"), "failed");
    assert_eq!(slurm.read("runs.4"), "run\n0\nrun\n");
    slurm.sh("scontrol requeue 1_5").says(1, "only whole");
    slurm.sh("scontrol requeue 1_4").success();
    assert_eq!(slurm.await_end("1"), "finished");
    assert_eq!(slurm.read("runs.5"), "run\n");
    slurm.sh("scontrol requeue 1").says(1, "its script is no longer kept");
}

#[test]
fn requeuehold_keeps_a_job_waiting_and_no_requeue_refuses_it() {
    let slurm = Slurm::start();
    slurm.write("job", &format!("#!/bin/sh\n{UNTIL_GO}"));
    slurm.sbatch("job");
    slurm.sbatch("--no-requeue job");
    slurm.soon_prints("squeue -h -o %t", "R\nR\n");
    slurm.sh("scontrol requeuehold 1,2").says(1, "presently disabled for job 2");
    slurm.soon_prints("squeue -h -S i -o '%t %r'", "PD JobHeldUser\nR None\n");
    slurm.sh("touch go; scontrol release 1").success();
    assert_eq!([slurm.await_end("1"), slurm.await_end("2")], ["finished"; 2]);
}

#[test]
fn every_queue_is_an_account() {
    let slurm = Slurm::with_config(QUEUES);
    let accounts = "root default physics physics.long\n";
    for (line, expected) in [
        ("sacctmgr -n -s list user ann format=account%256 | xargs", accounts),
        ("sshare -U --format Account%256 --noheader | xargs", accounts),
        (
            "sacctmgr show assoc where account=physics user=ann format=acc%6,User",
            "Accoun       User \n------ ---------- \nphysi+        ann \n",
        ),
        (
            "sacctmgr -nP show account physics,long format=account,share,grptres,maxwall,parent",
            "physics|3|cpu=6||root\nphysics.long|1||2-00:00:00|physics\n",
        ),
        (
            "sacctmgr -np show cluster format=cluster; sacctmgr -nP show qos format=name",
            "allotter|\nnormal\n",
        ),
        (
            "sshare -nP -u ann -A physics -o account,user,rawshares,normshares",
            " physics||3|0.750000\n  physics.long||1|1.000000\n   physics.long|ann|1|1.000000\n",
        ),
    ] {
        slurm.prints(line, expected);
    }
    for entity in ["user", "account", "assoc", "cluster", "qos"] {
        assert!(
            slurm.sh(&format!("sacctmgr -s show {entity}")).success().lines().count() > 2,
            "{entity}"
        );
    }
    slurm.sh("sacctmgr -i add account x").says(1, "configuration");
    slurm.sh("sacctmgr show user format=foo").says(1, "Unknown field 'foo'");
}
