//! Imports from YARN: its file formats, resource types and profiles.

use crate::harness::{Run, import};

/// A `<configuration>` of `key=value` lines, with one property to a line from the second on.
pub fn properties(prefix: &str, lines: &str) -> String {
    let property = |line: &str| {
        let (key, value) = line.trim_start().split_once('=')?;
        Some(format!("<property><name>{prefix}{key}</name><value>{value}</value></property>\n"))
    };
    format!(
        "<configuration>\n{}</configuration>",
        lines.lines().filter_map(property).collect::<String>()
    )
}

/// Apps that each want 200 of 100 places. Each is a name, further keys, and how many tasks run.
pub fn contend(apps: &[(&str, &str, u32)], rejected: &[&str]) -> String {
    let tasks = r#"tasks = [{ count = 200, resources = { cpu = 1, memory = "1Gi" } }]"#;
    let (mut specs, mut counts) = (String::new(), Vec::new());
    for (name, keys, count) in apps {
        specs += &format!("{{ name = {name:?}, {keys}, {tasks} }},\n");
        counts.extend((!rejected.contains(name)).then(|| format!("{name} = {count}")));
    }
    format!(
        "node = [{{ name = 'n', resources = {{ cpu = 100, memory = '100Gi' }} }}]\napp = [{specs}]\n\
         expect = [{{ at = '1s', running = {{ {} }}, rejected = {rejected:?} }}]",
        counts.join(", ")
    )
}

fn types(lines: &str) -> Run {
    import(&[("types.xml", &properties("yarn.resource-types", lines))])
}

#[test]
fn types_and_profiles_keep_their_units_in_any_order() {
    let types = properties(
        "yarn.resource-types",
        "=disk,yarn.io/gpu
         .disk.units=G
         .disk.increment-allocation=10
         .yarn.io/gpu.maximum-allocation=4
         .memory-mb.minimum-allocation=1000M",
    );
    let profiles =
        r#"{"default": {"memory-mb": "4Gi", "vcores": 2, "disk": 15, "yarn.io/gpu": 1}}"#;
    let (types, profiles) = (("a", types.as_str()), ("b", profiles));
    for files in [[types, profiles], [profiles, types]] {
        import(&files).assert_writes(&[
            "[resources.disk]\nkind = \"count\"\nstep = \"10G\"",
            "[resources.gpu]\nmax = 4",
            "[resources.memory]\nmin = \"1G\"",
            "[profiles.default]\ncpu = 2\ndisk = \"15G\"\ngpu = 1\nmemory = \"4Gi\"",
        ]);
    }
}

#[test]
fn a_profile_alone_declares_its_resources() {
    let run = import(&[("p", r#"{"default": {"memory-mb": 10000, "vcores": 1, "ssd": "2Gi"}}"#)]);
    run.assert_writes(&["[resources.ssd]\nkind = \"bytes\"", "memory = \"10000Mi\""]);
    run.assert_says(&["no file declares `ssd`"]);
}

#[test]
fn what_yarn_refuses_is_refused_with_the_reason() {
    types("=memory-mb,a").assert_fails_saying(&["types.xml, line 2", "only with the units Mi"]);
    types("=a\n.a.units=Az").assert_fails_saying(&["line 3", "`Az` is not one of YARN's units"]);
    types("=a,a").assert_fails_saying(&["`a` is listed twice"]);
    types("=memory").assert_fails_saying(&["`memory` is built in"]);
    for (json, reason) in [
        (r#"{"maximum": {}}"#, "`maximum` cannot be defined"),
        (r#"{"default": {"vcores": 1}}"#, "must have `memory-mb`"),
        (r#"{"a": {"memory-mb": 1, "vcores": 1}}"#, "no profile `default`"),
        (r#"{"a": {},}"#, "trailing comma"),
    ] {
        import(&[("p.json", json)]).assert_fails_saying(&["p.json", reason]);
    }
}

#[test]
fn entities_includes_and_deep_nesting_are_refused() {
    let deep = format!("{}{}", "<a>".repeat(100_000), "</a>".repeat(100_000));
    for (text, reason) in [
        (deep.as_str(), "nested more than"),
        ("<!DOCTYPE a [<!ENTITY e 'x'>]><a>&e;</a>", "entities"),
        ("<configuration xmlns:xi='x'><xi:include/></configuration>", "includes are not followed"),
    ] {
        import(&[("f.xml", text)]).assert_fails_saying(&[reason]);
    }
}
