use protox::prost::Message;

const PUBLIC: [&str; 5] = [
    "flakesift/v1/analysis_service.proto",
    "flakesift/v1/cluster_service.proto",
    "flakesift/v1/history_service.proto",
    "flakesift/v1/job_service.proto",
    "flakesift/v1/snapshot.proto",
];
/// Their messages are also the commands' JSON, and so are the others that are named here.
const AS_JSON: [&str; 2] = ["flakesift/v1/history.proto", "flakesift/v1/locators.proto"];
const ALSO_AS_JSON: [&str; 7] = ["BisectResponse", "Counts", "FailureCount", "Job", "Progress", "Revision", "Worker"];
const LEFT_OUT_IF_UNSET: [&str; 4] =
    ["FailureCount.locator", "FailureCount.locator_error", "ImportedTest.locators", "TestRecord.locators"];
const TYPE_ENUM: i32 = 14;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=flakesift");
    let out = std::path::PathBuf::from(std::env::var("OUT_DIR")?);
    std::fs::write(out.join("public.bin"), protox::compile(PUBLIC, ["."])?.encode_to_vec())?;
    let all = protox::compile(PUBLIC.iter().chain(&["flakesift/worker/v1/worker.proto"]), ["."])?;
    let mut builder = tonic_prost_build::configure()
        .btree_map(".")
        .bytes(".")
        .boxed(".flakesift.v1.Finding.kind.concluded")
        // They change with tonic, so they are no part of the client's interface.
        .client_mod_attribute(".", "#[doc(hidden)]")
        .server_mod_attribute(".", "#[doc(hidden)]");
    for (file, message) in all.file.iter().flat_map(|file| file.message_type.iter().map(move |message| (file, message)))
    {
        if !AS_JSON.contains(&file.name()) && !ALSO_AS_JSON.contains(&message.name()) {
            continue;
        }
        let path = format!(".{}.{}", file.package(), message.name());
        builder = builder.message_attribute(&path, "#[derive(serde::Serialize)]");
        for field in message.field.iter().filter(|field| field.r#type == Some(TYPE_ENUM)) {
            let name = field.type_name().rsplit('.').next().unwrap_or_default();
            let as_word = format!("#[serde(serialize_with = \"crate::as_word::<{name}, _>\")]");
            builder = builder.field_attribute(format!("{path}.{}", field.name()), as_word);
        }
    }
    for file in all.file.iter().filter(|file| file.package() == "flakesift.v1") {
        for open in &file.enum_type {
            builder = builder.enum_attribute(format!(".flakesift.v1.{}", open.name()), "#[non_exhaustive]");
        }
    }
    builder = builder.enum_attribute(".flakesift.v1.Finding.kind", "#[non_exhaustive]");
    for field in LEFT_OUT_IF_UNSET {
        builder = builder
            .field_attribute(format!(".flakesift.v1.{field}"), r#"#[serde(skip_serializing_if = "Option::is_none")]"#);
    }
    Ok(builder.compile_fds(all)?)
}
