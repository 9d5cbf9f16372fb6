//! `flakesift.v1.AnalysisService`.

use std::collections::HashMap;

use flakesift_core::{
    BayesianDetector,
    observed::{Matrix, Row, TestNumber},
    outcome::Status as Outcome,
    policy::Policy,
    report::Report,
    suite::MAX_TESTS,
};
use flakesift_proto::{
    decode_mode, decode_status,
    v1::{self, analysis_service_server::AnalysisService},
};
use tokio::sync::OwnedSemaphorePermit;
use tokio_stream::StreamExt;
use tonic::{Request, Response, Status, Streaming};

use super::{Answer, Answers, fitting, without_silences};
use crate::{
    error::{Error, invalid},
    handle::Coordinator,
};

const RESULTS_PER_MESSAGE: usize = 1000;

/// A matrix that is arriving.
#[derive(Default)]
struct MatrixUpload {
    matrix: Matrix,
    numbered: Vec<TestNumber>,
    policy: Policy,
    has_outcomes: bool,
}

impl MatrixUpload {
    fn add(&mut self, request: v1::ClassifyRequest) -> Result<(), Error> {
        if let Some(policy) = request.policy {
            self.policy = scoring_policy(policy)?;
        }
        self.has_outcomes |= !request.outcomes.is_empty();
        for v1::Outcome { test, run, mode, status, position, message } in &request.outcomes {
            let refuse = |why: &dyn std::fmt::Display| {
                invalid(format!("in the outcome of {test:.200?} in the run {run:.200?}, {why}"))
            };
            if test.is_empty() {
                return Err(refuse(&"the test is missing"));
            }
            let (mode, status) =
                (decode_mode(*mode).map_err(|why| refuse(&why))?, decode_status(*status).map_err(|why| refuse(&why))?);
            self.matrix.add(&Row { test, run, mode, status, position: *position, message }).map_err(invalid)?;
        }
        for id in &request.tests {
            if id.is_empty() || self.numbered.len() == MAX_TESTS {
                return Err(invalid(format!(
                    "test {} has no id, or is over the limit of {MAX_TESTS}",
                    self.numbered.len()
                )));
            }
            self.numbered.push(self.matrix.test(id).map_err(invalid)?);
        }
        let add = |run: &v1::ObservedRun| {
            self.add_run(run).map_err(|why| invalid(format!("in the run {:.200?}, {why}", run.name)))
        };
        request.runs.iter().try_for_each(add)
    }

    fn add_run(&mut self, run: &v1::ObservedRun) -> Result<(), Box<dyn std::error::Error>> {
        let number = self.matrix.run(&run.name, decode_mode(run.mode)?)?;
        let mut is_exception = vec![false; if run.exceptions.is_empty() { 0 } else { self.numbered.len() }];
        let mut exceptions = HashMap::new();
        for exception in &run.exceptions {
            *is_exception.get_mut(exception.test as usize).ok_or("an exception names a test that was not sent")? = true;
            exceptions.insert(exception.test, (decode_status(exception.status)?, &*exception.message));
        }
        let is_ordered = !run.tests.is_empty();
        let everything = 0..if is_ordered { 0 } else { self.numbered.len() as u32 };
        for (position, test) in (0..).zip(run.tests.iter().copied().chain(everything)) {
            let known = *self.numbered.get(test as usize).ok_or("a number names a test that was not sent")?;
            let exception =
                if is_exception.get(test as usize) == Some(&true) { exceptions.remove(&test) } else { None };
            let (status, message) = exception.unwrap_or((Outcome::Passed, ""));
            self.matrix.record(known, number, status, is_ordered.then_some(position), message)?;
            self.has_outcomes = true;
        }
        if exceptions.is_empty() { Ok(()) } else { Err("an exception names a test that is not in the run".into()) }
    }

