use std::path::Path;

use allotter::spec::{Settings, differences};

use crate::{assert_says, settings};

fn reload(old: &Settings, text: &str) -> miette::Result<Settings> {
    old.reload_from_text(Path::new("test.toml"), text)
}

fn changes(old: &str, new: &str) -> Vec<String> {
    let old = settings(old).unwrap();
    differences(&old, &reload(&old, new).unwrap())
}

#[test]
fn a_resource_keeps_its_id_when_others_are_declared_before_it() {
    let first = settings("resources.m.kind = 'count'").unwrap();
    let both = "resources.a.kind = 'device'\nresources.m.kind = 'count'\n";
    let second = reload(&first, both).unwrap();
    let third = reload(&second, &format!("{both}resources.b.kind = 'bytes'")).unwrap();
    let id = |settings: &Settings, name| settings.catalog.id(name).unwrap();
    assert_eq!([id(&third, "m"), id(&third, "a")], [id(&first, "m"), id(&second, "a")]);
    assert!(third.scheduler.device_kinds.contains(id(&third, "a")));
    assert_eq!(reload(&second, both).unwrap(), second);
}

#[test]
fn what_takes_a_restart_is_refused_by_name() {
    const SEATS: &str = "resources.seat.kind = 'count'\n";
    let old = settings(SEATS).unwrap();
    for (text, wanted) in [
        (String::new(), "removing `seat`"),
        (SEATS.replace("count", "bytes"), ":1: resources.seat.kind: changing"),
        (
            format!("{SEATS}server.listen = '127.0.0.1:1'"),
            ":2: server.listen: a change from 127.0.0.1:9080 to",
        ),
        (format!("{SEATS}server.data_dir = '/data'"), ":2: server.data_dir"),
        (
            format!("{SEATS}server.stop_grace = '1m'"),
            ":2: server.stop_grace: a change from 30s to 1m",
        ),
        (format!("{SEATS}scheduler.threads = 3"), ":2: scheduler.threads: a change from 2 to 3"),
        (format!("{SEATS}scheduler.shard_size = 64"), ":2: scheduler.shard_size"),
    ] {
        let report = reload(&old, &text).expect_err(&text);
        assert_says(&report, wanted);
        assert_says(&report, "takes a restart");
    }
}

#[test]
fn a_relative_data_directory_is_the_same_however_the_file_is_named() {
    let text = "server.data_dir = 'data'";
    let file = tempfile::NamedTempFile::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    std::fs::write(&file, text).unwrap();
    let relative = file.path().strip_prefix(std::env::current_dir().unwrap());
    let old = Settings::load(relative.unwrap_or(file.path())).unwrap();
    assert_eq!(old.reload_from_text(file.path(), text).unwrap(), old);
}

#[test]
fn spelling_and_order_make_no_difference() {
    let old =
        "queue = [{ name = 'root.A', max.cpu = 1, submit.users = ['u', 'v'] }, { name = 'b' }]";
    let new =
        "queue = [{ name = 'b' }, { name = 'a', max.cpu = '1000m', submit.users = ['v', 'u'] }]";
    assert_eq!(changes(old, new), [""; 0]);
}

#[test]
fn what_comes_and_goes_is_listed() {
    let old = "profiles.p.cpu = 1\nqueue = [{ name = 'old' }]";
    let new = "resources.seat = { kind = 'count', max = 2 }
        queue = [{ name = 'web', guaranteed.cpu = '25%', fence = true }]
        scheduler.round_size = 10";
    let wanted = [
        "scheduler: round_size was 16384, is now 10",
        "added resource seat with kind = count, max = 2",
        "removed profile p",
        "added queue root.web with guaranteed = { cpu = 25% }, fence = true",
        "removed queue root.old: it takes no new apps, and goes when its last has ended",
    ];
    assert_eq!(changes(old, new), wanted);
}

#[test]
fn each_key_that_changes_has_a_line() {
    let queue = |key| format!("[[queue]]\nname = 'a'\n{key}");
    for (key, wanted) in [
        ("max.memory = 1073741825", "max was none, is now { memory = 1073741825 }"),
        ("weight = 0.5", "weight was 1, is now 0.5"),
        ("priority = -1", "priority was 0, is now -1"),
        ("order = 'responsive'", "order was inherited, is now responsive"),
        ("max_apps = 3", "max_apps was none, is now 3"),
        (
            "limits = [{ groups = ['g'], max.gpu = 2, max_apps = 4 }]",
            "limits was none, is now [{ groups = [g], max = { gpu = 2 }, max_apps = 4 }]",
        ),
        (
            "budget = { period = 'month', hours = { memory = 0.1, cpu = 1.1 } }",
            "budget was none, is now { period = month, hours = { cpu = 1.1, memory = 0.1 } }",
        ),
        (
            "limits = [{ users = ['u'], budget = { period = 'day', hours.gpu = 8 } }]",
            "limits was none, is now [{ users = [u], budget = { period = day, hours = { gpu = 8 } } }]",
        ),
        ("preempt_lower_priority = true", "preempt_lower_priority was inherited, is now true"),
        ("share_priorities = true", "share_priorities was inherited, is now true"),
        ("preemption_delay = '0s'", "preemption_delay was inherited, is now 0s"),
        ("spread_replicas = 'zone'", "spread_replicas was inherited, is now \"zone\""),
        ("spread_replicas = 'none'", "spread_replicas was inherited, is now \"none\""),
        ("min_runtime = '90s'", "min_runtime was inherited, is now 1m 30s"),
        ("default_time_limit = '1h'", "default_time_limit was inherited, is now 1h"),
        ("max_time_limit = '4h'", "max_time_limit was inherited, is now 4h"),
        ("max_stop_grace = '2m'", "max_stop_grace was inherited, is now 2m"),
        ("max_priority = 5", "max_priority was inherited, is now 5"),
        ("template.max_priority = 5", "template was none, is now { max_priority = 5 }"),
        ("submit = {}", "submit was inherited, is now nobody"),
        ("admin.users = ['*']", "admin was none, is now { users = [*] }"),
        ("template.max_apps = 1", "template was none, is now { max_apps = 1 }"),
    ] {
        assert_eq!(changes(&queue(""), &queue(key)), [format!("queue root.a: {wanted}")]);
    }
    for (key, wanted) in [
        ("preemption_delay = '1m'", "preemption_delay was 30s, is now 1m"),
        ("hold_after = '0s'", "hold_after was 2s, is now 0s"),
        ("hold_timeout = '1h'", "hold_timeout was 10m, is now 1h"),
        ("fair_share.half_life = '36h'", "fair_share.half_life was 7days, is now 1day 12h"),
        ("fair_share.history = '20%'", "fair_share.history was 0, is now 0.2"),
        ("max_holds = 0", "max_holds was 1, is now 0"),
        (
            "placement = [{ rule = 'group', users = ['u'] }]",
            "placement was none, is now [{ rule = group, parent = root, users = [u] }]",
        ),
    ] {
        let found = changes("", &format!("[[partition]]\n{key}"));
        assert_eq!(found, [format!("partition default: {wanted}")]);
    }
}
