//! A coordinator's answers, as the types that the commands work with.

use anyhow::{Result, anyhow};
use flakesift_client::Client;
use flakesift_core::report::{Overview, Report, StandingChanges};
use flakesift_proto::{
    InvalidMessage, decode_state,
    v1::{ListStandingChangesRequest, StandingChange},
};
use futures::TryStreamExt;

pub async fn report(client: &Client, job: &str) -> Result<Report> {
    let answer = client.report(job).await?;
    let decode = || {
        let mut report = answer.summary.into_report(job.into(), decode_state(answer.job.unwrap_or_default().state)?)?;
        report.tests = answer.tests.into_iter().map(TryInto::try_into).collect::<Result<_, _>>()?;
        Ok(report)
    };
    decode().map_err(unreadable)
}

pub async fn overview(client: &Client, job: &str) -> Result<Overview> {
    let overview = client.overview(job).await?.try_into().map_err(unreadable)?;
    Ok(Overview { origin: client.job(job).await?.origin(), ..overview })
}

/// It also gives the changes in full. There are none if nothing was known before.
pub async fn standing_changes(
    client: &Client,
    request: ListStandingChangesRequest,
) -> Result<Option<(StandingChanges, Vec<StandingChange>)>> {
    let pages: Vec<_> = client.list_standing_changes(request).await?.try_collect().await?;
    let since = pages.first().map(|page| page.since.clone()).filter(|since| !since.is_empty());
    let full = Vec::from_iter(pages.into_iter().flat_map(|page| page.tests));
    let tests = full.iter().cloned().filter_map(StandingChange::in_short).collect();
    Ok(since.map(|since| (StandingChanges { since, tests }, full)))
}

/// The report is worth having without them.
pub async fn add_standing_changes(client: &Client, report: &mut Report, since_unix_millis: Option<u64>) {
    let request = ListStandingChangesRequest { scope: None, since_unix_millis, job: report.job.parse().ok() };
    match standing_changes(client, request).await {
        Ok(found) => report.standing_changes = found.map(|(changes, _)| changes),
        Err(error) => crate::output::remark(&format!("What is new since the last job is not known: {error:#}.")),
    }
}

fn unreadable(cause: InvalidMessage) -> anyhow::Error {
    anyhow!("the coordinator's answer cannot be read: {cause}. Use the same release of flakesift on both sides")
}