    fn classify(self) -> Result<Report, Error> {
        if self.has_outcomes {
            Ok(self.matrix.classify(&self.policy))
        } else {
            Err(invalid("the matrix has no outcomes"))
        }
    }
}

fn scoring_policy(wire: v1::Policy) -> Result<Policy, Error> {
    let Policy { confidence, prior, .. } = wire.try_into().map_err(invalid)?;
    Ok(Policy { confidence, prior, ..Policy::default() })
}

fn pages(report: Report) -> impl Iterator<Item = v1::ClassifyResponse> {
    let mut summary = Some(v1::Summary::from(&report));
    let (mut tests, mut unsent) = (report.tests.into_iter(), Vec::<v1::TestResult>::new());
    std::iter::from_fn(move || {
        unsent.extend(tests.by_ref().take(RESULTS_PER_MESSAGE - unsent.len()).map(Into::into));
        let results: Vec<_> = unsent.drain(..fitting(&unsent)).collect();
        (!results.is_empty()).then(|| v1::ClassifyResponse { summary: summary.take(), results })
    })
}

fn score(request: v1::ScoreRequest) -> Result<v1::ScoreResponse, Error> {
    let policy = scoring_policy(request.policy.unwrap_or_default())?;
    let detector = BayesianDetector::new(policy.confidence).with_prior(policy.prior);
    let score = |v1::TestOutcomes { id, outcomes }| {
        let outcomes: Result<Vec<_>, _> = outcomes.into_iter().map(decode_status).collect();
        let outcomes = outcomes.map_err(|why| invalid(format!("in an outcome of {id:.200?}, {why}")))?;
        let found = detector.calculate_flakiness_score(&id, &outcomes);
        let flakesift_core::FlakinessScore {
            probability_flaky: failure_rate,
            variance,
            lower,
            upper,
            confidence,
            consecutive_failures,
            ..
        } = found;
        let score = Some(v1::Score { failure_rate, variance, lower, upper, confidence, consecutive_failures });
        Ok(v1::TestScore { id, score, passed: found.passes, failed: found.failures, flaky: detector.is_flaky(&found) })
    };
    Ok(v1::ScoreResponse { scores: request.tests.into_iter().map(score).collect::<Result<_, Error>>()? })
}

impl Coordinator {
    pub(crate) fn turn_to_classify(&self) -> Result<OwnedSemaphorePermit, Status> {
        let busy = "the coordinator is classifying all the matrices that it may. Try again later";
        self.classifications.clone().try_acquire_owned().map_err(|_| Status::resource_exhausted(busy))
    }
}

#[tonic::async_trait]
impl AnalysisService for Coordinator {
    type ClassifyStream = Answers<v1::ClassifyResponse>;
    type ScoreStream = Answers<v1::ScoreResponse>;

    async fn classify(&self, request: Request<Streaming<v1::ClassifyRequest>>) -> Answer<Self::ClassifyStream> {
        let turn = self.turn_to_classify()?;
        let mut requests = std::pin::pin!(without_silences(request.into_inner()));
        let mut intake = MatrixUpload::default();
        while let Some(request) = requests.try_next().await? {
            intake = self.in_background(move |_| intake.add(request).map(|()| intake)).await?;
        }
        let report = self.in_background(move |_| intake.classify()).await?;
        // The turn lasts as long as the report is in memory.
        let pages = pages(report).inspect(move |_| _ = &turn);
        Ok(Response::new(Box::pin(tokio_stream::iter(pages.map(Ok)))))
    }

    async fn score(&self, request: Request<Streaming<v1::ScoreRequest>>) -> Answer<Self::ScoreStream> {
        let this = self.clone();
        let answer = move |request: Result<v1::ScoreRequest, Status>| {
            let this = this.clone();
            async move {
                let request = request?;
                Ok(this.in_background(|_| score(request)).await?)
            }
        };
        Ok(Response::new(Box::pin(request.into_inner().then(answer))))
    }
}
