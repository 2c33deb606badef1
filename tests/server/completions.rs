//! `allotter completions`.

use crate::harness::{Account, Running};

#[test]
fn bash_completes_commands_and_their_options() {
    let account = Account::new();
    account.write("script", &account.allotter("completions bash").success());
    let complete = |words: &str| {
        let script = format!(
            r#"source ./script; COMP_WORDS=(allotter {words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
            _allotter allotter "${{COMP_WORDS[COMP_CWORD]}}" "${{COMP_WORDS[COMP_CWORD - 1]}}"
            echo "${{COMPREPLY[@]}}""#
        );
        Running::start(account.program("bash").args(["-c", &script])).finish().success()
    };
    assert_eq!(complete("que"), "queues\n");
    assert_eq!(complete("config rel"), "reload\n");
    assert_eq!(complete("serve --kube"), "--kubernetes\n");
}

#[test]
fn other_shells_get_a_script_and_an_unknown_one_gets_the_choices() {
    let account = Account::new();
    for (shell, mark) in [("zsh", "#compdef allotter"), ("fish", "complete -c allotter")] {
        let script = account.allotter(&format!("completions {shell}")).success();
        assert!(script.contains(mark) && script.contains("no-local-node"), "{shell}");
    }
    account.allotter("completions csh").says(2, "bash, elvish, fish");
}
