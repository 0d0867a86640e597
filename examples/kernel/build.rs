//! Links the kernel with no libc, at the addresses that `link.ld` gives.

fn main() {
    let script = concat!("-T", env!("CARGO_MANIFEST_DIR"), "/link.ld");
    // The precompiled `core` is position-independent, and so can run above 4 GiB if the linker leaves it so.
    for argument in ["-nostdlib", "-static", "-no-pie", "-Wl,--no-relax", script] {
        println!("cargo::rustc-link-arg-bins={argument}");
    }
    println!("cargo::rerun-if-changed=link.ld");
}
