//! The end of what a process prints.

use std::collections::VecDeque;

use tokio::io::{AsyncRead, AsyncReadExt};

const KEPT_BYTES: usize = 32 << 10;
const SHOWN_LINES: usize = 40;
const FEW_LINES: usize = 8;
const SHOWN_FRAMES: usize = 3;

#[derive(Default)]
pub struct Tail {
    bytes: VecDeque<u8>,
    pub closed: bool,
}

impl Tail {
    /// Safe to cancel.
    pub async fn read_from(&mut self, pipe: &mut (impl AsyncRead + Unpin)) {
        let mut chunk = [0; 16 << 10];
        let length = pipe.read(&mut chunk).await.unwrap_or(0);
        self.closed = length == 0;
        self.add(&chunk[..length]);
    }

    pub fn add(&mut self, bytes: &[u8]) {
        self.bytes.extend(bytes);
        self.bytes.drain(..self.bytes.len().saturating_sub(KEPT_BYTES));
    }

    pub async fn read_to_end(&mut self, pipe: &mut (impl AsyncRead + Unpin)) {
        while !self.closed {
            self.read_from(pipe).await;
        }
    }

    pub fn text(&mut self) -> String {
        String::from_utf8_lossy(self.bytes.make_contiguous()).into_owned()
    }

    pub fn last_lines(&mut self) -> String {
        let text = self.text();
        // A long stack would push out the message above it.
        let mut frames = 0;
        let is_shown = |line: &&str| {
            frames = if line.contains("\tat ") { frames + 1 } else { 0 };
            frames <= SHOWN_FRAMES
        };
        last_of(text.trim().lines().filter(is_shown), SHOWN_LINES)
    }
}

/// The last words of a process whose framework prints no stack.
pub fn few_last_lines(output: &str) -> String {
    last_of(output.trim().lines().filter(|line| !line.trim().is_empty()), FEW_LINES)
}

fn last_of<'a>(lines: impl Iterator<Item = &'a str>, most: usize) -> String {
    let lines: Vec<&str> = lines.collect();
    lines[lines.len().saturating_sub(most)..].join("\n")
}
