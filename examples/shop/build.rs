//! Tells cargo to compile the tests again when a manifest is added.

fn main() {
    println!("cargo::rerun-if-changed=cases");
}
