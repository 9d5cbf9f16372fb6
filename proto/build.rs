use protox::{
    prost::Message,
    prost_reflect::prost_types::{DescriptorProto, FieldDescriptorProto},
};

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
/// The messages that mirror a part of the report, each with the fields whose form differs there. All other fields are
/// copied by name, so a new one needs only its place in the struct and in the message.
const MIRRORED: [(&str, &str); 8] = [
    ("Bar", ""),
    ("Cost", "runs_by_mode"),
    ("DeeperJob", ""),
    ("Experiment", "treatment control"),
    ("NativeRuns", ""),
    ("Race", ""),
    ("Resource", "kind"),
    (
        "TestResult",
        "verdict basis kind order_effect cause culprits original shuffled isolated native score stop_code stop_message \
         failing_order passing_order excuse_code excuse_message conditions ruled_out locators",
    ),
];
const LABEL_REPEATED: i32 = 3;
const TYPE_MESSAGE: i32 = 11;
const TYPE_ENUM: i32 = 14;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=flakesift");
    let out = std::path::PathBuf::from(std::env::var("OUT_DIR")?);
    std::fs::write(out.join("public.bin"), protox::compile(PUBLIC, ["."])?.encode_to_vec())?;
    let all = protox::compile(PUBLIC.iter().chain(&["flakesift/worker/v1/worker.proto"]), ["."])?;
    let public = all.file.iter().filter(|file| file.package() == "flakesift.v1");
    std::fs::write(out.join("mirrored.rs"), copying_macro(public.flat_map(|file| &file.message_type)))?;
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

/// `mirrored!(Message, from => Type { other fields })` makes a `Type`, which is the message or its struct, from the other.
fn copying_macro<'a>(messages: impl Iterator<Item = &'a DescriptorProto>) -> String {
    let copy = |field: &FieldDescriptorProto| {
        let conversion = match (field.r#type, field.label) {
            (Some(TYPE_MESSAGE), Some(LABEL_REPEATED)) => ".into_iter().map(Into::into).collect()",
            (Some(TYPE_MESSAGE), _) => ".map(Into::into)",
            _ => "",
        };
        format!("{0}: $from.{0}{conversion},", field.name())
    };
    let rule = |message: &DescriptorProto| {
        let (name, others) = MIRRORED.iter().find(|(name, _)| *name == message.name())?;
        let fields: String = message
            .field
            .iter()
            .filter(|field| !others.split(' ').any(|other| other == field.name()))
            .map(copy)
            .collect();
        Some(format!(
            "({name}, $from:ident => $to:ident {{ $($others:tt)* }}) => {{ $to {{ {fields} $($others)* }} }};\n"
        ))
    };
    format!("macro_rules! mirrored {{\n{}}}\n", messages.filter_map(rule).collect::<String>())
}
