//! Backfill by the limits that a cluster enforces itself.

use super::*;

fn minutes(count: u64) -> Duration {
    Duration::from_secs(60 * count)
}

fn limited(size: i64, length: u64, deadline: Time) -> TaskGroup {
    let external_limit = Some(ExternalLimit { length: minutes(length), deadline });
    let constraints = Some(Arc::new(Constraints { external_limit, ..Constraints::default() }));
    TaskGroup { constraints, ..TaskGroup::new(1, cpus(size)) }
}

#[test]
fn a_task_backfills_if_its_deadline_comes_in_time_whatever_its_length() {
    let mut cluster = Cluster::new(&[("n", None)], 4);
    cluster.run([adopt("b", "n", limited(2, 60, Time::NEVER)), add("b", millicores(4000))]);
    cluster.engine.advance(Time::ZERO + minutes(30));
    cluster.run([]);
    let deadlines = [Time::NEVER, Time::ZERO + minutes(61), Time::ZERO + minutes(60)];
    cluster.run(deadlines.map(|deadline| add("b", limited(1, 45, deadline))));
    assert_eq!(cluster.last_placed, [("b".into(), TaskId(4))]);
}
