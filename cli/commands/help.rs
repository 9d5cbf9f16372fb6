//! What the commands offer: a first page of `--help` that fits a screen, and no flag that a command has no use for.

use std::fmt::Write;

use clap::{ArgMatches, Command, CommandFactory, FromArgMatches, error::ErrorKind, parser::ValueSource};

use super::Arguments;

/// These get a line each.
const EVERYDAY: [&str; 7] = ["run", "explain", "fix", "verify", "report", "replay", "ui"];
const GROUPS: [(&str, &[&str]); 6] = [
    ("Acting", &["quarantine", "heal"]),
    ("History", &["import", "history", "triage", "sweep", "bisect", "export", "project"]),
    ("Prediction", &["features", "model", "predict"]),
    ("Cluster", &["submit", "watch", "cancel", "workers", "drain", "coordinator", "worker"]),
    ("Store", &["jobs", "backup", "merge", "forget"]),
    ("Other", &["classify", "completions"]),
];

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
    let mut page = format!("{{about}}\n\n{{usage-heading}} {{usage}}\n\n{header}Commands:{header:#}\n");
    for everyday in EVERYDAY.iter().filter_map(|name| command.find_subcommand(name)) {
        let (name, about) = (everyday.get_name(), everyday.get_about().cloned().unwrap_or_default());
        writeln!(page, "  {literal}{name:12}{literal:#}{about}").ok();
    }
    writeln!(page, "\n{header}More commands:{header:#}").ok();
    for (group, names) in GROUPS {
        writeln!(page, "  {group:12}{literal}{}{literal:#}", names.join(", ")).ok();
    }
    page += "\nStart with `flakesift run` in a project's folder. Each command has --help.\n";
    page += "`flakesift --version` prints the version.";
    command.help_template(page)
}
