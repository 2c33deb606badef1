//! Plays a small plan of each load pattern against both targets. Nothing here is timed.

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use allotter::bench::{
    self, Busy, BusyVariant, Growth, GrowthVariant, Isolation, LoadPattern, LocalityFigures, Over,
    Packing, Plan, Reclaim, Replay, Reporting, Restriction, Trial,
};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

const PROGRAM: &str = env!("CARGO_BIN_EXE_allotter");
const DEADLINE: Duration = Duration::from_secs(60);

/// A run ends with the audit, so this checks the accounts too.
#[track_caller]
fn both_targets_place(plan: &Plan, tasks: usize) {
    for over in [Over::Memory, Over::Http] {
        let figures = bench::measure(plan, 2, over, Path::new(PROGRAM)).unwrap();
        assert_eq!(figures.placed, tasks, "{over:?}");
        assert_eq!(
            figures.idle_cores.is_some(),
            matches!(plan.pattern, LoadPattern::Backlog { .. })
        );
        assert_eq!(figures.peak_rss_bytes.is_some(), cfg!(target_os = "linux"));
    }
}

#[test]
fn open_apps_fill_a_cluster_to_the_brim() {
    both_targets_place(&Plan::uniform(70, 70 * 32, 10, 3), 70 * 32);
}

#[test]
fn a_scaled_plan_has_so_many_times_the_nodes_and_tasks() {
    let scaled = |plan, factor| Trial::Placing(plan).scaled(factor);
    let Ok(Trial::Placing(plan)) = scaled(Plan::uniform(2, 64, 4, 2), 3) else { panic!() };
    both_targets_place(&plan, 6 * 32);
    assert!(scaled(Plan::churn(40, 1_000), 2).is_err());
    assert!(scaled(Plan::uniform(100_000, 1, 1, 1), 11).is_err());
}

#[test]
fn commands_run_through_a_servers_own_node() {
    // It fails unless all have finished.
    let figures = bench::measure_commands(20, 1, Path::new(PROGRAM)).unwrap();
    assert_eq!(figures.commands, 20);
    assert!((figures.ratio * figures.limit_per_second / figures.per_second - 1.0).abs() < 1e-9);
}

#[test]
fn running_commands_are_cancelled_at_two_sizes() {
    // It fails unless all were running, and none is left.
    let figures = bench::measure_cancel(20, 1, Path::new(PROGRAM)).unwrap();
    assert_eq!((figures.few.tasks, figures.many.tasks), (2, 20));
}

#[test]
fn tasks_of_many_sizes_are_packed() {
    let plan = Plan::mixed(30);
    both_targets_place(&plan, plan.tasks.len());
}

#[test]
fn each_task_comes_as_an_app() {
    both_targets_place(&Plan::single_task_apps(40, 1_100), 1_100);
}

#[test]
fn a_full_cluster_takes_a_task_for_each_that_ends() {
    both_targets_place(&Plan::churn(40, 3_500), 3_500);
}

#[test]
fn only_the_last_task_of_a_backlog_is_placed() {
    both_targets_place(&Plan::backlog(10, 1_200, Duration::from_millis(1)), 1);
}

/// Ten ends on a small busy cluster, against both targets.
fn ten_ends(variant: BusyVariant) -> [bench::BusyFigures; 2] {
    let (hold_after, length) = (Duration::from_millis(10), Duration::ZERO);
    let busy = Busy { variant, nodes: 40, waiting: 100, hold_after, length };
    [Over::Memory, Over::Http].map(|over| busy.measure(2, over, Path::new(PROGRAM)).unwrap())
}

#[test]
fn on_a_busy_cluster_each_end_starts_one_app_which_is_then_replaced() {
    use BusyVariant::{Capped, Chain, Plain, Responsive, TimeLimits};
    for figures in [Plain, TimeLimits, Responsive, Capped, Chain].into_iter().flat_map(ten_ends) {
        assert_eq!((figures.ends, figures.usual.placed, figures.submissions), (10, 10, 10));
    }
}

#[test]
fn a_fan_in_runs_until_every_awaited_task_has_ended() {
    for figures in ten_ends(BusyVariant::FanIn) {
        assert_eq!(figures.ends, 40 * 5 - 10, "the first ten ends are not timed");
    }
}

#[test]
fn on_a_busy_cluster_gangs_start_once_enough_has_ended() {
    for figures in [BusyVariant::Gangs, BusyVariant::Protected].into_iter().flat_map(ten_ends) {
        // The ten ends before the timed ones may have left capacity too.
        assert!((1..=20).contains(&figures.usual.placed), "{figures:?}");
        assert!(figures.submissions < figures.usual.placed, "{figures:?}");
    }
}

