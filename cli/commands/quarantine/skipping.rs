//! The quarantine as a test framework's own arguments.

use std::{collections::HashSet, io::Write, path::Path};

use anyhow::{Context, Result};
use flakesift_core::{
    history::quarantine::expiry_note,
    report::{SUITE_FAILURE, counted},
};
use flakesift_worker::{Naming, Skip, naming_of};

use crate::{
    flags::{
        StoreLocation,
        settings::{Settings, text_of},
    },
    output,
    quarantine::{QuarantineFile, today},
    session::source::Source,
};

pub fn print_arguments(project: &Path, runner: Option<String>) -> Result<()> {
    let (entries, today) = (QuarantineFile::of(project)?.entries, today());
    expiry_note(&entries, today).iter().for_each(|note| output::remark(note));
    let ids: Vec<&str> = entries.iter().filter(|entry| entry.holds(today)).map(|entry| &*entry.id).collect();
    let (outside_tests, ids): (Vec<&str>, Vec<&str>) = ids.into_iter().partition(|id| id.starts_with(SUITE_FAILURE));
    outside_tests.iter().for_each(|id| output::remark(&format!("No argument skips {id}.")));
    if ids.is_empty() {
        return Ok(());
    }
    let mut execution = Settings::of_project(project)?.runner_choice()?;
    execution.runner = runner.unwrap_or(execution.runner);
    let naming = naming_of(project, &execution)?;
    let own_id = |&id: &&str| {
        (naming.own_id)(project, id).unwrap_or_else(|| {
            output::remark(&format!("No file of the project has {id}, so the framework may not skip it."));
            id.to_owned()
        })
    };
    let own_ids: Vec<String> = ids.iter().map(own_id).collect();
    let ids: Vec<&str> = own_ids.iter().map(String::as_str).collect();
    let Skip { mut arguments, file, impossible } = (naming.skip)(project, &ids);
    if let Some((name, text)) = file {
        let mut file = tempfile::Builder::new().prefix("flakesift-").suffix(&format!("-{name}")).tempfile()?;
        file.write_all(text.as_bytes())?;
        arguments.push(text_of(&file.keep()?.1)?);
    }
    for id in impossible {
        output::remark(&format!("No argument skips {id}."));
    }
    // The arguments are right even if the store cannot be read.
    warn_of_others_skipped(naming, &ids).ok();
    let line = shlex::try_join(arguments.iter().map(String::as_str)).context("an id has a NUL in it")?;
    output::print(&(line + "\n"))
}

/// Few frameworks can name just one test. Only a local store is asked, since this must not wait for a network.
fn warn_of_others_skipped(naming: Naming, ids: &[&str]) -> Result<()> {
    let source = Source::find(&StoreLocation {
        store: Some(crate::session::backend::store_path(&None)?),
        remote: Default::default(),
    })?;
    let (tests, quarantined) = (source.report(source.newest_first(None)?[0])?.tests, HashSet::<_>::from_iter(ids));
    let others = tests.iter().map(|test| &*test.id).filter(|id| !quarantined.contains(id));
    let mut hit = others.filter(|other| ids.iter().any(|id| (naming.also_skips)(id, other)));
    if let Some(first) = hit.next() {
        let tests = counted(hit.count() + 1, "other test");
        output::remark(&format!(
            "The framework cannot tell them from {tests}, such as {first}, and skips that too. A new name avoids it."
        ));
    }
    Ok(())
}
