//! An id is the file at the root of a test binary, and then the test's path from there.

use std::path::Path;

use crate::runners::naming::{Changes, Naming, Skip, file_of};

pub const NAMING: Naming = Naming {
    is_changed,
    own_id,
    skip,
    also_skips: |skipped, other| name(skipped).is_some() && name(skipped) == name(other),
};

/// Nothing for a binary without the usual harness.
fn name(id: &str) -> Option<&str> {
    Some(id.split_once("::")?.1)
}

/// nextest's report has the package, then the binary unless that is the library, and then the test's path.
fn own_id(project: &Path, id: &str) -> Option<String> {
    let mut parts: Vec<&str> = id.splitn(3, "::").collect();
    if let [package, binary, _] = parts[..]
        && !package.contains(".rs")
    {
        let packages = [project.to_owned(), project.join(package), project.join("crates").join(package)];
        let files = packages
            .iter()
            .flat_map(|folder| [".rs", "/main.rs"].map(|end| folder.join(format!("tests/{binary}{end}"))));
        if binary.contains('/') || { files }.any(|file| file.is_file()) {
            parts.remove(1);
        }
    }
    Some(parts.join("::"))
}

/// Its file is that of the innermost module that has one.
fn is_changed(id: &str, changes: &Changes) -> bool {
    let mut file = Path::new(file_of(id)).to_owned();
    let mut folder = file.parent().unwrap_or(&file).to_owned();
    let modules = name(id).and_then(|name| name.rsplit_once("::")).into_iter().flat_map(|(path, _)| path.split("::"));
    for module in modules {
        folder.push(module.trim_start_matches("r#"));
        let own = [folder.with_extension("rs"), folder.join("mod.rs")];
        file = own.into_iter().find(|own| changes.project.join(own).is_file()).unwrap_or(file);
    }
    file.to_str().is_none_or(|file| changes.files.contains(file))
}

fn skip(_: &Path, ids: &[&str]) -> Skip {
    let names = ids.iter().filter_map(|id| name(id)).flat_map(|name| ["--skip", name]);
    Skip {
        impossible: ids.iter().filter(|id| name(id).is_none()).map(|&id| id.to_owned()).collect(),
        ..Skip::by(["--", "--exact"].into_iter().chain(names))
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_test_is_in_the_file_of_its_innermost_module() {
        let project = tempfile::tempdir().unwrap();
        let files = ["src/lib.rs", "src/cart.rs", "src/cart/type/mod.rs"];
        fs::create_dir_all(project.path().join("src/cart/type")).unwrap();
        files.iter().for_each(|file| fs::write(project.path().join(file), "").unwrap());
        let ids = ["src/lib.rs::tests::cart", "src/lib.rs::cart::tests::total", "src/lib.rs[shop]::cart::r#type::a"];
        for (file, expected) in files.into_iter().zip(ids) {
            let changes = Changes { project: project.path(), files: [file].into() };
            assert_eq!(ids.into_iter().filter(|id| is_changed(id, &changes)).collect::<Vec<_>>(), [expected]);
        }
    }
}