#[test]
fn submissions_to_one_partition_are_timed_under_each_load_on_another() {
    for over in [Over::Memory, Over::Http] {
        let isolation = Isolation { nodes: 70, idle: Duration::ZERO };
        let figures = isolation.measure(2, over, Path::new(PROGRAM)).unwrap();
        let placed: Vec<_> = figures.loads.iter().map(|load| load.placed).collect();
        assert_eq!(placed, [0, 70 * 32, 70 * 32, 70 * 8]);
    }
}

#[test]
fn tasks_with_constraints_fill_every_node() {
    for restriction in [Restriction::Pools(4), Restriction::OnePerNode] {
        let plan = Plan { restriction: Some(restriction), ..Plan::uniform(40, 40 * 32, 32, 4) };
        both_targets_place(&plan, 40 * 32);
    }
}

#[test]
fn each_submission_to_an_idle_server_is_timed() {
    let figures =
        bench::measure_latency(&Plan::single_task_apps(2, 20), 1, Path::new(PROGRAM)).unwrap();
    assert_eq!(figures.submissions, 20);
    assert!(figures.placement.median <= figures.placement.p99 && figures.sync.max > 0.0);
}

#[test]
fn every_read_is_answered_beside_submissions() {
    let reads = bench::Reads { nodes: 20, length: Duration::from_millis(10) };
    let figures = reads.measure(2, Path::new(PROGRAM)).unwrap();
    assert_eq!(figures.waiting, 200);
    let apps = figures.reads.iter().find(|read| read.path.starts_with("/v1/apps?")).unwrap();
    assert!(apps.bytes > 200 * 100, "{apps:?}");
}

#[test]
fn the_decisions_of_forgotten_apps_are_kept() {
    let figures = bench::ShortApps { apps: 3_000 }.measure(2, Path::new(PROGRAM)).unwrap();
    assert_eq!((figures.decisions_kept, figures.rss_bytes.len()), (6_000, 10));
}

#[test]
fn a_months_report_has_the_hours_that_were_stored() {
    let figures = bench::StoredRuns { runs: 3_000 }.measure(1, Path::new(PROGRAM)).unwrap();
    assert!(figures.reports.iter().all(|report| report.rows > 1), "{figures:?}");
}

#[test]
fn a_killed_server_comes_back_with_every_task() {
    let figures =
        bench::measure_restart(&Plan::uniform(70, 2_000, 10, 3), 1, Path::new(PROGRAM)).unwrap();
    assert_eq!(figures.running, 2_000);
}

#[test]
fn hadoop_jobs_are_replayed_under_every_policy() {
    let trace = tempfile::NamedTempFile::new().unwrap();
    // The large job fills the cluster, so that the small ones have something to wait for.
    let mut bytes: Vec<u64> = vec![60 << 30, 0, (128 << 20) + 1];
    bytes.extend([128 << 20; 199]);
    let line = |(job, bytes)| format!("job{job}\t{job}\t1\t{bytes}\t0\t0\r\n");
    std::fs::write(&trace, bytes.iter().enumerate().map(line).collect::<String>()).unwrap();
    let [free, costly] =
        [1.0, 3.0].map(|cost| bench::replay_locality(trace.path(), 4, cost).unwrap());
    let under = |figures: &LocalityFigures, policy: &str| {
        let replay = figures.replays.iter().rfind(|replay| *replay.delay.0.policy == *policy);
        let Replay { all, by_size, .. } = replay.unwrap();
        let sizes: Vec<_> = by_size.iter().map(|class| (class.jobs, class.tasks)).collect();
        assert_eq!(sizes, [(200, 200), (1, 2), (1, 480)]);
        (all.node_local, all.mean_job_seconds)
    };
    assert!(under(&free, "time").0 > under(&free, "none").0);
    assert!(under(&costly, "none").1 > under(&free, "none").1);

    std::fs::write(&trace, "job0\t1\t1\t5\t0\t0\njob1\t2\t1\t5GB\t0\t0").unwrap();
    let error = bench::replay_locality(trace.path(), 4, 1.0).unwrap_err().to_string();
    assert!(error.contains(":2: `5GB` is not a whole number"), "{error}");
}

#[test]
fn a_gang_takes_no_more_victims_than_it_needs_cpus() {
    let reclaim = Reclaim { nodes: 40, apps: 20, queues: 5, gang_tasks: 10, cpus_per_gang_task: 8 };
    let figures = reclaim.measure(2).unwrap();
    assert_eq!((figures.running, figures.victims, figures.gang_tasks), (40 * 32, 80, 10));
}

#[test]
fn each_workload_of_growth_does_the_work_that_it_is_about() {
    let measure = |variant| Growth { variant, nodes: 40 }.measure(2).unwrap();
    let reclaim = measure(GrowthVariant::Reclaim);
    assert!(reclaim.placed == 20 && reclaim.nominations_checked >= 20, "{reclaim:?}");
    let failed_plans = measure(GrowthVariant::FailedPlans);
    assert!(failed_plans.placed == 100 && failed_plans.nodes_priced >= 100, "{failed_plans:?}");
    let gpus = measure(GrowthVariant::DistinctGpus);
    assert!(gpus.placed > 250 && gpus.states_scored > 250, "{gpus:?}");
}

