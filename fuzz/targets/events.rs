#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| flakesift_fuzz::events(input));
