//! What an end costs while many apps await others.

use allotter_actors::model::*;

use crate::cluster::{Cluster, GIB, assert_grows_at_most, queue, size};

fn cluster() -> Cluster {
    let mut cluster = Cluster::new(vec![queue("root.a")], NodePolicy::Pack);
    cluster.add_nodes("n", 4, size(1, GIB));
    cluster
}

fn apps(cluster: &mut Cluster, count: usize) -> Vec<AppRequest> {
    (0..count).map(|_| cluster.app("root.a", TaskGroup::new(1, size(1, GIB)))).collect()
}

fn success_of(app: &AppRequest) -> Dependency {
    Dependency { app: app.name.clone(), on: Condition::Success }
}

/// Each app awaits the next, so the last runs first.
fn chain(length: usize) -> Cluster {
    let mut cluster = cluster();
    let mut apps = apps(&mut cluster, length);
    for link in 1..length {
        apps[link - 1].after = vec![success_of(&apps[link])];
    }
    cluster.run(Command::Submit(apps));
    cluster
}

fn work(cluster: &mut Cluster) -> u64 {
    let work = cluster.engine.work();
    work.turns + work.summaries_tested + work.nodes_read + work.dependencies_settled
}

/// The work of the first twenty ends, each of which starts one more task.
fn work_of_ends(mut cluster: Cluster) -> u64 {
    let (before, placed) = (work(&mut cluster), cluster.placed.len());
    for position in 0..20 {
        cluster.end(&cluster.placed[position].clone());
    }
    assert_eq!(cluster.placed.len(), placed + 20);
    assert_eq!(cluster.engine.work().dependencies_settled, 20);
    work(&mut cluster) - before
}

#[test]
fn an_end_costs_the_same_however_long_the_chain_behind_it() {
    assert_grows_at_most(1, 1000, |length| work_of_ends(chain(length)));
}

#[test]
fn an_end_costs_the_same_however_many_others_its_dependent_awaits() {
    assert_grows_at_most(1, 1000, |count| {
        let mut cluster = cluster();
        let mut all = apps(&mut cluster, count + 1);
        all[count].after = all[..count].iter().map(success_of).collect();
        cluster.run(Command::Submit(all));
        work_of_ends(cluster)
    });
}

#[test]
fn a_cancellation_runs_down_a_long_chain_with_one_visit_for_each_link() {
    let mut cluster = chain(10_000);
    let app = cluster.placed[0].app.name().clone();
    cluster.run(Command::Cancel { app, managed: ManagedTasks::ReleaseNow });
    assert_eq!((cluster.placed.len(), cluster.engine.work().dependencies_settled), (1, 9_999));
    assert_eq!(cluster.engine.queue_usage()[0].queues, [], "every app has ended");
}
