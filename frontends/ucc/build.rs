//! Gives the library UCC's soname, so that the loader takes it in UCC's place.

fn main() {
    println!("cargo::rustc-link-arg-cdylib=-Wl,-soname,libucc.so.1");
}
