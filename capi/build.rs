//! Sets the shared library's soname, which has no version because no release removes a symbol.
//!
//! It also links with `-z nodelete`, so that `dlclose` leaves the library loaded. Unloading it
//! would leak the memory that it had mapped.

fn main() {
    println!("cargo::rustc-link-arg-cdylib=-Wl,-soname,libthrong.so,-z,nodelete");
    println!("cargo::rerun-if-changed=build.rs");
}
