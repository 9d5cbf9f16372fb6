use protox::prost::Message;

const PUBLIC: [&str; 4] = [
    "flakesift/v1/analysis_service.proto",
    "flakesift/v1/cluster_service.proto",
    "flakesift/v1/job_service.proto",
    "flakesift/v1/snapshot.proto",
];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=flakesift");
    let out = std::path::PathBuf::from(std::env::var("OUT_DIR")?);
    std::fs::write(out.join("public.bin"), protox::compile(PUBLIC, ["."])?.encode_to_vec())?;
    let all = protox::compile(PUBLIC.iter().chain(&["flakesift/worker/v1/worker.proto"]), ["."])?;
    tonic_prost_build::configure()
        .btree_map(".")
        .bytes(".")
        .boxed(".flakesift.v1.Finding.kind.concluded")
        .compile_fds(all)?;
    Ok(())
}
