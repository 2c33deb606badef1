use std::fs;
use std::path::Path;
use std::process::{Command, Output};

use allotter::spec::{FieldError, Settings, Submission};
use allotter_actors::model::{Bound, NodePolicy, ResourceId};

use crate::{assert_says, settings};

fn check(text: &str) -> Output {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, text).unwrap();
    Command::new(env!("CARGO_BIN_EXE_allotter"))
        .args(["config", "check"])
        .arg(file.path())
        .output()
        .unwrap()
}

#[test]
fn the_default_file_holds_the_built_in_defaults() {
    assert_eq!(Settings::load(Path::new("config/default.toml")).unwrap(), Settings::default());
    assert_eq!(settings("").unwrap(), Settings::default());
}

#[test]
fn the_examples_in_the_default_file_are_valid() {
    let text = fs::read_to_string("config/default.toml").unwrap();
    let is_example = |line: &&str| line.parse::<toml::Table>().is_ok();
    let uncomment = |line| str::strip_prefix(line, "# ").filter(is_example).unwrap_or(line);
    let settings = settings(&text.lines().map(uncomment).collect::<Vec<_>>().join("\n")).unwrap();
    assert!(settings.server.data_dir.is_some() && settings.catalog.id("license").is_ok());
}

#[test]
fn the_teams_file_is_valid_and_raises_no_warning() {
    let settings = Settings::load(Path::new("config/teams.toml")).unwrap();
    let partitions = settings.scheduler.partitions.iter();
    let found: Vec<_> = partitions.map(|p| (&*p.name, p.node_policy, p.queues().len())).collect();
    assert_eq!(found, [("default", NodePolicy::Pack, 10), ("ci", NodePolicy::Spread, 3)]);
    assert_eq!(settings.warnings(), [""; 0]);
}

