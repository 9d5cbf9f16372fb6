//! Counts the planner's errors and costs on model suites, and prints them as Markdown.

use std::{
    fs::File,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result};
use clap::{Parser, ValueEnum};
use flakesift_core::order::Pattern;
use flakesift_sim::{
    bisection::Range,
    datasets,
    histories::{Excuses, KINDS, RULES},
    job::Job,
    marking::{Marks, Share},
    nights::{self, Addition},
    redesigns,
    scenario::Scenario,
    study::Study,
};
use rand::RngExt;
use rand_chacha::ChaCha8Rng;

/// Counts the planner's errors and costs on model suites. The same arguments always give the same figures.
#[derive(Parser)]
struct Arguments {
    /// Which parts to run [default: all]
    parts: Vec<Part>,
    /// Take OD tests from a file in the form of IDoFT's odr-tests.csv, rather than generate them
    #[arg(long, value_name = "FILE")]
    od_tests: Option<PathBuf>,
    /// Take failure rates from a CSV file of project, test, failures and passes, rather than generate them
    #[arg(long, value_name = "FILE")]
    failure_rates: Option<PathBuf>,
    /// For the part `locators`: JSON Lines of sites, with old elements and the candidates on the new page
    #[arg(long, value_name = "FILE")]
    sites: Option<PathBuf>,
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Multiplies the number of jobs
    #[arg(long, default_value_t = 1.0)]
    scale: f64,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    Verdicts,
    Victims,
    Races,
    Orders,
    Shards,
    Nights,
    Bisect,
    Triage,
    Locators,
}

struct Simulation {
    arguments: Arguments,
    od_plots: Option<Vec<Scenario>>,
    rates: Option<Vec<f64>>,
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let od_plots = arguments.od_tests.as_deref().map(|path| read(path, datasets::order_dependent_tests)).transpose()?;
    let rates = arguments.failure_rates.as_deref().map(|path| read(path, datasets::failure_rates)).transpose()?;
    let parts = if arguments.parts.is_empty() { Part::value_variants() } else { &arguments.parts }.to_vec();
    let simulation = Simulation { arguments, od_plots, rates };
    for part in parts {
        match part {
            Part::Verdicts => simulation.verdicts()?,
            Part::Victims => simulation.victims()?,
            Part::Races => simulation.races()?,
            Part::Orders => simulation.orders()?,
            Part::Shards => simulation.shards()?,
            Part::Nights => simulation.nights()?,
            Part::Bisect => simulation.bisect(),
            Part::Triage => simulation.triage(),
            Part::Locators => simulation.locators()?,
        }
        println!();
    }
    Ok(())
}

fn read<T>(path: &Path, parse: impl FnOnce(File) -> Result<T>) -> Result<T> {
    File::open(path).map_err(Into::into).and_then(parse).with_context(|| format!("cannot read {}", path.display()))
}

fn header(titles: &[&str]) {
    println!("| {} |\n|{}", titles.join(" | "), "---|".repeat(titles.len()));
}

impl Simulation {
    fn locators(&self) -> Result<()> {
        let Some(file) = &self.arguments.sites else {
            println!("The part `locators` needs --sites.");
            return Ok(());
        };
        let all = redesigns::compare(&read(file, redesigns::sites)?);
        header(&[&format!("Of {} elements", all.cases), "Right", "Wrong", "Abstained"]);
        for (name, redesigns::Picks { right, wrong }) in [
            ("Similo", all.similo),
            ("flakesift, made to answer", all.always),
            ("flakesift", all.when_sure),
            ("flakesift, with the right element removed", all.when_removed),
        ] {
            println!("| {name} | {right} | {wrong} | {} |", all.cases - right - wrong);
        }
        Ok(())
    }

    fn triage(&self) {
        let excuses = Excuses::of((20_000.0 * self.arguments.scale).ceil() as u64, self.arguments.seed);
        header(&[&["Excused", "Of"][..], &RULES].concat());
        let row = |name: &str, judged: u64, shares: [f64; RULES.len()]| {
            println!("| {name} | {judged} | {} |", shares.map(|share| format!("{:.2}%", 100.0 * share)).join(" | "));
        };
        for (name, (judged, excused)) in KINDS.iter().zip(excuses.0) {
            row(name, judged, excused.map(|excused| excused as f64 / judged.max(1) as f64));
        }
        let regressions = excuses.0[1..].iter().map(|(judged, _)| judged).sum();
        row("All regressions", regressions, std::array::from_fn(|rule| excuses.shares(rule)[1]));
    }

