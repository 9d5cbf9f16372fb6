use std::time::Duration;

use flakesift_core::{
    browser::TestSnapshots,
    delay::{Activity, Delay},
    order::{Draw, Order, Pattern},
    outcome::{Failure, Status},
    overlap::{Arrangement, Concurrency, Interval, Pairing},
    random::Seeds,
    run::{
        Incident, IncidentKind, Isolation, Launch, Load, NativeResult, NonPass, Parallelism, Purpose, RunResult,
        RunSpec, StoppedWrite, Variation,
    },
    suite::{ModuleIx, TestIx},
};

use crate::{
    InvalidMessage,
    job::{decode_mode, encode_mode},
    paired_enums,
    report::{meaning, word},
    v1,
    worker::{self, run_spec},
};

paired_enums!(encode_status, decode_status, "status", Status, v1::Status, {
    Passed => Passed, Failed => Failed, Panicked => Panicked, TimedOut => TimedOut, Crashed => Crashed,
    Skipped => Skipped, NotRun => NotRun,
});
paired_enums!(encode_pattern, decode_pattern, "pattern", Pattern, worker::Pattern, {
    Original => Unspecified, Flat => Flat, Grouped => Grouped, FlatPairs => FlatPairs, GroupedPairs => GroupedPairs,
});
paired_enums!(encode_incident, decode_incident, "kind of incident", IncidentKind, worker::IncidentKind, {
    Collection => Collection, SharedTeardown => SharedTeardown, EndedEarly => EndedEarly, OutsideTests => OutsideTests,
    ExitStatus => ExitStatus,
});
paired_enums!(encode_concurrency, decode_concurrency, "concurrency", Concurrency, worker::Concurrency, {
    Serial => Unspecified, WithinModules => WithinModules, AcrossModules => AcrossModules,
});

fn positions(tests: &[TestIx]) -> worker::Positions {
    worker::Positions { positions: tests.iter().map(|test| test.0).collect() }
}

fn tests(wire: worker::Positions) -> Vec<TestIx> {
    wire.positions.into_iter().map(TestIx).collect()
}

fn micros(duration: Duration) -> u64 {
    duration.as_micros().try_into().unwrap_or(u64::MAX)
}

impl From<&RunSpec> for worker::RunSpec {
    fn from(spec: &RunSpec) -> Self {
        let (purpose, subject, serial) = match spec.purpose {
            Purpose::Baseline { serial } => (worker::Purpose::Baseline, 0, serial),
            Purpose::Round { number, is_shard: false } => (worker::Purpose::Round, 0, number),
            Purpose::Round { number, is_shard: true } => (worker::Purpose::Shard, 0, number),
            Purpose::Focus { number } => (worker::Purpose::Focus, 0, number),
            Purpose::Alone { test, serial } => (worker::Purpose::Alone, test.0, serial),
            Purpose::Experiment { test, serial } => (worker::Purpose::Experiment, test.0, serial),
            Purpose::Screening { serial } => (worker::Purpose::Hunt, 0, serial),
            Purpose::Check { serial } => (worker::Purpose::Check, 0, serial),
            Purpose::Native { number } => (worker::Purpose::Native, 0, number),
            Purpose::Imitation { serial } => (worker::Purpose::Imitation, 0, serial),
            Purpose::Overlap { number } => (worker::Purpose::Overlap, 0, number),
        };
        let order = match spec.order {
            Order::Drawn { draw: Draw { pattern, number, reversed }, from, to } => {
                run_spec::Order::Drawn(worker::Drawn {
                    pattern: encode_pattern(pattern),
                    number,
                    reversed,
                    start: from,
                    end: to,
                })
            }
            Order::Listed(ref tests) => run_spec::Order::Listed(positions(tests)),
        };
        let load = match &spec.load {
            Load::Suite => None,
            Load::Modules(modules) => {
                Some(worker::Positions { positions: modules.iter().map(|module| module.0).collect() })
            }
        };
        let launch = match spec.launch {
            Launch::Fresh => worker::Launch::Unspecified,
            Launch::Forked => worker::Launch::Forked,
            Launch::Native => worker::Launch::Native,
            Launch::Plain { with_hash_seed: false } => worker::Launch::Plain,
            Launch::Plain { with_hash_seed: true } => worker::Launch::PlainWithHashSeed,
        };
        Self {
            mode: encode_mode(spec.mode),
            purpose: purpose.into(),
            subject,
            serial,
            order: Some(order),
            load,
            hash_seed: spec.seeds.hash,
            generator_seed: spec.seeds.generator,
            launch: launch.into(),
            exclusive_copies: if spec.parallelism == Parallelism::Any { 0 } else { spec.parallelism.processes() },
            overlay: spec.isolation.overlay,
            private_network: spec.isolation.private_network,
            twist: spec.variation.clone().map(|variation| match variation {
                Variation::Provoked(provocation) => run_spec::Twist::Provoked(provocation.name()),
                Variation::Control(provocation) => run_spec::Twist::Placebo(provocation.name()),
                Variation::Delayed(Delay { millis, place, is_of_starts, number }) => {
                    run_spec::Twist::Delayed(worker::Delay { millis, place, is_of_starts, number })
                }
                Variation::LongerWaits => run_spec::Twist::Patient(true),
                Variation::Repaired(all) => run_spec::Twist::Repaired(worker::Repair {
                    replacements: all.into_iter().map(Into::into).collect(),
                }),
                Variation::Arranged(Arrangement::Shuffled { is_wide }) => run_spec::Twist::ShuffledWide(is_wide),
                Variation::Arranged(Arrangement::Together(Pairing { offset_micros, repeats, pauses })) => {
                    run_spec::Twist::Together(worker::Pairing { offset_micros, repeats, pauses })
                }
                Variation::Arranged(Arrangement::Traced) => run_spec::Twist::Traced(true),
                Variation::Measured => run_spec::Twist::Measured(true),
                Variation::Traced => run_spec::Twist::NotesReads(true),
                Variation::Inspected { tests, restore, is_in_process } => {
                    run_spec::Twist::Inspected(worker::Inspection {
                        is_in_process,
                        tests,
                        restore: restore.into_iter().map(Into::into).collect(),
                    })
                }
            }),
        }
    }
}

