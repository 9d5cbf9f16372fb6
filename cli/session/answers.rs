//! A coordinator's answers, as the types that the commands work with.

use anyhow::{Result, anyhow};
use flakesift_client::Client;
use flakesift_core::report::{Overview, Report};
use flakesift_proto::{InvalidMessage, decode_state};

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

fn unreadable(cause: InvalidMessage) -> anyhow::Error {
    anyhow!("the coordinator's answer cannot be read: {cause}. Use the same release of flakesift on both sides")
}
