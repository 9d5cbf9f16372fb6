//! A snapshot's list of entries, checked so that unpacking it touches nothing outside its folder.

use std::{
    collections::{HashMap, HashSet},
    fs::{self, Permissions},
    os::unix::fs::{PermissionsExt, symlink},
    path::Path,
};

use flakesift_proto::v1::{Digest, Snapshot, SnapshotEntry, snapshot_entry::Content};
use prost::Message;

use crate::{Blobs, Error, at, check_digest};

pub const MOST_ENTRIES: u64 = 500_000;
const MOST_PATH_BYTES: usize = 4000;
const MOST_MANIFEST_BYTES: u64 = 128 << 20;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub bytes: u64,
    pub entries: u64,
}

impl Limits {
    pub const WIDEST: Self = Self { bytes: u64::MAX, entries: MOST_ENTRIES };

    pub(crate) fn check(self, bytes: u64, entries: u64) -> Result<(), String> {
        if bytes > self.bytes {
            Err(format!(
                "the project is larger than the coordinator's limit of {:.1} MiB",
                self.bytes as f64 / f64::from(1 << 20)
            ))
        } else if entries > self.entries {
            Err(format!("the project has more than the limit of {} files and folders", self.entries))
        } else {
            Ok(())
        }
    }
}

pub struct Manifest(Vec<SnapshotEntry>);

impl Manifest {
    pub fn read(blobs: &Blobs, digest: &Digest, limits: Limits) -> Result<Self, Error> {
        if digest.size > MOST_MANIFEST_BYTES {
            return Err(Error::Invalid(format!(
                "a snapshot's list of files is limited to {} MiB",
                MOST_MANIFEST_BYTES >> 20
            )));
        }
        let path = blobs.find(digest)?;
        let snapshot = Snapshot::decode(&*fs::read(&path).map_err(at(&path))?);
        Self::check(snapshot.map_err(|error| Error::Invalid(format!("the blob is not a snapshot: {error}")))?, limits)
    }

    pub fn check(Snapshot { entries }: Snapshot, limits: Limits) -> Result<Self, Error> {
        let manifest = Self(entries);
        limits.check(manifest.bytes(), manifest.0.len() as u64).map_err(Error::Invalid)?;
        manifest.files().try_for_each(check_digest)?;
        let mut is_folder = HashMap::new();
        let refuse = |entry: &SnapshotEntry, why: &str| {
            Err(Error::Invalid(format!("the snapshot's entry {:?} {why}", entry.path)))
        };
        for entry in &manifest.0 {
            if entry.path.len() > MOST_PATH_BYTES || !entry.path.split('/').all(is_plain_name) {
                return refuse(entry, "is not a plain path inside the project");
            }
            if is_folder.insert(entry.path.as_str(), entry.content.is_none()).is_some() {
                return refuse(entry, "is there twice");
            }
            if matches!(&entry.content, Some(Content::Link(target)) if !stays_inside(&entry.path, target)) {
                return refuse(entry, "is a link that could lead out of the project");
            }
        }
        let is_misplaced = |entry: &&SnapshotEntry| {
            entry.path.match_indices('/').any(|(end, _)| is_folder.get(&entry.path[..end]) == Some(&false))
        };
        match manifest.0.iter().find(is_misplaced) {
            Some(entry) => refuse(entry, "is inside a file or a link"),
            None => Ok(manifest),
        }
    }

    pub fn files(&self) -> impl Iterator<Item = &Digest> {
        self.0
            .iter()
            .filter_map(|entry| if let Some(Content::File(digest)) = &entry.content { Some(digest) } else { None })
    }

    pub fn bytes(&self) -> u64 {
        self.files().fold(0, |bytes, digest| bytes.saturating_add(digest.size))
    }

    /// Each distinct blob that `blobs` lacks. The others count as just used.
    pub fn missing_from(&self, blobs: &Blobs) -> Vec<Digest> {
        let mut seen = HashSet::new();
        self.files().filter(|digest| seen.insert(*digest) && blobs.find(digest).is_err()).cloned().collect()
    }

    /// Links are made last, so that nothing is written through one even where names ignore case.
    pub fn unpack(&self, blobs: &Blobs, folder: &Path) -> Result<(), Error> {
        let (links, others): (Vec<_>, Vec<_>) =
            self.0.iter().partition(|entry| matches!(entry.content, Some(Content::Link(_))));
        for entry in &self.0 {
            let path = folder.join(&entry.path);
            let innermost = if entry.content.is_none() { &path } else { path.parent().unwrap_or(folder) };
            fs::create_dir_all(innermost).map_err(at(innermost))?;
        }
        for entry in others.iter().chain(&links) {
            let path = folder.join(&entry.path);
            match &entry.content {
                Some(Content::File(digest)) => fs::copy(blobs.find(digest)?, &path).map(drop),
                Some(Content::Link(target)) => symlink(target, &path),
                None => Ok(()),
            }
            .map_err(at(&path))?;
        }
        for entry in others {
            // A folder stays open to its owner, who has to copy and remove it.
            let (usual, kept) = if entry.content.is_none() { (0o755, 0o500) } else { (0o644, 0) };
            let (path, mode) =
                (folder.join(&entry.path), if entry.mode == 0 { usual } else { entry.mode & 0o777 | kept });
            fs::set_permissions(&path, Permissions::from_mode(mode)).map_err(at(&path))?;
        }
        Ok(())
    }
}

fn is_plain_name(name: &str) -> bool {
    !matches!(name, "" | "." | "..") && !name.contains('\0')
}

/// A link may climb only through real folders. After another link, `..` could lead anywhere.
pub(crate) fn stays_inside(link: &str, target: &str) -> bool {
    let parts = || target.split('/').filter(|part| !matches!(*part, "" | "."));
    let climbs = parts().take_while(|part| *part == "..").count();
    !target.is_empty()
        && target.len() <= MOST_PATH_BYTES
        && !target.starts_with('/')
        && climbs <= link.matches('/').count()
        && parts().skip(climbs).all(is_plain_name)
}