impl TryFrom<worker::RunSpec> for RunSpec {
    type Error = InvalidMessage;

    fn try_from(wire: worker::RunSpec) -> Result<Self, InvalidMessage> {
        let (test, serial) = (TestIx(wire.subject), wire.serial);
        let purpose = match wire.purpose() {
            worker::Purpose::Baseline => Purpose::Baseline { serial },
            worker::Purpose::Round => Purpose::Round { number: serial, is_shard: false },
            worker::Purpose::Shard => Purpose::Round { number: serial, is_shard: true },
            worker::Purpose::Focus => Purpose::Focus { number: serial },
            worker::Purpose::Alone => Purpose::Alone { test, serial },
            worker::Purpose::Experiment => Purpose::Experiment { test, serial },
            worker::Purpose::Hunt => Purpose::Screening { serial },
            worker::Purpose::Check => Purpose::Check { serial },
            worker::Purpose::Native => Purpose::Native { number: serial },
            worker::Purpose::Imitation => Purpose::Imitation { serial },
            worker::Purpose::Overlap => Purpose::Overlap { number: serial },
            worker::Purpose::Unspecified => return Err(InvalidMessage::unknown("purpose")),
        };
        let order = match wire.order.ok_or_else(|| InvalidMessage::unknown("order"))? {
            run_spec::Order::Drawn(worker::Drawn { pattern, number, reversed, start, end }) => Order::Drawn {
                draw: Draw { pattern: decode_pattern(pattern)?, number, reversed },
                from: start,
                to: end,
            },
            run_spec::Order::Listed(listed) => Order::Listed(tests(listed)),
        };
        let launch = match worker::Launch::try_from(wire.launch).map_err(InvalidMessage::because)? {
            worker::Launch::Unspecified => Launch::Fresh,
            worker::Launch::Forked => Launch::Forked,
            worker::Launch::Native => Launch::Native,
            worker::Launch::Plain => Launch::Plain { with_hash_seed: false },
            worker::Launch::PlainWithHashSeed => Launch::Plain { with_hash_seed: true },
        };
        let parallelism = match u8::try_from(wire.exclusive_copies).map_err(InvalidMessage::because)? {
            0 => Parallelism::Any,
            1 => Parallelism::Solo,
            copies => Parallelism::Copies(copies),
        };
        let provocation = |name| meaning(name).ok_or_else(|| InvalidMessage::unknown("condition"));
        let variation = match wire.twist {
            None => None,
            Some(run_spec::Twist::Delayed(worker::Delay { millis, place, is_of_starts, number })) => {
                Some(Variation::Delayed(Delay { millis, place, is_of_starts, number }))
            }
            Some(run_spec::Twist::Patient(_)) => Some(Variation::LongerWaits),
            Some(run_spec::Twist::Repaired(repair)) => {
                Some(Variation::Repaired(repair.replacements.into_iter().map(Into::into).collect()))
            }
            Some(run_spec::Twist::ShuffledWide(is_wide)) => {
                Some(Variation::Arranged(Arrangement::Shuffled { is_wide }))
            }
            Some(run_spec::Twist::Together(worker::Pairing { offset_micros, repeats, pauses })) => {
                Some(Variation::Arranged(Arrangement::Together(Pairing { offset_micros, repeats, pauses })))
            }
            Some(run_spec::Twist::Traced(_)) => Some(Variation::Arranged(Arrangement::Traced)),
            Some(run_spec::Twist::Measured(_)) => Some(Variation::Measured),
            Some(run_spec::Twist::NotesReads(_)) => Some(Variation::Traced),
            Some(run_spec::Twist::Provoked(name)) => Some(Variation::Provoked(provocation(name)?)),
            Some(run_spec::Twist::Placebo(name)) => Some(Variation::Control(provocation(name)?)),
            Some(run_spec::Twist::Inspected(worker::Inspection { tests, restore, is_in_process })) => {
                Some(Variation::Inspected {
                    tests,
                    is_in_process,
                    restore: restore.into_iter().map(Into::into).collect(),
                })
            }
        };
        Ok(Self {
            variation,
            mode: decode_mode(wire.mode)?,
            purpose,
            order,
            load: wire
                .load
                .map_or(Load::Suite, |load| Load::Modules(load.positions.into_iter().map(ModuleIx).collect())),
            seeds: Seeds { hash: wire.hash_seed, generator: wire.generator_seed },
            launch,
            parallelism,
            isolation: Isolation { overlay: wire.overlay, private_network: wire.private_network },
        })
    }
}

