//! Compiles the preloaded library. Where that is not possible it is empty, and its conditions are not offered.

use std::{env, error::Error, fs, path::PathBuf, process::Command};

const SOURCE: &str = "preload/library.rs";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed={SOURCE}");
    let (library, target) = (PathBuf::from(env::var("OUT_DIR")?).join("preload.so"), env::var("TARGET")?);
    if !["x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"].contains(&&*target) {
        return Ok(fs::write(library, "")?);
    }
    // The wrapper is how clippy gets to see it.
    let wrapper = env::var("RUSTC_WORKSPACE_WRAPPER").ok().filter(|wrapper| !wrapper.is_empty());
    let words: Vec<String> = wrapper.iter().cloned().chain([env::var("RUSTC")?]).collect();
    let mut rustc = Command::new(&words[0]);
    rustc.args(&words[1..]).args([SOURCE, "--edition=2024", "--crate-type=cdylib", "--target", &target]);
    rustc.args(["-Copt-level=2", "-Cpanic=abort", "-Clto", "-Cstrip=symbols", "-o"]).arg(&library);
    rustc.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    if rustc.status()?.success() {
        return Ok(());
    }
    let level = if wrapper.is_some() { "error" } else { "warning" };
    println!("cargo::{level}={SOURCE} cannot be built here, so --provoke will not shift the clock");
    Ok(fs::write(library, "")?)
}