#[test]
fn each_fault_is_shown_at_its_line_with_a_way_to_mend_it() {
    // The fault is always on the last line.
    for (text, wanted) in [
        ("[server]\nlisen = 'x'", "did you mean `listen`"),
        ("\n[[queues]]", "did you mean `queue`"),
        ("\n[queue]", "double brackets"),
        ("[server]\nlisten = '9080'", "127.0.0.1:9080"),
        ("[server]\ndata_dir = '~/data'", "whole path"),
        ("[scheduler]\nthreads = 0", "from 1 to"),
        ("[scheduler]\nshard_size = 5000", "from 1 to 4096"),
        ("[scheduler]\nround_size = 0", "from 1 to"),
        ("[resources.cpu]\nmax = 1\nmin = 2", "lower `min`"),
        ("[resources.memory]\nstep = '1Gi'\nmax = '2.5Gi'", "write \"2Gi\""),
        ("[resources.cpu]\nstep = 0", "above 0"),
        ("[resources.gpu]\nstep = 0.3", "divides one evenly"),
        ("[resources.gpu]\nkind = 'count'", "leave `kind` out"),
        ("\nresources.slots.max = 2", "on a node"),
        ("\n[resources.memroy]", "did you mean `memory`"),
        ("[resources.seat]\nkind = 'cuont'", "did you mean `count`"),
        ("[resources.'example.com/x']\nkind = 'count'\nmin = 0.5", "no fractions"),
        ("\n[profiles.minimum]", "choose another name"),
        ("[profiles.p]\ncpu = 1\nmemory = 4096", "4096Mi"),
        ("[[partition]]\nnode_policy = 'packed'", "did you mean `pack`"),
        ("[[partition]]\n[[partition]]\nname = 'default'", "merge"),
        ("[[queue]]\nname = 'root.a'\n[[queue]]\nname = 'A'", "letter case"),
        ("[[queue]]\nname = 'a b'", "ASCII letters"),
        ("[[queue]]\nname = 'a'\npartition = 'defualt'", "did you mean `default`"),
        ("[[queue]]\nname = 'a'\nweight = 0", "give a number"),
        ("[[queue]]\nname = 'a'\nweight = nan", "give a number"),
        ("[[queue]]\nname = 'a'\nweight = inf", "give a number"),
        ("[[queue]]\nname = 'a'\nmax.cpu = 1\nguaranteed.cpu = 2", "lower `guaranteed`"),
        ("[[queue]]\nname = 'a'\nmax.cpu = '5%'\nguaranteed.cpu = '6%'", "lower `guaranteed`"),
        ("[[queue]]\nname = 'a'\nmax.cpu = '100.1%'", "100%"),
        ("[[queue]]\nname = 'a'\nmax.gpus = 1", "did you mean `gpu`"),
        ("\n[[queue]]", "add one"),
        ("[[partition]]\nhold_timeout = '0s'", "raise it"),
        ("[[partition]]\nfair_share.half_life = '0s'", "raise it"),
        ("[[partition]]\nfair_share.history = 1.5", "from 0"),
        ("[[partition]]\nfair_share.history = -0.1", "from 0"),
        ("[[partition]]\nfair_share.history = nan", "from 0"),
        ("[[partition]]\nfair_share.halflife = '1d'", "did you mean `half_life`"),
        ("[[queue]]\nname = 'a'\nbudget = { hours.gpu = 1 }", "add period"),
        ("[[queue]]\nname = 'a'\nbudget = { period = 'day' }", "add some"),
        ("[[queue]]\nname = 'a'\nbudget.period = 'monthly'", "did you mean `month`"),
        ("[[queue]]\nname = 'a'\nbudget.period = 'day'\nbudget.hours.gpu = -1", "one device"),
        ("[[queue]]\nname = 'a'\nbudget.period = 'day'\nbudget.hours.cpu = nan", "one core"),
        ("[[queue]]\nname = 'a'\nbudget.period = 'day'\nbudget.hours.cpu = inf", "one core"),
        ("[[queue]]\nname = 'a'\nbudget.period = 'day'\nbudget.hours.memory = '9Gi'", "1 is 1Gi"),
        ("[[queue]]\nname = 'a'\nbudget.period = 'day'\nbudget.hours.gpus = 1", "mean `gpu`"),
        ("[[queue]]\nname = 'a'\nlimits = [{ users = ['u'], budget = {} }]", "add period"),
        ("[[queue]]\nname = 'a'\ntemplate.budget = {}", "add period"),
        ("[[partition]]\nmax_holds = 5000", "from 0"),
        ("[[queue]]\nname = 'a'\norder = 'fiar'", "did you mean `fair`"),
        ("[[queue]]\nname = 'a'\nlimits = [{ max_apps = 1 }]", "add `users` or `groups`"),
        ("[[queue]]\nname = 'a'\nlimits = [{ user = ['u'] }]", "did you mean `users`"),
        (
            "[[queue]]\nname = 'a'\n[[queue.limits]]\nusers = ['u']\nmax.gpus = 1",
            "did you mean `gpu`",
        ),
        ("[[queue]]\nname = 'a'\nsubmit.users = ['u',\n'v,w']", "ASCII letters"),
        ("[[queue]]\nname = 'a'\nadmin.group = ['g']", "did you mean `groups`"),
        ("[[queue]]\nname = 'a'\ntemplate.name = 'b'", "leave it out"),
        ("[[queue]]\nname = 'a'\ntemplate.weight = 0", "give a number"),
        ("[[partition]]\nplacement = [{ rule = 'usr' }]", "did you mean `user`"),
        ("[[partition]]\nplacement = [{ rule = 'tag' }]", "add `tag`"),
        ("[[partition]]\nplacement = [{ rule = 'fixed' }]", "add `queue`"),
        ("[[partition]]\nplacement = [{ rule = 'named', parent = 'a' }]", "leave it out"),
        ("[[partition]]\nplacement = [{ rule = 'user', users = [] }]", "name a user"),
        ("[[partition]]\nplacement = [{ rule = 'fixed', queue = 'typo' }]", "declare it"),
        ("[[partition]]\nplacement = [{ rule = 'fixed', queue = 'root' }]", "name a leaf"),
        ("[[partition]]\nplacement = [{ rule = 'user', parent = 'typo' }]", "declare it"),
        ("[[partition]]\nplacement = [{ rule = 'user', parent = 'default' }]", "declare some"),
    ] {
        let report = settings(text).expect_err(text);
        assert_says(&report, &format!("test.toml:{}:", text.lines().count()));
        assert_says(report.help().expect(text), wanted);
    }
}

