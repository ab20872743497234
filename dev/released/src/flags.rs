//! The facts of the command lines, from what `-h` prints.

use std::{path::Path, process::Command};

use anyhow::Result;

use crate::{Facts, PROGRAMS, output_of};

pub(crate) fn of(programs: &Path) -> Result<Facts> {
    let mut facts = Facts::default();
    let mut commands = Vec::from(PROGRAMS.map(String::from));
    while let Some(command) = commands.pop() {
        let mut words = command.split(' ');
        let mut help = Command::new(programs.join(words.next().unwrap_or_default()));
        let help = output_of(help.env_clear().args(words).arg("-h"))?;
        facts.offer(&command, "a command");
        // A long flag's description begins on the next line.
        for section in help.replace("\n          ", "  ").split("\n\n") {
            let mut lines = section.lines();
            match lines.next().unwrap_or_default() {
                "Commands:" => {
                    let names = lines.filter_map(|line| line.split_whitespace().next());
                    commands.extend(
                        names.filter(|it| *it != "help").map(|it| format!("{command} {it}")),
                    );
                }
                "Arguments:" => {
                    for (at, line) in (1..).zip(lines) {
                        describe(&mut facts, &format!("{command} argument {at}"), line);
                    }
                }
                "Options:" => {
                    for line in lines {
                        let long = line.split([' ', '[']).find(|it| it.starts_with("--"));
                        describe(
                            &mut facts,
                            &format!("{command} {}", long.unwrap_or_default()),
                            line,
                        );
                    }
                }
                usage => {
                    let usage = usage.strip_prefix("Usage: ").unwrap_or_default();
                    // Values are named for people, so only the flags and the count of arguments matter.
                    let required = usage.split(' ').filter(|it| it.starts_with(['-', '<']));
                    let (flags, values): (Vec<_>, Vec<_>) =
                        required.partition(|it| it.contains("--"));
                    let with_values = flags.iter().filter(|it| it.starts_with('-')).count();
                    flags.iter().for_each(|flag| facts.demand(&command, flag));
                    for at in 1..=values.len().saturating_sub(with_values) {
                        facts.demand(&command, format!("argument {at}"));
                    }
                }
            }
        }
    }
    Ok(facts)
}

fn describe(facts: &mut Facts, subject: &str, line: &str) {
    let (syntax, description) = line.trim().split_once("  ").unwrap_or((line.trim(), ""));
    facts.offer(
        subject,
        if syntax.contains(['<', '[']) { "takes a value" } else { "takes no value" },
    );
    if let Some((short, _)) = syntax.split_once(", ") {
        facts.offer(subject, short);
    }
    let notes =
        description.split('[').skip(1).filter_map(|it| it.split_once(']')?.0.split_once(": "));
    for (kind, text) in notes {
        match kind {
            "default" | "env" => facts.offer(subject, format!("{kind} {text}")),
            _ => text.split(", ").for_each(|one| facts.offer(subject, format!("may be {one}"))),
        }
    }
}
