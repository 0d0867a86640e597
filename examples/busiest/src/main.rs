//! Prints the five threads that used the most CPU between two files of `throng snapshot`.

use std::error::Error;
use std::process::ExitCode;

use throng_analysis::Delta;
use throng_archive::SnapshotFile;

fn run() -> Result<(), Box<dyn Error>> {
    let [_, earlier, later] = &std::env::args_os().collect::<Vec<_>>()[..] else {
        return Err("usage: busiest EARLIER.jsonl LATER.jsonl".into());
    };
    let earlier = SnapshotFile::open(earlier)?.snapshot();
    let later = SnapshotFile::open(later)?.snapshot();
    let delta = Delta::between(&earlier, &later)?;

    let mut threads: Vec<_> = delta.threads(&later).collect();
    threads.sort_by(|(_, a), (_, b)| b.total_cmp(a));
    println!("    PID     TID  %CPU NAME, over {:.1?}", delta.interval());
    for (thread, percent) in threads.iter().take(5) {
        let name = thread.name.escape_ascii();
        println!("{:7} {:7} {percent:5.1} {name}", thread.pid.0, thread.tid.0);
    }
    Ok(())
}

fn main() -> ExitCode {
    let result = run().inspect_err(|error| eprintln!("busiest: {error}"));
    result.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
