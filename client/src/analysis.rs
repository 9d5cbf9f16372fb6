//! Verdicts and scores for outcomes that another tool recorded.

use futures::{Stream, TryStreamExt};

use crate::{Client, Error, Report, stub, v1};

impl Client {
    /// The stream is read once, so this call is not repeated.
    pub async fn classify(
        &self,
        matrix: impl Stream<Item = v1::ClassifyRequest> + Send + 'static,
    ) -> Result<Report, Error> {
        let mut stub = stub!(self, analysis_service_client::AnalysisServiceClient);
        let pages = async { stub.classify(matrix).await?.into_inner().try_collect::<Vec<_>>().await };
        let pages = pages.await.map_err(|status| self.connection.explain(&status))?;
        let summary = pages.first().and_then(|first| first.summary.clone()).unwrap_or_default();
        Ok(Report { job: None, summary, tests: pages.into_iter().flat_map(|page| page.results).collect() })
    }

    pub async fn score(&self, request: v1::ScoreRequest) -> Result<Vec<v1::TestScore>, Error> {
        let stub = stub!(self, analysis_service_client::AnalysisServiceClient);
        let score = || async {
            let mut answers = stub.clone().score(tokio_stream::once(request.clone())).await?.into_inner();
            Ok(tonic::Response::new(answers.message().await?.unwrap_or_default().scores))
        };
        self.call(score).await
    }
}
