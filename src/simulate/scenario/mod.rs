//! Reads a scenario: a configuration with nodes, apps, events and expectations.

mod apps;
mod catalogs;
mod events;
mod expectations;
mod known_names;
mod uses;

use allotter_actors::model::Calendar;
use serde::Deserialize;

use self::apps::ScenarioApp;
use self::catalogs::Catalogs;
use self::events::EventSpec;
use self::expectations::ExpectSpec;
use self::known_names::KnownNames;
use super::plan::{Action, NodeChange, Plan, Step};
use crate::spec::{Document, FieldError, NodeSpec, Settings, Span, Table, Within};

/// The key that a scenario adds to a node.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Joining {
    at: Span,
}

/// A table that makes something happen.
enum Happening {
    Nodes(Joining, NodeSpec),
    App(ScenarioApp),
    Event(EventSpec),
}

struct Entry {
    offset: usize,
    /// The table's place in the file, such as `node[2]`.
    path: String,
    happening: Happening,
}

pub fn read_scenario(document: &Document) -> miette::Result<Plan> {
    let mut root = document.root()?;
    let mut entries = read_entries(&mut root, "node", |mut table| {
        Ok(Happening::Nodes(table.take()?, table.finish()?))
    })?;
    entries.extend(read_entries(&mut root, "app", |table| {
        ScenarioApp::read(table).map(Happening::App)
    })?);
    entries.extend(read_entries(&mut root, "event", |table| table.finish().map(Happening::Event))?);
    entries.sort_by_key(|entry| entry.offset);
    let expectations = root.take_tables("expect")?.into_iter().map(Table::finish);
    let expectations = expectations.collect::<miette::Result<Vec<_>>>()?;
    let settings = Settings::from_table(root)?;
    plan(settings, &entries, &expectations).map_err(|error| document.blame(&error))
}

fn read_entries<'a>(
    root: &mut Table<'a>,
    key: &'static str,
    read: impl Fn(Table<'a>) -> miette::Result<Happening>,
) -> miette::Result<Vec<Entry>> {
    let entry = |(position, table): (usize, Table<'a>)| {
        Ok(Entry {
            offset: table.offset(),
            path: format!("{key}[{position}]"),
            happening: read(table)?,
        })
    };
    root.take_tables(key)?.into_iter().enumerate().map(entry).collect()
}

fn plan(
    settings: Settings,
    entries: &[Entry],
    expected: &[ExpectSpec],
) -> Result<Plan, FieldError> {
    check_size(entries)?;
    let mut steps = Vec::new();
    for entry in entries {
        let added = entry.steps().within(&entry.path)?;
        steps.extend(added.into_iter().map(|step| (step, entry.path.as_str())));
    }
    // The sort is stable, which keeps the file's order within an instant.
    steps.sort_by_key(|(step, _)| step.at);
    let catalogs = Catalogs::new(&settings, steps.iter().map(|(step, _)| step));
    for (step, _) in &steps {
        if let Action::Change { change, path } = &step.action {
            catalogs.check(|catalog| change.command(catalog)).within(path)?;
        }
    }
    let known_names = KnownNames::follow(&steps)?;
    let resolve = |(position, spec): (usize, &ExpectSpec)| {
        let path = format!("expect[{position}]");
        spec.resolve(path.clone(), &known_names, &catalogs).within(path)
    };
    let mut expectations =
        expected.iter().enumerate().map(resolve).collect::<Result<Vec<_>, _>>()?;
    expectations.sort_by_key(|expectation| expectation.at);
    let notices = match entries {
        [] => vec!["the file has no [[node]] and no [[app]], so nothing happens".into()],
        _ => Vec::new(),
    };
    let steps = steps.into_iter().map(|(step, _)| step).collect();
    Ok(Plan {
        settings,
        calendar: Calendar::SIMULATED,
        past: None,
        nodes: Vec::new(),
        steps,
        expectations,
        notices,
    })
}

/// Refuses a file that stands for too much, before any of it is built.
fn check_size(entries: &[Entry]) -> Result<(), FieldError> {
    let (mut nodes, mut groups) = (Vec::new(), 0);
    for Entry { path, happening, .. } in entries {
        match happening {
            Happening::Nodes(_, spec) => {
                NodeSpec::check_total([spec]).within("count").within(path)?;
                nodes.push(spec);
            }
            Happening::App(app) => app.count_groups(&mut groups).within(path)?,
            Happening::Event(_) => {}
        }
    }
    NodeSpec::check_total(nodes).within("node")
}

impl Entry {
    fn steps(&self) -> Result<Vec<Step>, FieldError> {
        match &self.happening {
            Happening::Nodes(joining, spec) => {
                let change = Box::new(NodeChange::Join(spec.clone()));
                let action = Action::Change { change, path: self.path.clone() };
                Ok(vec![Step { at: joining.at.instant(), action }])
            }
            Happening::App(app) => app.steps(),
            Happening::Event(event) => Ok(vec![event.step(&self.path)?]),
        }
    }
}
