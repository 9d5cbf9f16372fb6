//! `flakesift.v1.HistoryService`.

use std::time::Duration;

use flakesift_core::history::stability::Criteria;
use flakesift_proto::v1::{self, history_service_server::HistoryService};
use tokio::{runtime::Handle, sync::mpsc};
use tokio_stream::{StreamExt, wrappers::ReceiverStream};
use tonic::{Request, Response, Status, Streaming};

use super::{Answer, Answers, without_silences};
use crate::{
    error::{Error, check_name, invalid},
    handle::Coordinator,
    history::{
        Sink, forget::forget, import::import, project_name, provenance, questions, standing_changes, standings,
        triage::triage,
    },
    store::Store,
};

const MOST_FIXES: usize = 10_000;
/// A client that stops reading must not keep its turn.
const LONGEST_WAIT_FOR_A_READER: Duration = Duration::from_secs(600);

type Chunks = Box<dyn Iterator<Item = Result<v1::ReportChunk, Error>> + Send>;

impl Coordinator {
    pub(crate) async fn with_history_turn<T: Send + 'static>(
        &self,
        answer: impl FnOnce(&Store) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let turn = self.history_turns.clone().acquire_owned().await.map_err(|_| Error::Stopped)?;
        self.in_background(move |this| answer(&this.store).inspect(|_| drop(turn))).await
    }

    /// Waits for a turn, and streams what `answer` sends from a thread of its own.
    async fn stream<T: Send + 'static>(
        &self,
        answer: impl FnOnce(&Store, Sink<T>) -> Result<(), Error> + Send + 'static,
    ) -> Answer<Answers<T>> {
        let turn = self.history_turns.clone().acquire_owned().await.map_err(|_| Error::Stopped)?;
        let ((sender, receiver), store, runtime) = (mpsc::channel(2), self.store.clone(), Handle::current());
        let answering = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            let mut send = |message| {
                let sent = runtime.block_on(sender.send_timeout(Ok(message), LONGEST_WAIT_FOR_A_READER));
                sent.map_err(|_| Error::Broken(Status::deadline_exceeded("the answer was not read for 10 minutes")))
            };
            answer(&store, &mut send)
        });
        // An answer that was cut short must not look whole.
        let ending = futures::stream::once(answering).filter_map(|ended| match ended {
            Ok(answered) => Some(Err(answered.err()?.into())),
            Err(_) => Some(Err(Status::internal("the coordinator failed while it answered"))),
        });
        Ok(Response::new(Box::pin(ReceiverStream::new(receiver).chain(ending))))
    }
}

/// The first request, and the chunks of all, for a thread that may block.
async fn with_chunks<T: Default + Send + 'static>(
    requests: Request<Streaming<T>>,
    chunks_of: fn(&mut T) -> &mut Vec<v1::ReportChunk>,
) -> Result<(T, Chunks), Status> {
    let (mut requests, runtime) = (Box::pin(without_silences(requests.into_inner())), Handle::current());
    let mut first = requests.try_next().await?.unwrap_or_default();
    let later = std::iter::from_fn(move || runtime.block_on(requests.next())).flat_map(move |request| match request {
        Ok(mut request) => chunks_of(&mut request).drain(..).map(Ok).collect(),
        Err(status) => vec![Err(Error::Broken(status))],
    });
    let chunks = std::mem::take(chunks_of(&mut first)).into_iter().map(Ok).chain(later).fuse();
    Ok((first, Box::new(chunks)))
}

#[tonic::async_trait]
impl HistoryService for Coordinator {
    type ImportStream = Answers<v1::ImportResponse>;
    type TriageStream = Answers<v1::TriageResponse>;
    type GetHistoryStream = Answers<v1::GetHistoryResponse>;
    type GetStandingsStream = Answers<v1::GetStandingsResponse>;
    type ListUnstableTestsStream = Answers<v1::ListUnstableTestsResponse>;
    type ListStandingChangesStream = Answers<v1::ListStandingChangesResponse>;
    type CompareCommitsStream = Answers<v1::CompareCommitsResponse>;
    type ExportResultsStream = Answers<v1::ExportResultsResponse>;
    type SampleHistoriesStream = Answers<v1::SampleHistoriesResponse>;
    type ListFlakyTestsStream = Answers<v1::ListFlakyTestsResponse>;

    async fn import(&self, requests: Request<Streaming<v1::ImportRequest>>) -> Answer<Self::ImportStream> {
        let (first, chunks) = with_chunks(requests, |request| &mut request.chunks).await?;
        self.stream(|store, send| import(store, first, chunks, send)).await
    }

