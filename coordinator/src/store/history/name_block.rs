//! The names of one block of tests. For each test those are its runner's id, its name in reports and its file.

use prost::Message;

use super::{Fallible, records::NamesRecord};

const PARTS: usize = 3;

/// One text, which is far quicker to make than a string for each name.
#[derive(Default)]
pub(super) struct NameBlock {
    text: String,
    /// Of each part.
    ends: Vec<usize>,
}

impl NameBlock {
    /// Replaces its names, and keeps its memory.
    pub fn decode(&mut self, bytes: &[u8]) -> Fallible<()> {
        let NamesRecord { rests, shared_lengths, rest_lengths } = NamesRecord::decode(bytes)?;
        let (mut rests, damaged) = (&*rests, "a block of names is damaged");
        self.text.clear();
        self.ends.clear();
        for (at, (shared, length)) in shared_lengths.into_iter().zip(rest_lengths).enumerate() {
            let start = at.checked_sub(PARTS).map_or(0, |before| self.start_of(before));
            let shared = Some(start..start + shared as usize).filter(|range| self.text.get(range.clone()).is_some());
            let (rest, later) = rests.split_at_checked(length as usize).ok_or(damaged)?;
            self.text.extend_from_within(shared.ok_or(damaged)?);
            self.text.push_str(rest);
            self.ends.push(self.text.len());
            rests = later;
        }
        Ok(())
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut record = NamesRecord::default();
        for at in 0..self.ends.len() {
            let (part, before) = (self.part(at), at.checked_sub(PARTS).map_or("", |before| self.part(before)));
            let shared = part.floor_char_boundary(part.bytes().zip(before.bytes()).take_while(|(a, b)| a == b).count());
            record.rests.push_str(&part[shared..]);
            record.shared_lengths.push(shared as u32);
            record.rest_lengths.push((part.len() - shared) as u32);
        }
        record.encode_to_vec()
    }

    pub fn count(&self) -> u32 {
        (self.ends.len() / PARTS) as u32
    }

    pub fn may_have(&self, part: &str) -> bool {
        self.text.contains(part)
    }

    fn start_of(&self, part: usize) -> usize {
        part.checked_sub(1).and_then(|before| self.ends.get(before)).copied().unwrap_or(0)
    }

    fn part(&self, at: usize) -> &str {
        self.text.get(self.start_of(at)..self.start_of(at + 1)).unwrap_or_default()
    }

    pub fn get(&self, test: u32) -> [&str; PARTS] {
        std::array::from_fn(|at| self.part(test as usize * PARTS + at))
    }

    /// The test keeps its number, which no other gets.
    pub fn clear(&mut self, test: u32) {
        for at in (test as usize * PARTS..self.ends.len()).take(PARTS) {
            let (start, length) = (self.start_of(at), self.part(at).len());
            self.text.replace_range(start..start + length, "");
            self.ends[at..].iter_mut().for_each(|end| *end -= length);
        }
    }

    /// Puts each of `parts` where the test has none. `test` may be the next.
    pub fn fill(&mut self, test: u32, parts: [&str; PARTS]) {
        self.ends.resize(self.ends.len().max((test as usize + 1) * PARTS), self.text.len());
        for (at, part) in (test as usize * PARTS..).zip(parts) {
            if self.part(at).is_empty() {
                self.text.insert_str(self.start_of(at), part);
                self.ends[at..].iter_mut().for_each(|end| *end += part.len());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_that_start_alike_come_back_whole() {
        let mut block = NameBlock::default();
        for (test, parts) in [(0, ["", "a.größe", "f"]), (1, ["a::grün", "", ""]), (0, ["a::größe", "other", ""])]
        {
            block.fill(test, parts);
        }
        let mut read = NameBlock::default();
        read.decode(&block.encode()).unwrap();
        assert_eq!([read.get(0), read.get(1)], [["a::größe", "a.größe", "f"], ["a::grün", "", ""]]);
    }
}
