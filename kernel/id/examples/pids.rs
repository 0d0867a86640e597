//! Hands out PIDs as a small kernel would: `cargo run -p throng-id --example pids`.

use throng_id::{Bitmap, Bounds, Error, Strategy, Sweep};

fn main() -> Result<(), Error> {
    // Numbers 1 and 2 are for daemons, and are given once. The rest go round.
    let bounds = Bounds::new(3, 8)?;
    let mut pids = Bitmap::new(bounds);
    println!("init is {}", pids.alloc()?);
    pids.claim(5)?;
    println!("a restored process is 5");

    print!("short-lived children are");
    for _ in 0..8 {
        let pid = pids.alloc()?;
        print!(" {pid}");
        pids.free(pid)?;
    }
    println!("\nthe first in use from 2 is {:?}", pids.next_in_use(2));
    if let Err(error) = pids.free(6) {
        println!("freeing 6 again: {error} (errno {})", error.errno());
    }

    // A strategy that searches keeps no record, and reads the caller's.
    let (mut sweep, mut tasks) = (Sweep::new(bounds), Vec::new());
    while let Ok(pid) = sweep.allocate(&tasks[..]) {
        tasks.push(pid);
    }
    println!("a sweep gave {tasks:?}, in {} searches", sweep.searches());
    Ok(())
}