#[test]
fn there_are_at_most_sixteen_resources() {
    let declare =
        |count| (0..count).map(|n| format!("resources.r{n}.kind = 'count'\n")).collect::<String>();
    assert_eq!(settings(&declare(12)).unwrap().catalog.ids().count(), 16);
    assert_says(settings(&declare(13)).unwrap_err(), "only 16 resources");
}

#[test]
fn percentages_and_weights_are_read_exactly() {
    let text = "[[queue]]\nname = 'a'\nweight = 0.3333333333333333333\n\
                max = { cpu = '12.5%', memory = '0.00001%', gpu = 1.5 }";
    let queue = settings(text).unwrap().scheduler.partitions[0].queues()[1].clone();
    let bounds = [Bound::Millionths(125_000), Bound::Millionths(1), Bound::Amount(1500)];
    assert_eq!(queue.max, ResourceId::all().zip(bounds).collect());
    assert_eq!(queue.weight, 1.0 / 3.0);
}

#[test]
fn a_budgets_hours_are_of_each_resources_natural_unit() {
    let text = "[[queue]]\nname = 'a'\nbudget.period = 'week'\n\
                budget.hours = { slots = 3, gpu = 0, memory = 2, cpu = 1.1 }";
    let queue = settings(text).unwrap().scheduler.partitions[0].queues()[1].clone();
    let amounts = [66.0 * 60.0 * 1000.0, 7200.0 * f64::from(1 << 30), 0.0, 10_800.0];
    assert_eq!(queue.budget.unwrap().amounts, ResourceId::all().zip(amounts).collect::<Vec<_>>());
}

#[test]
fn declaring_a_partition_leaves_the_default_one_in_place() {
    let config =
        settings("partition = [{ name = 'gpu' }]\nqueue = [{ name = 'a' }]").unwrap().scheduler;
    let leaves: Vec<_> =
        config.partitions.iter().map(|p| (&*p.name, p.queues()[1].path.as_str())).collect();
    assert_eq!(leaves, [("default", "root.a"), ("gpu", "root.default")]);
}

#[test]
fn a_forgotten_default_partition_is_noted() {
    let warnings =
        settings("partition = [{ name = 'main', node_policy = 'pack' }]").unwrap().warnings();
    assert_says(warnings.concat(), "go to `default`");
}

#[test]
fn keys_that_would_have_no_effect_or_a_surprising_one_are_noted() {
    for (text, wanted) in [
        ("queue = [{ name = 'default', max_apps = 0 }]", "starts no app"),
        (
            "queue = [{ name = 'default' }, { name = 'a', template = {} }]",
            "no placement rule creates",
        ),
        ("partition = [{ placement = [{ rule = 'user' }] }]", "`queue` is ignored"),
        (
            "queue = [{ name = 'default', limits = [{ users = ['*'], max.memory = 4096 }] }]",
            "is bytes",
        ),
    ] {
        let warnings = settings(text).unwrap().warnings();
        assert_eq!(warnings.len(), 1, "{warnings:?}");
        assert_says(&warnings[0], wanted);
    }
}

#[test]
fn the_configurations_in_the_manual_are_valid() {
    let page = fs::read_to_string("docs/configuration.md").unwrap();
    let blocks = page.split("```toml\n").skip(1).map(|rest| rest.split_once("```").unwrap().0);
    let valid =
        blocks.filter(|block| !block.contains("[[app]]")).map(|block| settings(block).unwrap());
    assert!(valid.count() > 0);
}