    fn bisect(&self) {
        header(&["Among 500 commits", "Right", "Runs", "Fewer than 30 at each commit", "Visits to a commit"]);
        let flake = |rate| Range::with_flake(500, rate);
        let ranges = [
            ("A flake of 20%", flake(0.2)),
            ("Of 5%", flake(0.05)),
            ("Of 50%", flake(0.5)),
            ("A regression", flake(1.0)),
            ("From 1% to 20%", Range { rates: [0.01, 0.2], ..flake(0.2) }),
            (
                "Of 20%, where 2% of commits are broken and 5% do not build",
                Range { broken: 0.02, unbuilt: 0.05, ..flake(0.2) },
            ),
        ];
        for (name, range) in ranges {
            let searches = range.search((1000.0 * self.arguments.scale).ceil() as u64, self.arguments.seed);
            let [runs, visits] = [searches.runs, searches.visits].map(|sum| sum as f64 / f64::from(searches.count));
            let fewer = 30.0 * range.commits as f64 / runs;
            println!(
                "| {name} | {} of {} | {runs:.0} | {fewer:.0} times | {visits:.0} |",
                searches.right, searches.count
            );
        }
    }

    fn study(&self, jobs: usize, sizes: std::ops::RangeInclusive<usize>) -> Study {
        let jobs = (jobs as f64 * self.arguments.scale).ceil() as usize;
        Study { job: Job::with_seed(self.arguments.seed), jobs, sizes }
    }

    /// Whole passes over the scenarios of a file, so that each has the same weight.
    fn od_study(&self, jobs: usize, sizes: std::ops::RangeInclusive<usize>) -> Study {
        let study = self.study(jobs, sizes);
        Study { jobs: study.jobs.next_multiple_of(self.od_plots.as_ref().map_or(1, Vec::len)), ..study }
    }

    fn od_plot(&self, number: usize, chance: &mut ChaCha8Rng) -> Scenario {
        self.od_plots
            .as_ref()
            .map_or_else(|| Scenario::of_order_dependence(chance), |all| all[number % all.len()].clone())
    }

    fn flaky_plot(&self, chance: &mut ChaCha8Rng) -> Scenario {
        let rate = |_| match &self.rates {
            Some(rates) => rates[chance.random_range(0..rates.len())],
            None => 0.0001_f64.powf(chance.random()),
        };
        Scenario::of_flakes(&(0..8).map(rate).collect::<Vec<_>>(), chance)
    }

    fn nights(&self) -> Result<()> {
        header(&["A commit adds", "Job", "OD tests with a true culprit", "Executions, against a fresh job"]);
        for (name, addition) in [("The polluters", Addition::Culprits), ("The victims", Addition::Victims)] {
            let all = (self.od_study(340, 200..=2000)).each(
                |number, chance| self.od_plot(number, chance),
                |model, seed| nights::after_commit(model, addition, seed),
            )?;
            for (at, job) in ["Fresh", "Carrying", "The gate"].into_iter().enumerate() {
                let marks: Marks = all.iter().map(|marks| marks[at]).sum();
                println!("| {name} | {job} | {} | {:.2} |", marks.od_explained, marks.executions.value());
            }
        }
        let months = self
            .study(100, 300..=300)
            .each(|_, chance| self.flaky_plot(chance), |model, seed| nights::flakes_seen(model, 30, seed))?;
        for (at, when) in ["one night", "30 nights"].into_iter().enumerate() {
            let mut seen = Share::default();
            months.iter().for_each(|month| seen.join(month[at]));
            println!("\nFlakes at the given rates seen after {when}: {seen}");
        }
        Ok(())
    }

    fn verdicts(&self) -> Result<()> {
        let od = self.od_study(1000, 200..=20_000).run(|number, chance| self.od_plot(number, chance))?;
        let real = self.study(1000, 200..=20_000).run(|_, chance| self.flaky_plot(chance))?;
        // One flake to a job, and a frequent one, is the likeliest to be mistaken: its comparison has the lowest odds.
        let lone = |rate: fn(&mut ChaCha8Rng) -> f64| {
            self.study(20_000, 200..=200).run(|_, chance| Scenario::of_flakes(&[rate(chance)], chance))
        };
        let (frequent, rare) = (lone(|chance| chance.random_range(0.05..0.95))?, lone(|_| 0.05)?);
        let healthy = [od, real, frequent, rare].into_iter().sum::<Marks>().healthy_accused;
        header(&["What", "Result"]);
        println!("| OD tests labelled `od` with a true culprit | {} |", od.od_explained);
        println!("| OD tests given a wrong label or culprit, other than `non-flaky` | {} |", od.od_mislabelled);
        println!("| Healthy tests called anything but `non-flaky` | {healthy} |");
        println!("| Flakes at the given rates called `od` | {} |", real.flakes_called_od);
        println!("| Flakes at the given rates called `non-flaky` | {} |", real.flakes_called_non_flaky);
        println!("| Lone flakes at 5% to 95% called `od` | {} |", frequent.flakes_called_od);
        println!("| Lone flakes at 5% called `non-flaky` | {} |", rare.flakes_called_non_flaky);
        for (suites, marks) in [("OD tests", od), ("flakes at the given rates", real), ("a lone flake", frequent)] {
            let times = marks.times_fewer_executions();
            println!("| Test executions against 5,000 rounds, with {suites} | {times:.1} times fewer |");
        }
        Ok(())
    }

