//! All the evidence on one test.

use flakesift_core::{
    outcome::Mode,
    report::{Arm, Experiment, Report, TestReport, counted, percent, with_commas},
};

use super::{
    summary::block,
    text::{clean, failure, row},
};

pub fn of(report: &Report, test: &TestReport) -> String {
    let id = shlex::try_quote(&test.id).unwrap_or_default();
    let next = test.next_commands().into_iter().map(|(name, _)| row(name, &clean(&format!("flakesift {name} {id}"))));
    let mut out = block(test, true) + &next.collect::<String>() + &row("job", &report.job) + "\n";
    let uppers = test.score.upper_by_mode;
    for (mode, upper) in
        Mode::SCORED.into_iter().zip([uppers.original, uppers.shuffled, uppers.isolated, uppers.native])
    {
        let tally = test.outcomes.of(mode);
        let counts = |upper| {
            let bound = (tally.failed == 0).then(|| format!("; a rate above {} is ruled out", percent(upper)));
            format!("{} passed, {} failed{}", tally.passed, tally.failed, bound.unwrap_or_default())
        };
        out += &row(&mode.to_string(), &upper.map_or("no outcome".into(), counts));
    }
    for experiment in &test.experiments {
        out += &format!("\n{}", row("compared", &describe(experiment)));
    }
    for found in &test.conditions {
        let error = found.failure.iter().map(|seen| failure(&seen.error_type, &seen.message, usize::MAX));
        let lines: Vec<String> =
            [clean(&found.description), clean(&found.reproduce.command)].into_iter().chain(error).collect();
        out += &format!("\n{}", row("provoked", &lines.join("\n")));
    }
    for seen in &test.failures {
        out +=
            &format!("\n{}", row(&counted(seen.count, "time"), &failure(&seen.error_type, &seen.message, usize::MAX)));
    }
    out
}

fn describe(Experiment { treatment, control, odds, odds_needed, shown }: &Experiment) -> String {
    let arm = |Arm { description, outcomes }: &Arm| {
        format!("failed {} of {} {}", outcomes.failed, outcomes.total(), clean(description))
    };
    let odds = if *odds < 10.0 { format!("{odds:.2}") } else { with_commas(odds.round() as u64) };
    let result = if *shown { "shown" } else { "not shown" };
    format!(
        "{}\n{}\n{result}: the odds of a difference are {odds} to 1, and {} were needed",
        arm(treatment),
        arm(control),
        with_commas(*odds_needed as u64)
    )
}
