//! Takes a job's secrets out of all that a worker says about it.

use std::sync::Arc;

use flakesift_core::{
    browser::{Snapshot, page::Page},
    run::RunResult,
    secrets::Secrets,
};
use flakesift_proto::{v1::Execution, worker::Listing};
use flakesift_reports::trace;

use crate::project_secrets::{in_env_files, own_variables};

/// Also puts the secrets back into the job's commands, from which the store has had them removed.
pub fn secrets_of(execution: &mut Execution) -> Secrets {
    let secrets =
        Secrets::new(&execution.env, own_variables()).with_found(in_env_files(execution.project_dir.as_ref()));
    execution.commands_mut().for_each(|command| *command = secrets.revealed(command).into_owned());
    secrets
}

/// Names come back to workers with each run, so they are only concealed.
pub fn mask_listing(listing: &mut Listing, secrets: &Secrets) {
    let Listing { tests, modules, uncollected, notes, description, hints, .. } = listing;
    let names = tests.iter_mut().map(|test| &mut test.id).chain(modules).chain([hints]);
    names.for_each(|name| secrets.conceal(name));
    for module in uncollected {
        secrets.conceal(&mut module.subject);
        secrets.mask(&mut module.message);
    }
    notes.iter_mut().for_each(|note| secrets.mask(note));
    secrets.conceal(description);
}

pub fn mask_result(result: &mut RunResult, secrets: &Secrets) {
    if secrets.is_empty() {
        return;
    }
    for failure in result.non_passes.iter_mut().map(|non_pass| &mut non_pass.failure) {
        secrets.conceal(&mut failure.error_type);
        secrets.mask(&mut failure.message);
    }
    for incident in &mut result.incidents {
        secrets.conceal(&mut incident.subject);
        secrets.mask(&mut incident.message);
    }
    result.stopped_writes.iter_mut().for_each(|write| secrets.conceal(&mut write.path));
    result.reads.iter_mut().flatten().for_each(|(name, _)| secrets.conceal(name));
    result.activities.iter_mut().flat_map(|(_, own)| &mut own.places).for_each(|place| secrets.conceal(place));
    result.changes.iter_mut().for_each(|change| secrets.conceal(&mut change.name));
    // With stars in it, the command would not run. The report then gives a replay.
    result.command.take_if(|command| result.native.is_none() && secrets.would_conceal(command));
    result.command.iter_mut().for_each(|command| secrets.conceal(command));
    for (id, _, failure) in result.native.iter_mut().flat_map(|native| &mut native.unlisted) {
        secrets.conceal(id);
        secrets.conceal(&mut failure.error_type);
        secrets.mask(&mut failure.message);
    }
    let shared = result.native.iter_mut().flat_map(|native| &mut native.shared);
    shared.for_each(|resource| secrets.conceal(&mut resource.name));
    let snapshots = result.snapshots.iter_mut().flat_map(|test| &mut test.snapshots);
    snapshots.for_each(|snapshot| mask_snapshot(snapshot, secrets));
    let mask_trace =
        |(test, zip): (_, Vec<u8>)| Some((test, trace::with_text_edited(&zip, |text| secrets.mask(text)).ok()?));
    result.traces = std::mem::take(&mut result.traces).into_iter().filter_map(mask_trace).collect();
}

fn mask_snapshot(snapshot: &mut Snapshot, secrets: &Secrets) {
    secrets.conceal(&mut snapshot.locator);
    let (mut url, mut elements) = (snapshot.page.url.clone(), snapshot.page.elements().to_vec());
    secrets.mask(&mut url);
    for element in &mut elements {
        let values = element.attributes.iter_mut().map(|(_, value)| value);
        values.chain([&mut element.text]).for_each(|text| secrets.mask(text));
    }
    let page = Page::new(url, snapshot.page.test_id_attribute.clone(), elements);
    if page != *snapshot.page {
        snapshot.page = Arc::new(page);
    }
}

#[cfg(test)]
mod tests {
    use flakesift_core::suite::TestIx;

    use super::*;

    #[test]
    fn a_trace_that_cannot_be_masked_is_not_sent() {
        let mut result = RunResult { traces: vec![(TestIx(0), b"half a zip: s3cr3t".into())], ..RunResult::default() };
        mask_result(&mut result, &Secrets::new(&[("TOKEN".into(), "s3cr3t".into())].into(), []));
        assert_eq!(result.traces, []);
    }
}
