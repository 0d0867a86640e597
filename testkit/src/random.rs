//! Repeatable randomness.

/// A proptest configuration with a fixed seed, that writes no files.
#[macro_export]
macro_rules! seeded {
    ($($cases:expr)?) => {
        proptest::test_runner::Config {
            $(cases: $cases,)?
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            failure_persistence: None,
            ..Default::default()
        }
    };
}
