//! Blobs as a stream of chunks, and back. A blob is checked against its digest as it arrives.

use std::{
    collections::HashSet,
    fs::File,
    io::{self, Read, Write},
    path::PathBuf,
    sync::Arc,
};

use flakesift_proto::v1::{BlobChunk, Digest};
use prost::bytes::Bytes;
use sha2::{Digest as _, Sha256};
use tempfile::NamedTempFile;
use tokio::sync::mpsc;
use tokio_stream::{Stream, StreamExt, wrappers::ReceiverStream};

use crate::{Blobs, Error, at, check_digest};

const CHUNK_BYTES: u64 = 256 << 10;
const CHUNKS_IN_FLIGHT: usize = 8;
/// Files that are synced together, which costs far less than one by one.
const SYNCED_AT_ONCE: usize = 64;

/// Where a blob's content is.
#[derive(Clone)]
pub enum Source {
    File(PathBuf),
    Memory(Bytes),
}

/// Reads the blobs on another thread, as fast as they are taken. The stream ends after an error.
pub fn chunks(blobs: Vec<(Digest, Source)>) -> impl Stream<Item = Result<BlobChunk, Error>> + Send + 'static {
    let (sender, receiver) = mpsc::channel(CHUNKS_IN_FLIGHT);
    tokio::task::spawn_blocking(move || {
        for (digest, source) in blobs {
            let path = if let Source::File(path) = &source { path.clone() } else { PathBuf::new() };
            let send = |chunk| sender.blocking_send(Ok(chunk)).map_err(|_| io::Error::from(io::ErrorKind::BrokenPipe));
            if let Err(error) = send_blob(digest, source, send) {
                // Nobody may be listening.
                sender.blocking_send(Err(Error::Io(path, error))).ok();
                return;
            }
        }
    });
    ReceiverStream::new(receiver)
}

fn send_blob(digest: Digest, source: Source, send: impl Fn(BlobChunk) -> io::Result<()>) -> io::Result<()> {
    let mut content: Box<dyn Read> = match source {
        Source::File(path) => Box::new(File::open(path)?),
        Source::Memory(bytes) => Box::new(io::Cursor::new(bytes)),
    };
    let mut digest = Some(digest);
    loop {
        let mut data = Vec::new();
        let length = content.by_ref().take(CHUNK_BYTES).read_to_end(&mut data)?;
        send(BlobChunk { digest: digest.take(), data: data.into() })?;
        if (length as u64) < CHUNK_BYTES {
            return Ok(());
        }
    }
}

/// Room in the cache, which is given back unless the blob is kept.
struct Arriving {
    blobs: Arc<Blobs>,
    digest: Digest,
    /// `None` once it is in the cache.
    file: Option<NamedTempFile>,
    hash: Sha256,
    received: u64,
}

impl Drop for Arriving {
    fn drop(&mut self) {
        if self.file.is_some() {
            self.blobs.release(self.digest.size);
        }
    }
}

/// Puts a stream of chunks into a cache.
pub struct Receiver {
    pub blobs: Arc<Blobs>,
    pub largest_blob: u64,
    /// The digests that must not be evicted to make room.
    pub pinned: Box<dyn Fn() -> HashSet<String> + Send>,
}

impl Receiver {
    /// When this returns, every blob is on the disk. After an error, those that came whole before it may be.
    pub async fn receive<E: From<Error>>(self, incoming: impl Stream<Item = Result<BlobChunk, E>>) -> Result<(), E> {
        let folder = self.blobs.folder().to_owned();
        let (sender, mut chunks) = mpsc::channel(CHUNKS_IN_FLIGHT);
        let writing = tokio::task::spawn_blocking(move || self.write(std::iter::from_fn(|| chunks.blocking_recv())));
        let mut incoming = std::pin::pin!(incoming);
        while let Some(chunk) = incoming.next().await {
            if sender.send(chunk?).await.is_err() {
                break;
            }
        }
        drop(sender);
        Ok(writing.await.map_err(|error| Error::Io(folder, error.into()))??)
    }

    fn write(&self, chunks: impl Iterator<Item = BlobChunk>) -> Result<(), Error> {
        let mut batch: Vec<Arriving> = Vec::new();
        for BlobChunk { digest, data } in chunks {
            if let Some(digest) = digest {
                if batch.len() == SYNCED_AT_ONCE {
                    self.keep(std::mem::take(&mut batch))?;
                }
                batch.push(self.begin(digest)?);
            }
            let blob = batch.last_mut().ok_or_else(|| Error::Invalid("the first chunk has no digest".into()))?;
            blob.received += data.len() as u64;
            if blob.received > blob.digest.size {
                return Err(mismatch(&blob.digest));
            }
            blob.hash.update(&data);
            blob.file.iter_mut().try_for_each(|file| file.write_all(&data)).map_err(at(self.blobs.folder()))?;
        }
        self.keep(batch)
    }

    fn begin(&self, digest: Digest) -> Result<Arriving, Error> {
        check_digest(&digest)?;
        if digest.size > self.largest_blob {
            return Err(Error::Invalid(format!(
                "a blob of {} bytes is over the limit of {}",
                digest.size, self.largest_blob
            )));
        }
        let file = NamedTempFile::new_in(self.blobs.partial()).map_err(at(self.blobs.folder()))?;
        self.blobs.reserve(digest.size, &self.pinned)?;
        Ok(Arriving { blobs: self.blobs.clone(), digest, file: Some(file), hash: Sha256::new(), received: 0 })
    }

    fn keep(&self, batch: Vec<Arriving>) -> Result<(), Error> {
        let folder = self.blobs.folder();
        for mut blob in batch {
            if blob.received != blob.digest.size || hex::encode(blob.hash.finalize_reset()) != blob.digest.sha256 {
                return Err(mismatch(&blob.digest));
            }
            blob.file.iter().try_for_each(|file| file.as_file().sync_all()).map_err(at(folder))?;
            if self.blobs.find(&blob.digest).is_err()
                && let Some(Err(failed)) = blob.file.take().map(|file| file.persist(self.blobs.path_of(&blob.digest)))
            {
                blob.file = Some(failed.file);
                return Err(at(folder)(failed.error));
            }
        }
        File::open(folder).and_then(|folder| folder.sync_all()).map_err(at(folder))
    }
}

fn mismatch(digest: &Digest) -> Error {
    Error::Invalid(format!(
        "the blob {} does not match its digest. If a file changed meanwhile, try again",
        digest.sha256
    ))
}