    async fn import_page_snapshots(
        &self,
        request: Request<v1::ImportPageSnapshotsRequest>,
    ) -> Answer<v1::ImportPageSnapshotsResponse> {
        let v1::ImportPageSnapshotsRequest { project, runs } = request.into_inner();
        check_name("a project", &project)?;
        let found =
            self.with_history_turn(move |store| Ok(store.import_page_snapshots(project_name(&project), runs)?)).await?;
        Ok(Response::new(v1::ImportPageSnapshotsResponse {
            tests: found.into_iter().map(|(id, own)| (id, own.into())).collect(),
        }))
    }

    async fn triage(&self, requests: Request<Streaming<v1::TriageRequest>>) -> Answer<Self::TriageStream> {
        let (first, chunks) = with_chunks(requests, |request| &mut request.chunks).await?;
        self.stream(|store, send| triage(store, first, chunks, send)).await
    }

    async fn get_history(&self, request: Request<v1::GetHistoryRequest>) -> Answer<Self::GetHistoryStream> {
        self.stream(move |store, send| questions::history(store, request.get_ref(), send)).await
    }

    async fn get_standings(&self, request: Request<v1::GetStandingsRequest>) -> Answer<Self::GetStandingsStream> {
        self.stream(move |store, send| standings::of_named(store, request.get_ref(), send)).await
    }

    async fn record_fixes(&self, request: Request<v1::RecordFixesRequest>) -> Answer<v1::RecordFixesResponse> {
        let v1::RecordFixesRequest { provenance: given, passes } = request.into_inner();
        if !(1..=MOST_FIXES).contains(&passes.len()) {
            return Err(invalid(format!("give from 1 to {MOST_FIXES} tests, not {}", passes.len())).into());
        }
        let provenance = provenance(given, "")?;
        self.with_history_turn(move |store| Ok(store.record_fixes(&provenance, &passes.into_iter().collect())?))
            .await?;
        Ok(Response::new(v1::RecordFixesResponse {}))
    }

    async fn forget(&self, request: Request<v1::ForgetRequest>) -> Answer<v1::ForgetResponse> {
        Ok(Response::new(self.with_history_turn(move |store| forget(store, request.into_inner())).await?))
    }

    async fn list_unstable_tests(
        &self,
        request: Request<v1::ListUnstableTestsRequest>,
    ) -> Answer<Self::ListUnstableTestsStream> {
        self.stream(move |store, send| standings::needing_attention(store, request.get_ref(), send)).await
    }

    async fn list_standing_changes(
        &self,
        request: Request<v1::ListStandingChangesRequest>,
    ) -> Answer<Self::ListStandingChangesStream> {
        self.stream(move |store, send| standing_changes::list(store, request.into_inner(), send)).await
    }

    async fn compare_commits(&self, request: Request<v1::CompareCommitsRequest>) -> Answer<Self::CompareCommitsStream> {
        self.stream(move |store, send| questions::compare(store, request.get_ref(), send)).await
    }

    async fn export_results(&self, request: Request<v1::ExportResultsRequest>) -> Answer<Self::ExportResultsStream> {
        self.stream(move |store, send| questions::export(store, request.get_ref(), send)).await
    }

    async fn sample_histories(
        &self,
        request: Request<v1::SampleHistoriesRequest>,
    ) -> Answer<Self::SampleHistoriesStream> {
        self.stream(move |store, send| questions::sample(store, request.get_ref(), send)).await
    }

    async fn list_flaky_tests(
        &self,
        request: Request<v1::ListFlakyTestsRequest>,
    ) -> Answer<Self::ListFlakyTestsStream> {
        self.stream(move |store, send| questions::flaky(store, request.get_ref(), send)).await
    }

    async fn bisect(&self, request: Request<v1::BisectRequest>) -> Answer<v1::BisectResponse> {
        Ok(Response::new(self.with_history_turn(move |store| questions::bisect(store, request.get_ref())).await?))
    }

    async fn list_projects(&self, _: Request<v1::ListProjectsRequest>) -> Answer<v1::ListProjectsResponse> {
        Ok(Response::new(v1::ListProjectsResponse {
            projects: self.in_background(|this| Ok(this.store.projects()?)).await?,
        }))
    }

    async fn update_project(&self, request: Request<v1::UpdateProjectRequest>) -> Answer<v1::UpdateProjectResponse> {
        let v1::UpdateProjectRequest { project, criteria, auto_heal } = request.into_inner();
        let criteria = criteria.unwrap_or_default();
        check_name("a project", &project)?;
        Criteria::default().with(criteria.window, criteria.threshold).map_err(invalid)?;
        let project = self
            .in_background(move |this| Ok(this.store.change_settings(project_name(&project), criteria, auto_heal)?))
            .await?;
        Ok(Response::new(v1::UpdateProjectResponse { project: Some(project) }))
    }
}
