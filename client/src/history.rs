//! A project's history: adding reports to it, and asking it questions.

use futures::{Stream, TryStreamExt};
use tonic::{Response, Status, Streaming};

use crate::{Authorized, Client, Error, stub, v1, v1::history_service_client::HistoryServiceClient};

/// The messages of an answer, as they come.
pub trait Answers<T>: Stream<Item = Result<T, Error>> + Unpin {}

impl<T, S: Stream<Item = Result<T, Error>> + Unpin> Answers<T> for S {}

/// A method for each RPC that takes one request and streams its answer.
macro_rules! questions {
    ($($name:ident: $request:ident => $response:ident),+ $(,)?) => {$(
        pub async fn $name(&self, request: v1::$request) -> Result<impl Answers<v1::$response> + use<'_>, Error> {
            Ok(self.answers(self.call(|| async { self.history_service().$name(request.clone()).await }).await?))
        }
    )+};
}

impl Client {
    fn history_service(&self) -> HistoryServiceClient<Authorized> {
        stub!(self, history_service_client::HistoryServiceClient)
    }

    fn answers<T>(&self, stream: Streaming<T>) -> impl Answers<T> + use<'_, T> {
        stream.map_err(|status| self.connection.explain(&status))
    }

    fn opened<T>(&self, opened: Result<Response<Streaming<T>>, Status>) -> Result<impl Answers<T> + use<'_, T>, Error> {
        Ok(self.answers(opened.map_err(|status| self.connection.explain(&status))?.into_inner()))
    }

    /// The stream is read once, so this call is not repeated. The caller safely can.
    pub async fn import(
        &self,
        requests: impl Stream<Item = v1::ImportRequest> + Send + 'static,
    ) -> Result<v1::ImportResponse, Error> {
        let join = async |mut whole: v1::ImportResponse, page: v1::ImportResponse| {
            whole.files.extend(page.files);
            whole.tests.extend(page.tests);
            whole.import = whole.import.max(page.import);
            Ok(whole)
        };
        self.opened(self.history_service().import(requests).await)?.try_fold(Default::default(), join).await
    }

    /// The stream is read once, so this call is not repeated.
    pub async fn triage(
        &self,
        requests: impl Stream<Item = v1::TriageRequest> + Send + 'static,
    ) -> Result<v1::TriageResponse, Error> {
        let join = async |mut whole: v1::TriageResponse, page: v1::TriageResponse| {
            whole.files.extend(page.files);
            whole.failures.extend(page.failures);
            whole.missing_tests = whole.missing_tests.max(page.missing_tests);
            whole.usual_tests = whole.usual_tests.max(page.usual_tests);
            Ok(whole)
        };
        self.opened(self.history_service().triage(requests).await)?.try_fold(Default::default(), join).await
    }

    questions! {
        get_history: GetHistoryRequest => GetHistoryResponse,
        get_standings: GetStandingsRequest => GetStandingsResponse,
        list_unstable_tests: ListUnstableTestsRequest => ListUnstableTestsResponse,
        list_standing_changes: ListStandingChangesRequest => ListStandingChangesResponse,
        compare_commits: CompareCommitsRequest => CompareCommitsResponse,
        export_results: ExportResultsRequest => ExportResultsResponse,
        sample_histories: SampleHistoriesRequest => SampleHistoriesResponse,
        list_flaky_tests: ListFlakyTestsRequest => ListFlakyTestsResponse,
    }

    pub async fn import_page_snapshots(
        &self,
        request: v1::ImportPageSnapshotsRequest,
    ) -> Result<v1::ImportPageSnapshotsResponse, Error> {
        self.call(|| async { self.history_service().import_page_snapshots(request.clone()).await }).await
    }

    pub async fn record_fixes(&self, request: v1::RecordFixesRequest) -> Result<(), Error> {
        self.call(|| async { self.history_service().record_fixes(request.clone()).await }).await.map(drop)
    }

    pub async fn bisect(&self, request: v1::BisectRequest) -> Result<v1::BisectResponse, Error> {
        self.call(|| async { self.history_service().bisect(request.clone()).await }).await
    }

    /// A second try would find nothing to take back, so this call is not repeated.
    pub async fn forget(&self, request: v1::ForgetRequest) -> Result<v1::ForgetResponse, Error> {
        let answer = self.history_service().forget(request).await;
        Ok(answer.map_err(|status| self.connection.explain(&status))?.into_inner())
    }

    pub async fn projects(&self) -> Result<Vec<v1::Project>, Error> {
        Ok(self
            .call(|| async { self.history_service().list_projects(v1::ListProjectsRequest {}).await })
            .await?
            .projects)
    }

    pub async fn update_project(&self, request: v1::UpdateProjectRequest) -> Result<v1::Project, Error> {
        let updated = self.call(|| async { self.history_service().update_project(request.clone()).await }).await?;
        Ok(updated.project.unwrap_or_default())
    }
}
