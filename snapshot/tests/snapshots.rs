//! Snapshots on a real file system.

#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

use std::{collections::HashSet, path::Path, process::Command, sync::Arc, time::Duration};

use flakesift_proto::v1::{BlobChunk, Digest, Snapshot, SnapshotEntry, snapshot_entry::Content};
use flakesift_snapshot::{Blobs, Capture, Error, Limits, Manifest, Receiver, Scope, chunks, digest_of};
use tempfile::TempDir;

fn shell(folder: &Path, script: &str) -> String {
    let output = Command::new("sh").args(["-ec", script]).current_dir(folder).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn cache(folder: &TempDir, capacity: u64) -> Arc<Blobs> {
    Blobs::open(&folder.path().join("blobs"), capacity, Duration::ZERO).unwrap().into()
}

fn receiver(blobs: &Arc<Blobs>, pinned: &[&Digest]) -> Receiver {
    let pinned: HashSet<String> = pinned.iter().map(|digest| digest.sha256.clone()).collect();
    Receiver { blobs: blobs.clone(), largest_blob: 1 << 20, pinned: Box::new(move || pinned.clone()) }
}

async fn put(receiver: Receiver, digest: &Digest, data: &'static [u8]) -> Result<(), Error> {
    receiver.receive(tokio_stream::once(Ok(BlobChunk { digest: Some(digest.clone()), data: data.into() }))).await
}

#[tokio::test]
async fn a_project_arrives_as_git_sees_it_with_its_modes_and_links() {
    let folder = TempDir::new().unwrap();
    shell(
        folder.path(),
        "mkdir -p repository/project && cd repository && git init -q . && echo '*.log' > .gitignore && cd project
         mkdir -p 'sub dir' empty .venv __pycache__ && touch .venv/pyvenv.cfg __pycache__/a.pyc noise.log nothing
         echo old > edited && echo kept > tracked.log && git add -f edited tracked.log && echo new > edited
         head -c 600000 /dev/zero > 'sub dir/größe' && echo run > .script && chmod 755 .script && chmod 600 nothing
         chmod 644 edited tracked.log 'sub dir/größe' && chmod 750 empty && chmod 755 'sub dir' && mkfifo pipe
         ln -s ../edited 'sub dir/relative' && ln -s \"$(pwd -P)/edited\" 'sub dir/absolute' && ln -s gone dangling",
    );
    let (capture, blobs) = (
        Capture::of(&folder.path().join("repository/project"), Limits::WIDEST, Scope::WithoutSecrets).unwrap(),
        cache(&folder, 1 << 30),
    );
    let send = |digests: Vec<Digest>| {
        receiver(&blobs, &[]).receive(chunks(
            digests.into_iter().map(|digest| (digest.clone(), capture.source(&digest).unwrap())).collect(),
        ))
    };
    send(vec![capture.digest.clone()]).await.unwrap();
    let manifest = Manifest::read(&blobs, &capture.digest, Limits::WIDEST).unwrap();
    send(manifest.missing_from(&blobs)).await.unwrap();
    manifest.unpack(&blobs, &folder.path().join("copy")).unwrap();

    let listing = "cd copy; find . -mindepth 1 -type l -printf '%P -> %l\\n' -o -type d -printf '%P %m\\n' -o -printf '%P %m %s\\n' | LC_ALL=C sort; cat 'sub dir/absolute'";
    let expected = ".script 755 4\ndangling -> gone\nedited 644 4\nempty 750\nnothing 600 0\nsub dir 755\nsub dir/absolute -> ./../edited\n\
                    sub dir/größe 644 600000\nsub dir/relative -> ../edited\ntracked.log 644 5\nnew\n";
    assert_eq!(shell(folder.path(), listing), expected);
}

#[test]
fn a_project_with_a_link_out_or_over_a_limit_is_refused_by_name() {
    let folder = TempDir::new().unwrap();
    shell(folder.path(), "head -c 5000 /dev/zero > large && touch small");
    let refusal = |limits| Capture::of(folder.path(), limits, Scope::WithoutSecrets).err().unwrap().to_string();
    assert!(refusal(Limits { bytes: 4000, ..Limits::WIDEST }).ends_with("/large"));
    assert!(refusal(Limits { entries: 1, ..Limits::WIDEST }).contains("limit of 1 files"));
    shell(folder.path(), "ln -s .. up");
    assert!(refusal(Limits::WIDEST).starts_with("the link up leads out of the project"));
    shell(folder.path(), "echo up > .gitignore");
    assert_eq!(Capture::of(folder.path(), Limits::WIDEST, Scope::WithoutSecrets).unwrap().files, 3);
}

#[test]
fn a_tracked_folder_that_looks_generated_is_kept_and_an_odd_pattern_does_no_harm() {
    let folder = TempDir::new().unwrap();
    shell(
        folder.path(),
        "git init -q . && printf '%s\\n' 'bin\\' '{a' > .gitignore && mkdir -p project/fixture project/.venv && cd project
         touch fixture/pyvenv.cfg .venv/pyvenv.cfg && git add fixture",
    );
    assert_eq!(Capture::of(&folder.path().join("project"), Limits::WIDEST, Scope::WithoutSecrets).unwrap().files, 1);
}

#[test]
fn no_entry_can_leave_the_workspace() {
    let file = |path: &str| SnapshotEntry { path: path.into(), mode: 0, content: Some(Content::File(digest_of(b""))) };
    let link = |path: &str, target: &str| SnapshotEntry { content: Some(Content::Link(target.into())), ..file(path) };
    let is_taken =
        |entries: &[SnapshotEntry]| Manifest::check(Snapshot { entries: entries.to_vec() }, Limits::WIDEST).is_ok();
    assert!(is_taken(&[file("a/b"), link("a/up", ".."), link("c", "a/up/a/b")]));
    let as_a_path = SnapshotEntry {
        content: Some(Content::File(Digest { sha256: format!("{}etc/passwd", "../".repeat(18)), size: 0 })),
        ..file("a")
    };
    for entries in [
        &[file("../a")][..],
        &[file("/a")],
        &[file("a/../../b")],
        &[file("a//b")],
        &[file("")],
        &[file("a"), link("a", "b")],
        &[link("a", "/")],
        &[link("a/b", "../..")],
        &[link("here", "."), link("out", "here/..")],
        &[link("a/up", ".."), link("a/up/out", "../..")],
        &[link("a", "b"), file("a/c")],
        &[as_a_path],
    ] {
        assert!(!is_taken(entries), "{entries:?}");
    }
}

#[tokio::test]
async fn a_blob_that_does_not_match_its_digest_is_not_kept() {
    let folder = TempDir::new().unwrap();
    let (blobs, digest) = (cache(&folder, 1 << 20), digest_of(b"right"));
    for wrong in [&b"wrong"[..], b"righ", b"right and more"] {
        assert!(matches!(put(receiver(&blobs, &[]), &digest, wrong).await, Err(Error::Invalid(_))));
    }
    assert_eq!((blobs.find(&digest).is_ok(), blobs.used_bytes()), (false, 0));
}

#[tokio::test]
async fn a_full_cache_evicts_what_is_not_pinned_and_then_refuses() {
    let folder = TempDir::new().unwrap();
    let (blobs, [a, b, c, d]) = (cache(&folder, 2 * 4096), [b"a", b"b", b"c", b"d"].map(|content| digest_of(content)));
    put(receiver(&blobs, &[]), &a, b"a").await.unwrap();
    put(receiver(&blobs, &[]), &b, b"b").await.unwrap();
    put(receiver(&blobs, &[&a]), &c, b"c").await.unwrap();
    assert!(matches!(put(receiver(&blobs, &[&a, &c]), &d, b"d").await, Err(Error::Full(_))));
    assert_eq!([a, b, c, d].map(|digest| blobs.find(&digest).is_ok()), [true, false, true, false]);
    assert_eq!(cache(&folder, 1 << 20).used_bytes(), 2 * 4096);
}