#[test]
fn packing_counts_the_gpus_that_each_policy_hands_out() {
    let folder = tempfile::tempdir().unwrap();
    let [pods, nodes] = ["pods.csv", "nodes.csv"].map(|name| folder.path().join(name));
    std::fs::write(&nodes, "sn,cpu_milli,memory_mib,gpu\na,8000,8,4\nb,1000,8,4\n").unwrap();
    let read = |row: &str| {
        let header = "name,cpu_milli,memory_mib,num_gpu,gpu_milli";
        std::fs::write(&pods, format!("{header}\n{row}\n")).unwrap();
        Packing::read(&pods, &nodes)
    };
    // Eight such pods ask for all the GPUs, but `b` has the cpu for one.
    let figures = read("pod,1000,1,1,1000").unwrap().measure().unwrap();
    let shares: Vec<_> = figures.policies.iter().map(|one| (one.least, one.most)).collect();
    assert_eq!(shares, [(0.625, 0.625); 3]);
    assert!(read("pod,1000,1,0,0").unwrap_err().to_string().contains("asks for a GPU"));
}

#[test]
fn reporting_nodes_lend_their_idle_capacity() {
    let figures = Reporting { nodes: 20, period: Duration::from_millis(20) }.measure(1).unwrap();
    // Guaranteed tasks use from 9.6 to 16 of the 24 cpus below the admit line.
    assert!((20 * 8..=20 * 14).contains(&figures.opportunistic), "{figures:?}");
    assert_eq!(figures.running - figures.opportunistic, 20 * 8);
}

/// One machine of 16 cores and 16Gi. A row has its time, megahertz and kilobytes in use.
fn replay_machine(rows: &[&str]) -> miette::Result<bench::OvercommitFigures> {
    let folder = tempfile::tempdir().unwrap();
    let header = "Timestamp [ms];\tCPU usage [MHZ];\tMemory usage [KB];\tCPU cores;\t\
        CPU capacity provisioned [MHZ];\tMemory capacity provisioned [KB]\r\n";
    let rows: String =
        rows.iter().map(|row| format!("{row};\t16;\t32000;\t1.6777216E7\r\n")).collect();
    std::fs::write(folder.path().join("1.csv"), header.to_owned() + &rows).unwrap();
    bench::replay_overcommit(folder.path(), 2 << 30)
}

#[test]
fn a_machine_that_wakes_overruns_memory_and_costs_only_the_batch_tasks() {
    let figures = replay_machine(&["1000;0;0", "1100;16000;16777216", "1200;0;0"]).unwrap();
    let (without, with) = (figures.without, figures.defaults);
    assert_eq!((without.cpu_use, without.memory_use), (0.25, 0.5));
    assert_eq!((without.loans, without.memory_overruns), (0, 0));
    // Six fit below the admit line once the machine is warm, and all are evicted 40 s later.
    assert_eq!((with.loans, with.opportunistic_evicted, with.time_lost), (6, 6, 1.0));
    assert_eq!((with.guaranteed_evicted, with.memory_overruns), (0, 1));
    assert!(with.cpu_use > without.cpu_use);
}

#[test]
fn a_machines_faulty_row_is_named() {
    for (row, wanted) in [
        ("1300;1,500;0", "1.csv:3: cpu usage [mhz]: in `1,500`, `,` may mark thousands"),
        ("1300;NaN;0", "`NaN` is not a number"),
        ("900;0;0", "earlier than the one above"),
        ("900000000;0;0", "to 366 days"),
    ] {
        let error = replay_machine(&["1000;0;0", row]).unwrap_err().to_string();
        assert!(error.contains(wanted), "{error}");
    }
}

#[test]
fn a_stopped_benchmark_leaves_no_server_and_no_file() {
    let home = tempfile::tempdir().unwrap();
    let entries = || std::fs::read_dir(home.path()).unwrap().map(|entry| entry.unwrap().path());
    let mut bench = Command::new(PROGRAM)
        .args(["bench", "large", "--over", "http"])
        .envs([("TMPDIR", home.path()), ("XDG_STATE_HOME", home.path())])
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let started = Instant::now();
    let mut server = None;
    while server.is_none() && started.elapsed() < DEADLINE {
        std::thread::sleep(Duration::from_millis(10));
        server = entries().find_map(|folder| allotter::data_dir::LocalServer::at(&folder).unwrap());
    }
    kill(Pid::from_raw(bench.id() as i32), Signal::SIGTERM).unwrap();
    assert!(!bench.wait().unwrap().success());
    assert!(!server.expect("a server was started").is_running());
    assert_eq!(entries().count(), 0);
}
