//! Completion, in the protocol that kubectl uses with its plugins.

use std::time::Duration;

use anyhow::Result;
use clap::{CommandFactory, Parser};
use clap_complete::Shell;

use crate::{
    api::Api,
    cli::Cli,
    output::{emit, say},
};

const TAKE_A_NAME: [&str; 15] = [
    "get",
    "delete",
    "update",
    "rename-key",
    "edit",
    "exec",
    "export",
    "copy",
    "move",
    "history",
    "rollback",
    "diff",
    "rotate",
    "uses",
    "destroy",
];

/// Tells the shell not to offer files as well.
const NO_FILES: u8 = 4;

/// Each prints the candidates for the words so far, and falls back on files.
const BASH: &str = r#"_kubectl_hsm() { mapfile -t COMPREPLY < <(kubectl-hsm __complete "${COMP_WORDS[@]:1:COMP_CWORD}" | grep -v '^:'); }
complete -o default -F _kubectl_hsm kubectl-hsm
"#;
const ZSH: &str = r#"#compdef kubectl-hsm
_kubectl_hsm() { local -a found; found=(${(f)"$(kubectl-hsm __complete "${(@)words[2,CURRENT]}" | grep -v '^:')"}); compadd -a found || _files }
compdef _kubectl_hsm kubectl-hsm
"#;
const FISH: &str = r#"complete -c kubectl-hsm -a '(kubectl-hsm __complete (commandline -opc)[2..] (commandline -ct | string collect -a) | string match -v ":*")'
"#;

pub(super) fn script(shell: Shell) -> Result<()> {
    let mut script = Vec::new();
    match shell {
        Shell::Bash => script.extend(BASH.bytes()),
        Shell::Zsh => script.extend(ZSH.bytes()),
        Shell::Fish => script.extend(FISH.bytes()),
        other => clap_complete::generate(other, &mut Cli::command(), "kubectl-hsm", &mut script),
    }
    emit(&script)
}

/// The last word is the one to complete.
pub(super) async fn candidates(words: &[String]) -> Result<()> {
    let (partial, before) =
        words.split_last().map_or(("", &[][..]), |(last, before)| (last, before));
    let mut root = Cli::command();
    root.build();
    let command =
        before.iter().fold(&root, |command, word| command.find_subcommand(word).unwrap_or(command));
    let mut found: Vec<String> = match partial.starts_with('-') {
        true => {
            command.get_arguments().filter_map(|it| Some(format!("--{}", it.get_long()?))).collect()
        }
        false => command
            .get_subcommands()
            .filter(|it| !it.is_hide_set())
            .map(|it| it.get_name().into())
            .collect(),
    };
    // `backup get` takes a file, unlike the `get` beside `backup`.
    let is_top_level = root.get_subcommands().any(|it| std::ptr::eq(it, command));
    if found.is_empty() && is_top_level && TAKE_A_NAME.contains(&command.get_name()) {
        // A cluster that is out of reach must not hold up the shell, or write into its prompt.
        found = tokio::time::timeout(Duration::from_secs(3), names(before, partial))
            .await
            .ok()
            .and_then(Result::ok)
            .unwrap_or_default();
    }
    found.retain(|candidate| candidate.starts_with(partial));
    for candidate in &found {
        say!("{candidate}");
    }
    say!(":{}", if found.is_empty() { 0 } else { NO_FILES });
    Ok(())
}

async fn names(before: &[String], partial: &str) -> Result<Vec<String>> {
    // Just the flags that say which cluster, as the rest of the line may not parse yet.
    let (mut line, flags) =
        (vec!["kubectl-hsm", "version"], ["-n", "--namespace", "--context", "--kubeconfig"]);
    for (at, word) in before.iter().enumerate() {
        if flags.contains(&word.split('=').next().unwrap_or(word))
            || at > 0 && flags.contains(&&*before[at - 1])
        {
            line.push(word);
        }
    }
    Api::connect(&Cli::try_parse_from(line)?.globals).await?.names(partial).await
}
