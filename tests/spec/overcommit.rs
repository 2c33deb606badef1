use std::time::Duration;

use allotter::spec::{Peak, differences};
use allotter_actors::model::{Overcommit, Usage};

use crate::{assert_says, catalog, settings};

#[test]
fn the_terms_are_read_as_numbers_or_percentages_and_a_reload_lists_them() {
    let text = "[[partition]]
        overcommit = { admit = '60%', evict = 1, warm_up = '0s', window = '1h', stale_after = '9s' }
        [[queue]]
        name = 'default'
        overcommit = false";
    let new = settings(text).unwrap();
    let [warm_up, window, stale_after] = [0, 3600, 9].map(Duration::from_secs);
    let wanted = Overcommit { admit: 0.6, evict: 1.0, warm_up, window, stale_after };
    assert_eq!(new.scheduler.partitions[0].overcommit, wanted);
    let lines = differences(&settings("").unwrap(), &new);
    assert_eq!(lines.len(), 6, "{lines:?}");
    assert_eq!(lines[0], "partition default: overcommit.admit was 0.75, is now 0.6");
    assert_eq!(lines[5], "queue root.default: overcommit was inherited, is now false");
}

#[test]
fn terms_that_make_no_sense_are_refused_at_their_key() {
    for (terms, wanted) in [
        ("{ admit = 75 }", "overcommit.admit: `75` is not a part"),
        ("{ evict = -0.1 }", "overcommit.evict: `-0.1` is not a part"),
        ("{ admit = 'nan' }", "is not a part"),
        ("{ admit = 0.95 }", "overcommit.admit: `admit`, 0.95, is above `evict`, 0.9"),
        ("{ evict = 0.5 }", "overcommit.evict: `admit`, 0.75, is above `evict`, 0.5"),
        ("{ stale_after = '0s' }", "overcommit.stale_after: this cannot be 0"),
        ("{ warm_up = 60 }", "a duration with a unit"),
        ("{ warmup = '1s' }", "unknown key `warmup`"),
        ("false", "admit = 0 lends nothing"),
    ] {
        let report = settings(&format!("[[partition]]\novercommit = {terms}")).unwrap_err();
        assert_says(&report, ":2: ");
        assert_says(&report, wanted);
    }
}

#[test]
fn another_request_is_suggested_only_where_the_runs_tell_and_the_limits_allow() {
    let usage = |(cpu, mebibytes): (i64, i64)| Usage { cpu, memory: mebibytes << 20 };
    let (large, small) = ((4000, 4096), (300, 200));
    let limits = "resources.memory = { min = '512Mi', max = '2Gi' }";
    for (config, requested, peak, seconds, all_finished, wanted) in [
        ("", large, small, 60, true, "cpu 400m, memory 256Mi"),
        ("", large, (0, 0), 60, true, "cpu 100m, memory 64Mi"),
        ("", large, (2001, 5120), 60, true, ""),
        ("", large, small, 4, true, ""),
        ("", large, small, 60, false, ""),
        ("", (1000, 128), (10, 1), 60, true, ""),
        ("", small, large, 60, false, "cpu 5, memory 5Gi"),
        ("", small, large, 1, true, "memory 5Gi"),
        ("", (1000, 0), (900, 1024), 60, true, "memory 1.25Gi"),
        (limits, (300, 2048), small, 60, true, "memory 512Mi"),
        (limits, (300, 512), small, 60, true, ""),
        (limits, (4000, 512), large, 60, true, "memory 2Gi"),
    ] {
        let (requested, peak, catalog) = (usage(requested), usage(peak), catalog(config));
        let longest_run = Duration::from_secs(seconds);
        let peak = Peak { requested, peak, tasks: 1, longest_run, all_finished };
        let suggested = peak.suggestion(&catalog).map(|better| catalog.show_all(&better));
        assert_eq!(suggested.unwrap_or_default(), wanted, "{peak:?}");
    }
}
