//! Names the shared library. The name has no version, since no release takes a symbol away.
//! `dlclose` leaves it loaded, since loading it again would abandon the memory that it had mapped.

fn main() {
    println!("cargo::rustc-link-arg-cdylib=-Wl,-soname,libthrong.so,-z,nodelete");
    println!("cargo::rerun-if-changed=build.rs");
}
