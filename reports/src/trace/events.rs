//! Gathers the lines of a trace into the test's calls.

use std::collections::HashMap;

use flakesift_core::browser::{Line, Usage, failure::awaited};
use serde::Deserialize;
use serde_json::{Value, value::RawValue};

use super::dom::Dom;

const MOST_CALLS: usize = 100_000;
const MOST_LINES_OF_A_STACK: usize = 8;
const MOST_LOG_BYTES: usize = 4000;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Event<'a> {
    #[serde(rename = "type")]
    kind: String,
    call_id: String,
    title: String,
    api_name: String,
    browser_name: String,
    test_id_attribute_name: Option<String>,
    wall_time: f64,
    start_time: f64,
    end_time: f64,
    method: String,
    params: Parameters,
    message: String,
    error: Option<Value>,
    stack: Value,
    #[serde(borrow)]
    snapshot: Option<FrameSnapshot<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Parameters {
    selector: Value,
    expression: Value,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct FrameSnapshot<'a> {
    call_id: String,
    phase: String,
    snapshot_name: String,
    frame_id: String,
    frame_url: String,
    is_main_frame: bool,
    #[serde(borrow)]
    html: Option<&'a RawValue>,
}

/// The page at one moment.
#[derive(Default)]
pub(super) struct Moment {
    pub url: String,
    /// The main frame's is first.
    pub tops: Vec<usize>,
}

/// One that has a selector.
#[derive(Default)]
pub(super) struct Call {
    pub id: String,
    pub selector: String,
    /// As its log shows it.
    pub locator: Option<String>,
    pub usage: Usage,
    pub began: f64,
    pub ended: Option<f64>,
    pub error: Option<String>,
    pub log: String,
    /// The element that its log shows last.
    pub preview: String,
    /// Before it, as it acts, and after it.
    pub moments: [Option<Moment>; 3],
    pub stack: Vec<Line>,
}

#[derive(Default)]
pub(super) struct Recording {
    pub title: String,
    pub browser: String,
    pub project: Option<String>,
    pub test_id_attribute: Option<String>,
    pub unix_millis: u64,
    /// When its body was over, on the clock of its calls.
    pub ended: Option<f64>,
    /// The test's own.
    pub errors: Vec<String>,
    pub calls: Vec<Call>,
    pub dom: Dom,
    positions: HashMap<String, usize>,
}

fn usage(method: &str, expression: &str) -> Usage {
    match method {
        "textContent" | "innerText" | "innerHTML" => Usage::Reading,
        "expect" if ["text", "accessible", "aria"].iter().any(|word| expression.contains(word)) => Usage::Reading,
        "expect" | "waitForSelector" => Usage::Presence,
        _ => Usage::Action,
    }
}

impl Recording {
    /// A line that cannot be read is passed over, as the last one of a test that was killed may be.
    pub fn add_line(&mut self, line: &[u8]) {
        let Ok(event) = serde_json::from_slice::<Event>(line) else { return };
        let call = self.positions.get(&event.call_id).map(|&at| &mut self.calls[at]);
        match (&*event.kind, call) {
            ("context-options", _) => {
                for (own, given) in [(&mut self.title, event.title), (&mut self.browser, event.browser_name)] {
                    own.extend(own.is_empty().then_some(given));
                }
                self.test_id_attribute = self.test_id_attribute.take().or(event.test_id_attribute_name);
                self.unix_millis = self.unix_millis.max(event.wall_time as u64);
            }
            ("before", _) if event.title == "After Hooks" || event.api_name == "After Hooks" => {
                self.ended = Some(event.start_time)
            }
            ("before", _) => self.begin(event),
            ("log", Some(call)) => {
                call.locator = call.locator.take().or_else(|| Some(awaited(&event.message)?.0.to_owned()));
                if let Some((_, preview)) = event.message.split_once("resolved to ") {
                    preview.trim_start_matches("visible ").clone_into(&mut call.preview);
                }
                call.log.extend((call.log.len() < MOST_LOG_BYTES).then(|| format!("\n  - {}", event.message.trim())));
            }
            ("after", Some(call)) => {
                call.ended = Some(event.end_time);
                call.error = event.error.map(|error| error["message"].as_str().unwrap_or_default().to_owned());
            }
            ("error", _) if self.errors.len() < MOST_LINES_OF_A_STACK => self.errors.push(event.message),
            ("frame-snapshot", _) => event.snapshot.into_iter().for_each(|snapshot| self.add_snapshot(snapshot)),
            _ => {}
        }
    }

    fn begin(&mut self, Event { call_id, start_time, method, params, stack, .. }: Event) {
        let project = stack[0]["file"].as_str().and_then(|file| file.strip_prefix("project#"));
        self.project = self.project.take().or(project.map(str::to_owned));
        let Some(selector) = params.selector.as_str().filter(|_| self.calls.len() < MOST_CALLS) else { return };
        self.positions.insert(call_id.clone(), self.calls.len());
        let usage = usage(&method, params.expression.as_str().unwrap_or_default());
        self.calls.push(Call {
            id: call_id,
            selector: selector.to_owned(),
            usage,
            began: start_time,
            ..Call::default()
        });
    }

    fn add_snapshot(&mut self, snapshot: FrameSnapshot) {
        // One that is too deep to read still counts for the references of later ones.
        let html = snapshot.html.and_then(|html| serde_json::from_str(html.get()).ok()).unwrap_or_default();
        let top = self.dom.add(&snapshot.frame_id, &html);
        let phase = match snapshot.snapshot_name.split_once('@').map_or(&*snapshot.phase, |(phase, _)| phase) {
            "before" => 0,
            "after" => 2,
            _ => 1,
        };
        let Some((top, &call)) = top.zip(self.positions.get(&snapshot.call_id)) else { return };
        let moment = self.calls[call].moments[phase].get_or_insert_default();
        moment.tops.insert(if snapshot.is_main_frame { 0 } else { moment.tops.len() }, top);
        if snapshot.is_main_frame {
            moment.url = snapshot.frame_url;
        }
    }

    /// Takes the file that has where each call was made. Its calls must have been added.
    pub fn add_stacks(&mut self, json: &[u8]) {
        let all: Value = serde_json::from_slice(json).unwrap_or_default();
        for entry in all["stacks"].as_array().into_iter().flatten() {
            let id = entry[0].as_str().map_or_else(|| format!("call@{}", entry[0]), str::to_owned);
            let line = |frame: &Value| {
                let file = all["files"].get(usize::try_from(frame[0].as_u64()?).ok()?)?.as_str()?.to_owned();
                Some(Line { file, line: frame[1].as_u64()?.try_into().ok()? })
            };
            if let Some(&call) = self.positions.get(&id) {
                self.calls[call].stack =
                    entry[1].as_array().into_iter().flatten().filter_map(line).take(MOST_LINES_OF_A_STACK).collect();
            }
        }
    }
}
