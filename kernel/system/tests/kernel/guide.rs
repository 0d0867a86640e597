//! The code in docs/embedding.md is that of the `embedding` example, and the example runs.

#[path = "../../examples/embedding.rs"]
mod embedding;

#[test]
fn the_guide_shows_a_program_that_works() {
    let squeeze = |text: &str| text.split_whitespace().collect::<String>();
    let (guide, example) = (
        include_str!("../../../../docs/embedding.md"),
        squeeze(include_str!("../../examples/embedding.rs")),
    );
    let blocks: Vec<_> = guide
        .split("```rust\n")
        .skip(1)
        .map(|rest| rest.split("```").next().unwrap())
        .collect();
    assert!(blocks.len() >= 5 && blocks.iter().all(|block| example.contains(&squeeze(block))));
    // The last block is the program that the kernel runs.
    let glue = blocks[..blocks.len() - 1]
        .iter()
        .flat_map(|block| block.lines());
    assert!(
        glue.filter(|line| !line.is_empty() && !line.starts_with("use "))
            .count()
            < 60
    );
    embedding::main().unwrap();
}
