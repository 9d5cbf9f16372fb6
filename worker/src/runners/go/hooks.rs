//! Lays hooks over Go's standard library, by which a provoked run delays goroutines, shifts the clock and holds seeds.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

const RUNTIME: &str = include_str!("inject/flakesift_runtime.go.in");

enum Edit {
    After(&'static str, &'static str),
    Instead(&'static str, &'static str),
}
use Edit::{After, Instead};

const OWN_DRAWS: Edit = Instead(
    "//go:linkname runtime_rand runtime.rand\nfunc runtime_rand() uint64",
    "func runtime_rand() uint64 { return flakesift.FlakesiftDraw() }",
);

/// Outside the runtime, that is imported as `flakesift`.
const EDITS: [(&str, &[Edit]); 14] = [
    ("runtime/alg.go", &[Instead("bootstrapRand()", "flakesiftHashKey(i)")]),
    (
        "runtime/rand.go",
        &[After(
            "\nfunc rand() uint64 {",
            "if flakesiftOrder != 0 && getg() == getg().m.curg { return flakesiftNext(&flakesiftOrder) }
            return flakesiftRand() }\n//go:nosplit\nfunc flakesiftRand() uint64 {",
        )],
    ),
    (
        "runtime/chan.go",
        &[
            After("func chansend1(c *hchan, elem unsafe.Pointer) {", r#"FlakesiftStall("line")"#),
            Instead("chansend(c, elem, true, ", "flakesiftSend(c, elem, "),
            After("func selectnbsend(c *hchan, elem unsafe.Pointer) (selected bool) {", r#"FlakesiftStall("line")"#),
            After("func closechan(c *hchan) {", r#"FlakesiftStall("line")"#),
            After("goready(gp, 3)\n\t}", r#"; FlakesiftStall("after")"#),
            After("chanrecv(c, elem, true)", r#"; FlakesiftStall("after")"#),
        ],
    ),
    (
        "runtime/select.go",
        &[
            After("nsends, nrecvs int, block bool) (int, bool) {", r#"FlakesiftStall("line")"#),
            After("\nretc:", r#"if block { FlakesiftStall("after") }"#),
        ],
    ),
    (
        "runtime/proc.go",
        &[
            After("func newproc(fn *funcval) {", "fn = flakesiftStart(fn)"),
            After("\t\tif mainStarted {\n\t\t\twakep()\n\t\t}\n\t})", r#"; FlakesiftStall("after")"#),
        ],
    ),
    (
        "runtime/time.go",
        &[After(
            "func timeSleep(ns int64) {",
            r#"FlakesiftStall("timer"); FlakesiftSleep(ns) }; func FlakesiftSleep(ns int64) {"#,
        )],
    ),
    (
        "time/sleep.go",
        &[After(
            "func when(d Duration) int64 {",
            r#"if d > 0 && d < 1<<62 { d += Duration(flakesift.FlakesiftLateness("timer")) }"#,
        )],
    ),
    (
        "time/time.go",
        &[After(
            "\nfunc Now() Time {",
            r#"t := FlakesiftNow(); flakesift.FlakesiftStall("clock")
            if flakesift.FlakesiftShift == 0 || t.Unix() < 1e9 { return t }
            shifted := t.Add(Duration(flakesift.FlakesiftShift))
            if shifted.wall&hasMonotonic != 0 { shifted.ext = t.ext }
            return shifted }; func FlakesiftNow() Time {"#,
        )],
    ),
    ("sync/mutex.go", &[After("func (m *Mutex) Lock() {", r#"flakesift.FlakesiftStall("line")"#)]),
    ("sync/rwmutex.go", &[After("func (rw *RWMutex) RLock() {", r#"flakesift.FlakesiftStall("line")"#)]),
    (
        "sync/waitgroup.go",
        &[
            After("func (wg *WaitGroup) Done() {", r#"flakesift.FlakesiftStall("line")"#),
            After("\twg.Add(-1)", r#"; flakesift.FlakesiftStall("after")"#),
        ],
    ),
    ("math/rand/rand.go", &[OWN_DRAWS]),
    ("math/rand/v2/rand.go", &[OWN_DRAWS]),
    ("math/rand/rng.go", &[After("func (rng *rngSource) Seed(seed int64) {", "seed = flakesift.FlakesiftSeed(seed)")]),
];

/// Nothing if the source lacks a place for one of the edits.
fn edited(mut source: String, edits: &[Edit], is_runtime: bool) -> Option<String> {
    for edit in edits {
        let (old, new) = match edit {
            After(old, added) => (old, format!("{old}{added}")),
            Instead(old, new) => (old, (*new).to_owned()),
        };
        source = source.contains(old).then(|| source.replace(old, &new))?;
    }
    let clause = source.find("\npackage ")? + 1;
    let end = clause + source[clause..].find('\n')?;
    source.insert_str(end, if is_runtime { "" } else { r#"; import flakesift "runtime""# });
    Some(source)
}

/// Writes the edited files into `folder`, and gives them by the paths that they stand for. Nothing for a release of Go
/// whose library differs from those that are known.
pub fn write(go_root: &Path, folder: &Path) -> Option<BTreeMap<PathBuf, PathBuf>> {
    let library = go_root.join("src");
    let of_file = |(file, edits): &(&'static str, &[Edit])| {
        Some((*file, edited(fs::read_to_string(library.join(file)).ok()?, edits, file.starts_with("runtime/"))?))
    };
    let sources = EDITS.iter().map(of_file).chain([Some(("runtime/flakesift.go", RUNTIME.to_owned()))]);
    let write = |source: Option<(&str, String)>| {
        let (file, text) = source?;
        let path = folder.join(file.replace('/', "-"));
        fs::write(&path, text).ok().map(|()| (library.join(file), path))
    };
    fs::create_dir_all(folder).ok()?;
    sources.map(write).collect()
}
