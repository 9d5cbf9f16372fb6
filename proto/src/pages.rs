//! Snapshots of a browser's pages.

use std::sync::Arc;

use flakesift_core::browser::{
    Line, MOST_SNAPSHOTS, Replacement, Snapshot,
    page::{Element, Page},
};

use crate::{
    report::{meaning, word},
    v1, worker,
};

fn encode_stack(lines: Vec<Line>) -> v1::CallStack {
    v1::CallStack { lines: lines.into_iter().map(|Line { file, line }| v1::SourceLine { file, line }).collect() }
}

fn decode_stack(stack: v1::CallStack) -> Vec<Line> {
    stack.lines.into_iter().map(|v1::SourceLine { file, line }| Line { file, line }).collect()
}

impl From<&Page> for v1::Page {
    fn from(page: &Page) -> Self {
        let element = |Element { parent, tag, attributes, text }| v1::PageElement {
            parent,
            tag,
            attributes: attributes.into_iter().flat_map(<[String; 2]>::from).collect(),
            text,
        };
        let elements = page.elements().iter().cloned().map(element).collect();
        Self { url: page.url.clone(), test_id_attribute: page.test_id_attribute.clone(), elements }
    }
}

impl From<v1::Page> for Page {
    fn from(v1::Page { url, test_id_attribute, elements }: v1::Page) -> Self {
        let element = |v1::PageElement { parent, tag, attributes, text }| {
            let attributes = attributes.as_chunks().0.iter().map(|pair: &[String; 2]| pair.clone().into()).collect();
            Element { parent, tag, attributes, text }
        };
        Self::new(url, test_id_attribute, elements.into_iter().map(element).collect())
    }
}

impl From<Vec<Snapshot>> for v1::PageSnapshots {
    fn from(all: Vec<Snapshot>) -> Self {
        let mut pages: Vec<Arc<Page>> = Vec::new();
        let encode = |snapshot: Snapshot| {
            let has_page = snapshot.has_page();
            let Snapshot { locator, serial, usage, page, targets, error, waited_millis, was_awaited, is_early, stack } =
                snapshot;
            let at = pages.iter().position(|known| *known == page).unwrap_or(pages.len());
            pages.extend((has_page && at == pages.len()).then_some(page));
            let (usage, error, page, stack) =
                (word(usage), word(error), has_page.then_some(at as u32), Some(encode_stack(stack)));
            v1::PageSnapshot {
                locator,
                serial,
                usage,
                page,
                targets,
                error,
                waited_millis,
                was_awaited,
                is_early,
                stack,
            }
        };
        let snapshots = all.into_iter().map(encode).collect();
        Self { pages: pages.iter().map(|page| (&**page).into()).collect(), snapshots }
    }
}

impl From<v1::PageSnapshots> for Vec<Snapshot> {
    fn from(v1::PageSnapshots { pages, snapshots }: v1::PageSnapshots) -> Self {
        let pages: Vec<Arc<Page>> = pages.into_iter().map(|page| Arc::new(page.into())).collect();
        let decode = |v1::PageSnapshot {
                          locator,
                          serial,
                          usage,
                          page,
                          targets,
                          error,
                          waited_millis,
                          was_awaited,
                          is_early,
                          stack,
                      }| {
            Snapshot {
                locator,
                serial,
                usage: meaning(usage).unwrap_or_default(),
                page: page.and_then(|at| pages.get(at as usize).cloned()).unwrap_or_default(),
                targets,
                error: meaning(error),
                waited_millis,
                was_awaited,
                is_early,
                stack: stack.map(decode_stack).unwrap_or_default(),
            }
        };
        snapshots.into_iter().take(MOST_SNAPSHOTS).map(decode).collect()
    }
}

impl From<Replacement> for worker::Replacement {
    fn from(Replacement { locator, code, selector, is_in_frame, stacks }: Replacement) -> Self {
        Self { locator, code, selector, is_in_frame, stacks: stacks.into_iter().map(encode_stack).collect() }
    }
}

impl From<worker::Replacement> for Replacement {
    fn from(worker::Replacement { locator, code, selector, is_in_frame, stacks }: worker::Replacement) -> Self {
        Self { locator, code, selector, is_in_frame, stacks: stacks.into_iter().map(decode_stack).collect() }
    }
}
