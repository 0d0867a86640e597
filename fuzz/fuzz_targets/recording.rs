#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| throng_cli::fuzzing::recording(input));