impl From<Incident> for worker::Incident {
    fn from(Incident { kind, subject, message }: Incident) -> Self {
        Self { kind: encode_incident(kind), subject, message }
    }
}

impl TryFrom<worker::Incident> for Incident {
    type Error = InvalidMessage;

    fn try_from(worker::Incident { kind, subject, message }: worker::Incident) -> Result<Self, InvalidMessage> {
        Ok(Self { kind: decode_incident(kind)?, subject, message })
    }
}

impl From<NativeResult> for worker::NativeResult {
    fn from(result: NativeResult) -> Self {
        let NativeResult {
            is_red,
            timed_out,
            differs,
            retried,
            unlisted,
            repeats,
            concurrency,
            intervals,
            shared,
            advice,
        } = result;
        let column = |of: fn(Interval) -> u32| intervals.iter().map(|interval| interval.map_or(0, of)).collect();
        let outcome = |(id, status, Failure { error_type, message })| worker::UnlistedOutcome {
            id,
            status: encode_status(status),
            error_type,
            message,
        };
        Self {
            is_red,
            timed_out,
            differs,
            retried,
            unlisted: unlisted.into_iter().map(outcome).collect(),
            repeats,
            concurrency: encode_concurrency(concurrency),
            starts: column(|interval| interval.start),
            lengths: column(|interval| interval.end.saturating_sub(interval.start)),
            lanes: column(|interval| interval.lane.saturating_add(1)),
            shared: shared.into_iter().map(Into::into).collect(),
            advice,
        }
    }
}

impl TryFrom<worker::NativeResult> for NativeResult {
    type Error = InvalidMessage;

    fn try_from(wire: worker::NativeResult) -> Result<Self, InvalidMessage> {
        let worker::NativeResult { is_red, timed_out, differs, retried, unlisted, repeats, advice, .. } = wire;
        let interval = |((start, length), lane): ((u32, u32), u32)| {
            Some(Interval { start, end: start.saturating_add(length), lane: lane.checked_sub(1)? })
        };
        let intervals = wire.starts.into_iter().zip(wire.lengths).zip(wire.lanes).map(interval).collect();
        let (concurrency, shared) =
            (decode_concurrency(wire.concurrency)?, wire.shared.into_iter().map(Into::into).collect());
        let outcome = |worker::UnlistedOutcome { id, status, error_type, message }| {
            Ok((id, decode_status(status)?, Failure { error_type, message }))
        };
        let unlisted = unlisted.into_iter().map(outcome).collect::<Result<_, _>>()?;
        Ok(Self { is_red, timed_out, differs, retried, unlisted, repeats, concurrency, intervals, shared, advice })
    }
}

