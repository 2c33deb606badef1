//! Imports of `fair-scheduler.xml`.

use crate::harness::{Run, import};
use crate::yarn::contend;

pub fn fair(body: &str) -> Run {
    import(&[("fair.xml", &format!("<allocations>{body}</allocations>"))])
}

#[test]
fn weights_and_maximums_divide_the_cluster() {
    let run = fair(
        "<queue name='a'><weight>1.5</weight></queue>
         <pool name='b'><weight>0.5</weight></pool>
         <queue name='c'><weight>9</weight><maxResources>20480 mb,50vcores</maxResources></queue>",
    );
    run.assert_writes(&["weight = 1.5"]);
    let apps = [("a", "queue = 'a'", 60), ("b", "queue = 'b'", 20), ("c", "queue = 'c'", 20)];
    run.assert_behaves(&contend(&apps, &[]));
}

#[test]
fn resources_are_read_in_every_form() {
    let max = |text| fair(&format!("<queue name='a'><maxResources>{text}</maxResources></queue>"));
    for text in ["2048 MB, 3 vcores", "3vcores 2048.0mb", "vcores=3, memory-mb=2048"] {
        max(text).assert_writes(&[r#"max = { cpu = 3, memory = "2Gi" }"#]);
    }
    for text in ["12.5% cpu, 40% memory", "memory-mb=40%, vcores=12.5%"] {
        max(text).assert_writes(&[r#"max = { cpu = "12.5%", memory = "40%" }"#]);
    }
    max("50.0%").assert_writes(&[r#"max = { cpu = "50%", gpu = "50%", memory = "50%" }"#]);
    max("2 gb, 3 vcores").assert_fails_saying(&["fair.xml, line 1: maxResources"]);
}

#[test]
fn users_get_bounded_queues_under_their_group() {
    let run = fair(
        "<queue name='ml' type='parent'><maxChildResources>9216 mb, 7 vcores</maxChildResources></queue>
         <userMaxAppsDefault>1</userMaxAppsDefault>
         <queuePlacementPolicy>
           <rule name='nestedUserQueue'><rule name='primaryGroup' create='false'/></rule>
           <rule name='reject'/>
         </queuePlacementPolicy>",
    );
    let apps = [
        ("ann", "user = 'ann', groups = ['ml']", 7),
        ("second", "user = 'ann', groups = ['ml']", 0),
        ("bob", "user = 'bob', groups = ['ml']", 7),
        ("eve", "user = 'eve'", 0),
    ];
    run.assert_behaves(&contend(&apps, &["eve"]));
}

#[test]
fn only_a_queue_with_a_timeout_reclaims_its_minimum() {
    let timeout = "<minSharePreemptionTimeout>5</minSharePreemptionTimeout>";
    let spared = "<allowPreemptionFrom>false</allowPreemptionFrom>";
    for (of_a, of_b, evictions) in [(timeout, "", 2), ("", timeout, 0), (timeout, spared, 0)] {
        let run = fair(&format!(
            "<queue name='a'><minResources>0 mb, 2 vcores</minResources>{of_a}</queue>
             <queue name='b'>{of_b}</queue>"
        ));
        let tasks = "tasks = [{ count = 4, resources = { cpu = 1 } }]";
        run.assert_behaves(&format!(
            "node = [{{ name = 'n', resources = {{ cpu = 4 }} }}]
             app = [{{ name = 'b', queue = 'b', {tasks} }}, {{ name = 'a', at = '1s', queue = 'a', {tasks} }}]
             expect = [{{ at = '20s', evictions = {evictions} }}]"
        ));
    }
}