    fn races(&self) -> Result<()> {
        let (study, nothing) = (|jobs| self.study(jobs, 30..=3000), |_, _: &mut ChaCha8Rng| Scenario::default());
        let races = study(4000).run_at_once(nothing, |model, chance| _ = model.plant_race(0.1, chance))?;
        let od =
            self.od_study(1000, 30..=3000).run_at_once(|number, chance| self.od_plot(number, chance), |_, _| {})?;
        let flakes = study(2000)
            .run_at_once(|_, chance| Scenario::of_flakes(&[0.5 * 0.02_f64.powf(chance.random())], chance), |_, _| {})?;
        let load = study(1000).run_at_once(|_, chance| Scenario::of_load(chance.random_range(0.1..0.9)), |_, _| {})?;
        let (healthy, serial) = (study(200).run_at_once(nothing, |_, _| {})?, study(200).run(nothing)?);
        header(&["What", "Result"]);
        println!("| Races that fail 10% of native runs, seen | {} |", races.races_seen);
        println!("| The same, given their true partner | {} |", races.races_explained);
        for (tests, marks) in [
            ("Races", races),
            ("OD tests", od),
            ("Flakes of 1% to 50%", flakes),
            ("Tests that fail under any load", load),
        ] {
            println!("| {tests} given a wrong partner | {} |", marks.wrong_partners);
        }
        println!("| Tests that fail under any load, given the cause `timing` | {} |", load.load_explained);
        println!("| OD tests labelled `od` with a true culprit | {} |", od.od_explained);
        println!(
            "| Healthy tests with any finding | {} |",
            [races, od, flakes, load, healthy].into_iter().sum::<Marks>().healthy_accused
        );
        let times = healthy.executions.value() / serial.executions.value();
        println!("| Test executions of a healthy suite, against a job without native runs | {times:.2} times |");
        Ok(())
    }

    fn victims(&self) -> Result<()> {
        header(&["Tests", "Runs with 1 victim", "With 100", "Ratio", "Without the isolated runs", "Explained"]);
        for size in [200, 2000, 20_000] {
            let with =
                |victims| self.study(20, size..=size).unprovoked().run(move |_, _| Scenario::of_one_polluter(victims));
            let (one, hundred) = (with(1)?, with(100)?);
            let (few, many) = (one.runs / one.jobs, hundred.runs / hundred.jobs);
            let ratio = |less: usize| (many as f64 - less as f64) / (few as f64 - less as f64);
            println!("| {size} | {few} | {many} | {:.2} | {:.2} | {} |", ratio(0), ratio(size), hundred.od_explained);
        }
        Ok(())
    }

    fn orders(&self) -> Result<()> {
        use Pattern::{Flat, FlatPairs, Grouped, GroupedPairs};
        /// About what a job has at the default confidence.
        const SHUFFLES: usize = 62;
        header(&[
            "Shuffles",
            "OD tests",
            "Neighbours in one module",
            "Neighbours in two modules",
            "The same, in a suite of 20 to 60",
        ]);
        let candidates: [(&str, &[Pattern]); 7] = [
            ("Flat, random", &[Flat]),
            ("Flat, seeking pairs", &[FlatPairs]),
            ("Grouped, random", &[Grouped]),
            ("Grouped, seeking pairs", &[GroupedPairs]),
            ("Both in turn, random", &[Flat, Grouped]),
            ("Both in turn, only grouped ones seeking pairs", &[Flat, GroupedPairs]),
            ("Both in turn, seeking pairs", &[FlatPairs, GroupedPairs]),
        ];
        for (name, patterns) in candidates {
            let neighbours = |share_a_module, sizes| {
                self.study(4000, sizes).exposure(|_, _| Scenario::of_neighbours(share_a_module), patterns, SHUFFLES)
            };
            let od = |number, chance: &mut ChaCha8Rng| self.od_plot(number, chance);
            let shares = [
                self.od_study(17_000, 200..=2000).exposure(od, patterns, SHUFFLES)?,
                neighbours(true, 200..=2000)?,
                neighbours(false, 200..=2000)?,
                neighbours(false, 20..=60)?,
            ];
            println!("| {name} | {} |", shares.map(|share| format!("{:.1}%", 100.0 * share.value())).join(" | "));
        }
        Ok(())
    }

    fn shards(&self) -> Result<()> {
        header(&["Slots", "`--shard-time`", "OD tests explained", "Executions, in rounds", "Wall time"]);
        for (slots, seconds) in [(4, None), (4, Some(10)), (64, None), (64, Some(10)), (1000, None)] {
            let mut study = self.od_study(200, 2000..=2000);
            study.job.slots = slots;
            study.job.policy.shard_time = seconds.map(Duration::from_secs);
            let marks = study.run(|number, chance| self.od_plot(number, chance))?;
            println!(
                "| {slots} | {} | {} | {:.0} | {:.0} s |",
                seconds.map_or(String::new(), |seconds| format!("{seconds} s")),
                marks.od_explained,
                marks.executions.value() * flakesift_sim::marking::REFERENCE_ROUNDS as f64,
                marks.wall_seconds / marks.jobs as f64,
            );
        }
        Ok(())
    }
}
