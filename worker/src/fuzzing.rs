//! Ways into the readers of what test processes say, for the fuzzer. Each panics if a run's result is unsound.

#![allow(clippy::unwrap_used, reason = "a check fails by panicking")]

use std::{io::Seek, time::Duration};

use flakesift_core::{
    order::Draw,
    suite::{Abilities, TestIx},
};

use crate::{
    driver::{Channel, Ended, Relay, RequestedTest},
    event::Event,
    exit::Exit,
    runners::{cargo::libtest, go::stream},
    transcript::{Termination, Transcript},
};

const IDS: [&str; 3] = ["TestA", "TestB", "ExampleC"];

/// As a listing, and as a run of three tests.
pub fn events(output: &str) {
    let heard = || {
        let mut transcript = Transcript::new(IDS.len());
        // A trace's event names a file to read.
        let events =
            output.lines().flat_map(serde_json::from_str).filter(|event| !matches!(event, Event::Trace { .. }));
        (0..).zip(events).for_each(|(second, event)| _ = transcript.hear(event, Duration::from_secs(second)));
        transcript
    };
    if let Some(Ok((suite, _))) = heard().into_suite(Abilities::default()) {
        let mut order = Draw::REVERSED.tests(&suite, 0);
        order.sort_unstable();
        assert!(order.into_iter().eq(suite.indices()));
    }
    let result = heard().into_result(&[0, 1, 2].map(TestIx), Termination::default(), Duration::MAX);
    assert!(result.reached as usize <= IDS.len() && result.reordered.is_none_or(|order| order.len() == IDS.len()));
    assert!(result.non_passes.is_sorted_by(|a, b| a.position < b.position));
    assert!(result.non_passes.iter().all(|non_pass| non_pass.position < result.reached));
}

pub fn go_test(output: &str, is_plain: bool) {
    relayed(|tests, relay| {
        let mut stream = stream::Stream::new(tests, is_plain);
        output.lines().for_each(|line| stream.read(line, relay));
        stream.finish("package", Ended { exit: Exit::Code(2), output: stream::last_words(output) }, relay);
    });
}

pub fn libtest(output: &str) {
    relayed(|tests, relay| {
        let mut stream = libtest::Stream::new(tests);
        output.lines().for_each(|line| stream.read(line, relay));
        let ended = Ended { exit: Exit::Code(101), output: libtest::last_words(output) };
        relay.process_ended("binary", tests, ended, stream.is_over);
    });
}

fn relayed(drive: impl FnOnce(&[RequestedTest], &mut Relay)) {
    let tests: Vec<_> = (0..).zip(IDS).map(|(position, id)| RequestedTest { position, id }).collect();
    let mut file = tempfile::tempfile().unwrap();
    drive(&tests, &mut Relay::new(&mut Channel::over(file.try_clone().unwrap()).unwrap(), tests.len()));
    file.rewind().unwrap();
    events(&std::io::read_to_string(file).unwrap());
}
