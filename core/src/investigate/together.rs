//! One comparison for all the tests that suspect the same culprit.
//!
//! The treatment is the culprit and then all of them, and the control is the same without the culprit. For each test
//! the two differ by the culprit alone. A test that the others disturb drops out, and gets a comparison of its own.

use futures::{channel::oneshot, future::join_all};

use super::{
    board::Culprit,
    compare::{log, wave_size},
    context::{Step, describe},
    subject::Subject,
};
use crate::{
    evidence::{Comparison, Standing},
    outcome::Side,
    plan::lab::{Lab, answered},
    report::counted,
    run::Company,
    suite::TestIx,
};

/// With fewer, the chance of dropping out outweighs the saving.
const FEWEST_MEMBERS: usize = 2;

pub(crate) struct Member {
    test: TestIx,
    result: oneshot::Sender<Option<Comparison>>,
}

impl Member {
    fn answer(self, comparison: Option<Comparison>) {
        self.result.send(comparison).ok();
    }
}

/// Gives the comparison if it shows that the culprit has its effect on the subject every time.
pub(crate) async fn compare(subject: &Subject, culprit: &Culprit) -> Option<Comparison> {
    let lab = &subject.lab;
    let is_ordinary = subject.base.is_empty()
        && subject.control.is_empty()
        && subject.suite().pin_of(subject.test).is_none()
        && subject.isolation == lab.state().isolation()
        && lab.state().company(subject.test) == Company::Any;
    if !is_ordinary {
        return None;
    }
    let (result, receiver) = oneshot::channel();
    let gather = || {
        lab.spawn(serve(lab.clone(), culprit.clone()));
        Vec::new()
    };
    lab.state_mut()
        .board
        .gatherings
        .entry(culprit.clone())
        .or_insert_with(gather)
        .push(Member { test: subject.test, result });
    answered(receiver).await
}

/// Holds gatherings back during `errand`. Runs end one by one, so otherwise each test would find nobody else there.
pub(crate) async fn on_the_way<T>(lab: &Lab, errand: impl Future<Output = T>) -> T {
    lab.state_mut().board.on_the_way += 1;
    let result = errand.await;
    let mut state = lab.state_mut();
    state.board.on_the_way -= 1;
    if state.board.on_the_way == 0 {
        state.announce();
    }
    result
}

async fn serve(lab: Lab, culprit: Culprit) {
    loop {
        lab.after_the_others().await;
        while lab.state().board.on_the_way > 0 {
            lab.until(|state| (state.board.on_the_way == 0).then_some(())).await;
            lab.after_the_others().await;
        }
        let mut members = lab.state_mut().board.gatherings.get_mut(&culprit).map(std::mem::take).unwrap_or_default();
        if members.len() < FEWEST_MEMBERS {
            lab.state_mut().board.gatherings.remove(&culprit);
            members.into_iter().for_each(|member| member.answer(None));
            return;
        }
        members.sort_by_key(|member| member.test);
        compare_jointly(&lab, &culprit, members).await;
    }
}

async fn compare_jointly(lab: &Lab, culprit: &Culprit, members: Vec<Member>) {
    let steps: Vec<Step> = members.iter().map(|member| Step::Test(member.test)).collect();
    let Some((last, others)) = members.last().map(|last| (Subject::new(lab, last.test), &steps[..steps.len() - 1]))
    else {
        return;
    };
    let with_culprit = [&culprit.steps, others].concat();
    let odds = lab.state_mut().board.begin_comparisons(members.len() as u32);
    let mut comparison = Comparison::new(culprit.effect, odds);
    let mut remaining: Vec<(Subject, Member)> =
        members.into_iter().map(|member| (Subject::new(lab, member.test), member)).collect();

    while !remaining.is_empty() && comparison.standing() == Standing::Open {
        let pairs = if comparison.treatment.total() == 0 { 1 } else { wave_size(&comparison) };
        let seeds: Vec<_> = (0..pairs).map(|_| last.fresh_seeds()).collect();
        for (steps, expected) in [(&with_culprit[..], culprit.effect), (others, culprit.effect.opposite())] {
            if remaining.is_empty() {
                return;
            }
            let runs = join_all(seeds.iter().map(|&seeds| lab.run(last.spec(steps, seeds)))).await;
            let strays =
                |(subject, _): &mut (Subject, Member)| runs.iter().any(|run| subject.side_in(run) != Some(expected));
            remaining.extract_if(.., strays).for_each(|(_, member)| member.answer(None));
        }
        (0..pairs).for_each(|_| comparison.add_pair(culprit.effect, Side::opposite(culprit.effect)));
    }
    let among = format!("among {}", counted(others.len(), "other test"));
    for (subject, member) in remaining {
        let descriptions = (format!("{}, {among}", describe(&culprit.steps, lab.suite())), format!("{among} only"));
        let shown = comparison.standing() == Standing::Shown;
        log(&subject, &comparison, descriptions, shown);
        member.answer(shown.then_some(comparison));
    }
}
