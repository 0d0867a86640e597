//! Allocates PIDs as a small kernel would: `cargo run -p throng-id --example pids`.

use throng_id::{Bitmap, Bounds, Error, Strategy, Sweep};

fn main() -> Result<(), Error> {
    // PIDs 1 and 2 are below the floor, so each is allocated only once. 3 to 7 are reused.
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

    // `Sweep` does not record which PIDs are in use. It searches the caller's list.
    let (mut sweep, mut tasks) = (Sweep::new(bounds), Vec::new());
    while let Ok(pid) = sweep.allocate(&tasks[..]) {
        tasks.push(pid);
    }
    println!("a sweep gave {tasks:?}, in {} searches", sweep.searches());
    Ok(())
}
