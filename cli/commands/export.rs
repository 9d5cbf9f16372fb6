//! `flakesift export`.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};
use flakesift_client::Answers;
use flakesift_core::report::counted;
use flakesift_proto::v1;
use futures::TryStreamExt;

use crate::{
    exit::Exit,
    output::{
        self,
        history::rows::{Format, Rows},
    },
    session::{history::Reading, runtime},
};

const SAMPLE: &str = "A sample, for research";

#[derive(Args)]
pub struct Arguments {
    /// What to write [default: jsonl for such an --output, and otherwise csv]
    #[arg(long)]
    format: Option<Format>,

    /// The file to write [default: standard output]
    #[arg(long, short, value_name = "FILE|-")]
    output: Option<PathBuf>,

    #[command(flatten)]
    reading: Reading,

    /// Only this many histories. Each is one test over consecutive commits, with one result for each
    #[arg(long, value_name = "N", help_heading = SAMPLE)]
    sample: Option<u32>,

    /// In each: commits at which the test has several results
    #[arg(long, value_name = "N", default_value_t = 1, requires = "sample", help_heading = SAMPLE)]
    flaky_results: u32,

    /// In each: commits at which its one result is a failure
    #[arg(long, value_name = "N", default_value_t = 0, requires = "sample", help_heading = SAMPLE)]
    failures: u32,

    /// The fewest commits in each
    #[arg(long, value_name = "N", default_value_t = 1, requires = "sample", help_heading = SAMPLE)]
    min_commits: u32,

    /// How much of two results must be equal for them to be the same
    #[arg(long, default_value = "outcome", requires = "sample", help_heading = SAMPLE)]
    level: Level,

    /// The same seed and history give the same sample
    #[arg(long, value_name = "N", default_value_t = 0, requires = "sample", help_heading = SAMPLE)]
    seed: u64,
}

#[derive(Clone, Copy, ValueEnum)]
enum Level {
    Outcome = v1::Level::Outcome as isize,
    Type = v1::Level::Type as isize,
    Signature = v1::Level::Signature as isize,
    Message = v1::Level::Message as isize,
}

pub fn export(arguments: &Arguments) -> Result<Exit> {
    let Arguments { flaky_results, failures, min_commits, level, seed, .. } = *arguments;
    let path = arguments.output.clone().filter(|path| path.as_os_str() != "-");
    let is_jsonl =
        path.as_ref().and_then(|path| path.extension()).is_some_and(|ending| ending == "jsonl" || ending == "ndjson");
    let format = arguments.format.unwrap_or(if is_jsonl { Format::Jsonl } else { Format::Csv });
    ensure!(
        format != Format::Idoft || arguments.sample.is_none(),
        "a sample has no form in IDoFT's columns. Give --format csv or jsonl"
    );
    let ((home, scope), mut rows) = (arguments.reading.open()?, Rows::new(path, format, arguments.sample.is_some())?);
    let written = runtime()?.block_on(home.backend.with_client(None, async |client| {
        match arguments.sample {
            Some(histories) => {
                let request = v1::SampleHistoriesRequest {
                    scope,
                    histories,
                    flaky_results,
                    failures,
                    min_commits,
                    level: level as i32,
                    seed,
                };
                let found =
                    copy(client.sample_histories(request).await?.map_ok(|page| page.results), &mut rows).await?;
                if found < histories {
                    output::remark(&format!(
                        "The history has {} of that kind, of the {histories} that were asked for.",
                        counted(found, "sample")
                    ));
                }
            }
            None if format == Format::Idoft => {
                let pages: Vec<_> =
                    client.list_flaky_tests(v1::ListFlakyTestsRequest { scope }).await?.try_collect().await?;
                let project = pages.first().and_then(|page| page.project.clone()).unwrap_or_default();
                rows.idoft(&project, pages.into_iter().flat_map(|page| page.tests).collect())?;
            }
            None => drop(
                copy(
                    client.export_results(v1::ExportResultsRequest { scope }).await?.map_ok(|page| page.results),
                    &mut rows,
                )
                .await?,
            ),
        }
        rows.finish()
    }));
    output::unless_reader_left(written).map(|()| Exit::Success)
}

/// Gives the number of the last history.
async fn copy(mut pages: impl Answers<Vec<v1::RecordedResult>>, rows: &mut Rows) -> Result<u32> {
    let mut last = 0;
    while let Some(results) = pages.try_next().await? {
        last = results.last().map_or(last, |result| result.history);
        rows.results(&results)?;
    }
    Ok(last)
}