#[test]
fn a_shard_grows_to_whole_words() {
    assert_eq!(settings("scheduler.shard_size = 100").unwrap().scheduler.tuning.shard_size, 128);
}

#[test]
fn a_file_saved_on_windows_means_the_same() {
    let text = fs::read_to_string("config/teams.toml").unwrap();
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    assert_eq!(settings(&windows).unwrap(), settings(&text).unwrap());
}

#[test]
fn a_script_saved_on_windows_has_only_the_carriage_returns_that_it_escapes() {
    let text = "literal = '''\r\na\r\nb'''\r\nbasic = \"\"\"a\r\nb\\r\"\"\"\r\n";
    let document = allotter::spec::Document::new("test.toml", text);
    let read: serde_json::Value = document.root().unwrap().finish().unwrap();
    assert_eq!(read, serde_json::json!({"literal": "a\nb", "basic": "a\nb\r"}));
}

#[test]
fn a_relative_data_directory_is_beside_the_file() {
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("allotter.toml");
    fs::write(&file, "server.data_dir = 'data'").unwrap();
    assert_eq!(Settings::load(&file).unwrap().server.data_dir, Some(directory.path().join("data")));
}

#[test]
fn a_refusal_of_a_submitted_file_is_shown_at_its_line() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, "[[app]]\nname = 'a'\n[[app.tasks]]\n[[app.tasks]]\nprofile = 'p'").unwrap();
    let submission = Submission::load(file.path()).unwrap();
    let blame = |path| submission.blame(&FieldError::new("refused").within(path));
    assert_says(blame("app[0].tasks[1].profile"), ":5: ");
    assert_says(blame("app[0].tasks[1].resources.cpu"), ":4: ");
}

#[test]
fn check_passes_a_questionable_file_with_notes() {
    let output = check(
        "resources.cpu.max = 4\nprofiles.huge.cpu = 8\n\
         queue = [{ name = 'a', max.cpu = 1 }, { name = 'a.b', guaranteed.cpu = 2 }]",
    );
    assert!(output.status.success());
    assert_says(String::from_utf8_lossy(&output.stdout), "is valid");
    for note in ["profile `huge`", "more cpu than the max of `root.a`", "no `root.default`"] {
        assert_says(String::from_utf8_lossy(&output.stderr), note);
    }
}

#[test]
fn check_shows_the_faulty_line_and_exits_with_one() {
    let output = check("[[queue]]\nname = 'a'\nwieght = 2\n");
    assert_eq!((output.status.code(), output.stdout.len()), (Some(1), 0));
    assert_says(String::from_utf8_lossy(&output.stderr), "wieght = 2");
}

#[test]
fn check_survives_endless_lines_and_echoes_no_escapes() {
    for text in [format!("{}x = 1", " ".repeat(100_000)), "x = '\u{1b}[2J'".into(), "x = [".into()]
    {
        let output = check(&text);
        assert_eq!(output.status.code(), Some(1));
        assert!(output.stderr.len() < 2000 && !output.stderr.contains(&0x1b));
    }
}

#[test]
fn a_value_of_the_wrong_type_is_explained_without_rusts_names() {
    for (text, wanted) in [
        ("scheduler.threads = -1", "expected a whole number, 0 or more"),
        ("queue = [{ name = 'a', priority = 'high' }]", "expected a whole number from -2147483648"),
        ("queue = 'a'", "expected an array"),
    ] {
        assert_says(settings(text).unwrap_err(), wanted);
    }
}

#[test]
fn a_queues_bounds_must_leave_an_app_something_to_ask_for() {
    let queue = |keys: &str| settings(&format!("[[queue]]\nname = 'a'\n{keys}"));
    let crossed = queue("default_time_limit = '2h'\nmax_time_limit = '1h'");
    assert_says(crossed.unwrap_err(), "2h is above the max_time_limit, 1h");
    assert!(queue("template.max_time_limit = '0s'").is_err());
    assert_says(
        queue("max_priority = -1").unwrap().warnings().concat(),
        "refuses apps that name none",
    );
}
