//! Compiles the preloaded libraries. Where that is not possible they are empty, and what they do is not offered.

use std::{env, error::Error, fs, path::PathBuf, process::Command};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=preload");
    compile("conditions", "--provoke will not shift the clock")?;
    compile("pairs", "a race will not name what its tests share")
}

fn compile(name: &str, loss: &str) -> Result<(), Box<dyn Error>> {
    let (source, target) = (format!("preload/{name}.rs"), env::var("TARGET")?);
    let library = PathBuf::from(env::var("OUT_DIR")?).join(name).with_extension("so");
    if !["x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"].contains(&&*target) {
        return Ok(fs::write(library, "")?);
    }
    // The wrapper is how clippy gets to see it.
    let wrapper = env::var("RUSTC_WORKSPACE_WRAPPER").ok().filter(|wrapper| !wrapper.is_empty());
    let words: Vec<String> = wrapper.iter().cloned().chain([env::var("RUSTC")?]).collect();
    let mut rustc = Command::new(&words[0]);
    rustc.args(&words[1..]).args([&source, "--edition=2024", "--crate-type=cdylib", "--target", &target]);
    rustc.args(["-Copt-level=2", "-Cpanic=abort", "-Clto", "-Cstrip=symbols", "-o"]).arg(&library);
    rustc.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    if rustc.status()?.success() {
        return Ok(());
    }
    let level = if wrapper.is_some() { "error" } else { "warning" };
    println!("cargo::{level}={source} cannot be built here, so {loss}");
    Ok(fs::write(library, "")?)
}