impl From<RunResult> for worker::RunResult {
    fn from(result: RunResult) -> Self {
        let non_pass = |NonPass { position, status, failure: Failure { error_type, message }, in_framework }| {
            worker::Exception { position, status: encode_status(status), error_type, message, in_framework }
        };
        let snapshots = |TestSnapshots { test, is_recalled, snapshots }| worker::TestSnapshots {
            test: test.0,
            is_recalled,
            snapshots: Some(snapshots.into()),
        };
        let activity = |(position, Activity { uses, places, starts, others })| worker::Activity {
            position,
            uses: uses.into_iter().map(word).collect(),
            places,
            starts,
            others,
        };
        Self {
            activities: result.activities.into_iter().map(activity).collect(),
            reordered: result.reordered.as_deref().map(positions),
            reached: result.reached,
            exceptions: result.non_passes.into_iter().map(non_pass).collect(),
            incidents: result.incidents.into_iter().map(Into::into).collect(),
            duration_micros: result.durations,
            startup_micros: micros(result.startup),
            wall_micros: micros(result.wall),
            slowest_micros: micros(result.slowest),
            beside: result.beside,
            forked: result.forked,
            command: result.command,
            native: result.native.map(Into::into),
            changes: result.changes.into_iter().map(Into::into).collect(),
            features: result.features.into_iter().map(Into::into).collect(),
            snapshots: result.snapshots.into_iter().map(snapshots).collect(),
            edits: result.edits.into_iter().map(Into::into).collect(),
            stopped_writes: result
                .stopped_writes
                .into_iter()
                .map(|StoppedWrite { position, path }| worker::StoppedWrite { position, path })
                .collect(),
            reads: result.reads.map(|reads| worker::Reads { digests: reads.into_iter().collect() }),
            traces: result.traces.into_iter().map(|(test, zip)| (test.0, zip.into())).collect(),
        }
    }
}

impl TryFrom<worker::RunResult> for RunResult {
    type Error = InvalidMessage;

    fn try_from(wire: worker::RunResult) -> Result<Self, InvalidMessage> {
        let non_pass = |worker::Exception { position, status, error_type, message, in_framework }| {
            Ok(NonPass {
                position,
                status: decode_status(status)?,
                failure: Failure { error_type, message },
                in_framework,
            })
        };
        let snapshots = |worker::TestSnapshots { test, is_recalled, snapshots }| TestSnapshots {
            test: TestIx(test),
            is_recalled,
            snapshots: snapshots.unwrap_or_default().into(),
        };
        let activity = |worker::Activity { position, uses, places, starts, others }| {
            (position, Activity { uses: uses.into_iter().filter_map(meaning).collect(), places, starts, others })
        };
        Ok(Self {
            activities: wire.activities.into_iter().map(activity).collect(),
            reordered: wire.reordered.map(tests),
            reached: wire.reached,
            non_passes: wire.exceptions.into_iter().map(non_pass).collect::<Result<_, _>>()?,
            incidents: wire.incidents.into_iter().map(TryInto::try_into).collect::<Result<_, _>>()?,
            durations: wire.duration_micros,
            startup: Duration::from_micros(wire.startup_micros),
            wall: Duration::from_micros(wire.wall_micros),
            slowest: Duration::from_micros(wire.slowest_micros),
            beside: wire.beside,
            forked: wire.forked,
            command: wire.command,
            native: wire.native.map(TryInto::try_into).transpose()?,
            changes: wire.changes.into_iter().map(Into::into).collect(),
            features: wire.features.into_iter().map(Into::into).collect(),
            snapshots: wire.snapshots.into_iter().map(snapshots).collect(),
            edits: wire.edits.into_iter().map(Into::into).collect(),
            stopped_writes: wire
                .stopped_writes
                .into_iter()
                .map(|worker::StoppedWrite { position, path }| StoppedWrite { position, path })
                .collect(),
            reads: wire.reads.map(|reads| reads.digests.into_iter().collect()),
            traces: wire.traces.into_iter().map(|(test, zip)| (TestIx(test), zip.into())).collect(),
        })
    }
}
