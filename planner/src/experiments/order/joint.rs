//! One comparison for all the tests that suspect the same culprit.
//!
//! The treatment is the culprit and then all of them, and the control is the same without the culprit. For each test
//! the two differ by the culprit alone. A test that the others disturb drops out, and gets a comparison of its own.

use std::collections::HashMap;

use flakesift_core::{
    comparison::{Comparison, MAX_PAIRS, Significance},
    report::counted,
    run::Parallelism,
    suite::TestIx,
};
use futures::{channel::oneshot, future::join_all};

use super::Culprit;
use crate::{
    evidence::run::Run,
    experiments::toolkit::{
        compare::{begin_comparisons, log, wave_size},
        context::{Step, describe},
        handle::Handle,
        subject::Subject,
    },
    runtime::answered,
};

/// With fewer, the chance of dropping out outweighs the saving.
const FEWEST_MEMBERS: usize = 2;

#[derive(Default)]
struct Batches {
    /// The tests that wait for each culprit's next joint comparison. A key stays while its comparisons go on.
    waiting: HashMap<Culprit, Vec<Member>>,
    /// How many tests are a few runs away from joining one.
    expected: u32,
}

struct Member {
    test: TestIx,
    result: oneshot::Sender<Option<Comparison>>,
}

impl Member {
    fn answer(self, comparison: Option<Comparison>) {
        self.result.send(comparison).ok();
    }
}

/// Gives the comparison if it shows that the culprit has its effect on the subject every time, or whenever it fails.
pub(super) async fn compare(subject: &Subject, culprit: &Culprit) -> Option<Comparison> {
    let handle = &subject.handle;
    let can_join = subject.base.is_empty()
        && subject.control.is_empty()
        && subject.suite().pin_of(subject.test).is_none()
        && subject.isolation == handle.view().isolation()
        && handle.view().parallelism(subject.test) == Parallelism::Any;
    if !can_join {
        return None;
    }
    let (result, receiver) = oneshot::channel();
    let begin = || {
        handle.spawn(serve(handle.clone(), culprit.clone()));
        Vec::new()
    };
    let member = Member { test: subject.test, result };
    handle.with_state(|all: &mut Batches| all.waiting.entry(culprit.clone()).or_insert_with(begin).push(member));
    answered(receiver).await
}

/// Holds joint comparisons back during `work`. Runs end one by one, so otherwise each test would be compared alone.
pub(crate) async fn before_joining<T>(handle: &Handle, work: impl Future<Output = T>) -> T {
    handle.with_state(|all: &mut Batches| all.expected += 1);
    let result = work.await;
    handle.with_state(|all: &mut Batches| all.expected -= 1);
    if !expects_more(handle) {
        handle.wake();
    }
    result
}

fn expects_more(handle: &Handle) -> bool {
    handle.with_state(|all: &mut Batches| all.expected > 0)
}

async fn serve(handle: Handle, culprit: Culprit) {
    loop {
        handle.after_the_others().await;
        while expects_more(&handle) {
            handle.until(|_| (!expects_more(&handle)).then_some(())).await;
            handle.after_the_others().await;
        }
        let mut members =
            handle.with_state(|all: &mut Batches| all.waiting.insert(culprit.clone(), Vec::new())).unwrap_or_default();
        if members.len() < FEWEST_MEMBERS {
            handle.with_state(|all: &mut Batches| all.waiting.remove(&culprit));
            members.into_iter().for_each(|member| member.answer(None));
            return;
        }
        members.sort_by_key(|member| member.test);
        compare_jointly(&handle, &culprit, members).await;
    }
}

async fn compare_jointly(handle: &Handle, culprit: &Culprit, members: Vec<Member>) {
    let steps: Vec<Step> = members.iter().map(|member| Step::Test(member.test)).collect();
    let Some((last, others)) = members.last().map(|last| (Subject::new(handle, last.test), &steps[..steps.len() - 1]))
    else {
        return;
    };
    let with_culprit = [&culprit.steps, others].concat();
    let odds = begin_comparisons(handle, members.len() as u32);
    let mut comparison = Comparison::new(culprit.effect, odds);
    let mut remaining: Vec<(Subject, Member)> =
        members.into_iter().map(|member| (Subject::new(handle, member.test), member)).collect();

    // A few passes of a flaky culprit in a row say nothing against its effect.
    let is_open = |so_far: &Comparison| match so_far.significance() {
        Significance::Futile => culprit.must_fail && so_far.treatment.total() < MAX_PAIRS,
        significance => significance == Significance::Open,
    };
    let treated = |run: &Run| match culprit.steps.first().and_then(|step| step.test()) {
        Some(test) if culprit.must_fail => run.side_of(test),
        _ => Some(culprit.effect),
    };
    while !remaining.is_empty() && is_open(&comparison) {
        let pairs = if comparison.treatment.total() == 0 { 1 } else { wave_size(&comparison) };
        let seeds: Vec<_> = (0..pairs).map(|_| last.fresh_seeds()).collect();
        for (steps, is_control) in [(&with_culprit[..], false), (others, true)] {
            if remaining.is_empty() {
                return;
            }
            let runs = join_all(seeds.iter().map(|&seeds| handle.run(last.spec(steps, seeds)))).await;
            let expected = |run: &Run| if is_control { Some(culprit.effect.opposite()) } else { treated(run) };
            let strays = |(subject, _): &mut (Subject, Member)| {
                runs.iter().any(|run| subject.side_in(run).is_none_or(|side| Some(side) != expected(run)))
            };
            remaining.extract_if(.., strays).for_each(|(_, member)| member.answer(None));
            let sides = runs.iter().filter(|_| !is_control).filter_map(|run| treated(run));
            sides.for_each(|side| comparison.add_pair(side, culprit.effect.opposite()));
        }
    }
    let among = format!("among {}", counted(others.len(), "other test"));
    for (subject, member) in remaining {
        let descriptions = (format!("{}, {among}", describe(&culprit.steps, handle.suite())), format!("{among} only"));
        let shown = comparison.significance() == Significance::Shown;
        log(&subject, &comparison, descriptions, shown);
        member.answer(shown.then_some(comparison));
    }
}
