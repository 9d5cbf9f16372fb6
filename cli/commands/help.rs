//! What the commands offer: a first page of `--help` that fits a screen, and no flag that a command has no use for.

use std::fmt::Write;

use clap::{ArgMatches, Command, CommandFactory, FromArgMatches, error::ErrorKind, parser::ValueSource};

use super::Arguments;

/// What people come for. These commands get a line each.
const TASKS: [(&str, &[&str]); 4] = [
    ("Find", &["run", "history"]),
    ("Understand", &["explain", "bisect", "ui"]),
    ("Fix", &["fix", "verify"]),
    ("Keep out", &["init", "test", "quarantine"]),
];
const GROUPS: [(&str, &[&str]); 4] = [
    ("Jobs", &["report", "replay", "heal", "jobs", "backup", "merge", "forget"]),
    ("History", &["import", "triage", "classify", "sweep", "export", "project"]),
    ("Cluster", &["submit", "watch", "cancel", "workers", "drain", "coordinator", "worker"]),
    ("Other", &["mcp", "features", "model", "predict", "completions"]),
];
const WORDS: &str = "
A flaky test is OD (order-dependent) if the tests before it decide whether it
fails, NOD if it fails now and then in any order, and NIO if it fails when run
twice. Start with `flakesift run`. Each command has --help; see also --version.";

pub fn parse() -> Arguments {
    let mut command = with_first_page(Arguments::command());
    let matches = command.get_matches_mut();
    refuse_hidden(&mut command, &matches).unwrap_or_else(|error| error.exit());
    Arguments::from_arg_matches(&matches).unwrap_or_else(|error| error.exit())
}

fn refuse_hidden(command: &mut Command, matches: &ArgMatches) -> Result<(), clap::Error> {
    let is_given = |flag: &&clap::Arg| matches.value_source(flag.get_id().as_str()) == Some(ValueSource::CommandLine);
    let hidden = command.get_arguments().filter(|flag| flag.is_hide_set()).find(is_given);
    if let Some(flag) = hidden.and_then(clap::Arg::get_long) {
        let message = format!("`{}` has no use for --{flag}. Leave it out", command.get_name());
        return Err(command.error(ErrorKind::UnknownArgument, message));
    }
    let inner = matches.subcommand().and_then(|(name, matches)| Some((command.find_subcommand_mut(name)?, matches)));
    inner.map_or(Ok(()), |(command, matches)| refuse_hidden(command, matches))
}

fn with_first_page(command: Command) -> Command {
    let (header, literal) = (command.get_styles().get_header(), command.get_styles().get_literal());
    let mut page = String::from("{about}\n\n{usage-heading} {usage}\n\n");
    for (mut task, names) in TASKS {
        for own in names.iter().filter_map(|name| command.find_subcommand(name)) {
            let (name, about) = (own.get_name(), own.get_about().cloned().unwrap_or_default());
            writeln!(page, "{header}{:12}{header:#}{literal}{name:12}{literal:#}{about}", std::mem::take(&mut task))
                .ok();
        }
    }
    page.push('\n');
    for (group, names) in GROUPS {
        writeln!(page, "{header}{group:12}{header:#}{literal}{}{literal:#}", names.join(", ")).ok();
    }
    command.help_template(page + WORDS)
}
