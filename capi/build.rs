//! Names the shared library. The name has no version, since no release takes a symbol away.

fn main() {
    println!("cargo::rustc-link-arg-cdylib=-Wl,-soname,libthrong.so");
    println!("cargo::rerun-if-changed=build.rs");
}
