//! Keeps `docs/commands.md` the same as `--help`.

use std::fmt::Write;

use clap::{Command, CommandFactory};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/commands.md");

/// What comes before it is written by hand.
const MARKER: &str =
    "<!-- The rest is generated: UPDATE_DOCS=1 cargo test --lib cli::reference -->\n";

fn describe_subcommands(parent: &mut Command, text: &mut String) {
    for command in parent.get_subcommands_mut() {
        if command.is_hide_set() || command.get_name() == "help" {
            continue;
        }
        if command.has_subcommands() {
            describe_subcommands(command, text);
            continue;
        }
        let help = command.render_help().to_string();
        let help: Vec<_> = help.lines().map(str::trim_end).collect();
        let name = command.get_bin_name().expect("the command is built");
        write!(text, "\n## {name}\n\n```text\n{}\n```\n", help.join("\n")).unwrap();
    }
}

#[test]
fn the_page_of_commands_is_up_to_date() {
    let found = std::fs::read_to_string(PAGE).unwrap();
    let (by_hand, _) = found.split_once(MARKER).expect("the page has its marker");
    let mut expected = format!("{by_hand}{MARKER}");
    let mut cli = super::Cli::command();
    cli.build();
    describe_subcommands(&mut cli, &mut expected);
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(PAGE, &expected).unwrap();
    } else {
        assert!(found == expected, "{PAGE} is stale. {MARKER}");
    }
}
