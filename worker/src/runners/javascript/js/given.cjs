"use strict";
// One start of a test tool under the command of `flakesift test`: where its events go, and what a rerun leaves out.

const { createHash } = require("node:crypto");
const { existsSync, readFileSync, statSync, writeFileSync } = require("node:fs");
const { isAbsolute, join } = require("node:path");

const { dropNodeOption } = require("./programs.cjs");

const A_WEEK_SECONDS = 604800;

/** @type {{ project: string, folder: string }} */
const { project, folder } = JSON.parse(readFileSync(join(__dirname, "run.json"), "utf8"));

/** @returns {string} the path of this invocation's files, without an ending */
function begin() {
  const name = createHash("sha256").update(JSON.stringify([process.cwd(), process.argv])).digest("hex");
  for (let serial = 0; ; serial++) {
    const path = join(folder, `${name}-${serial}`);
    try {
      writeFileSync(`${path}.events`, "", { flag: "wx" });
      return path;
    } catch (error) {
      if (Object(error).code !== "EEXIST") throw error;
    }
  }
}

const path = begin();

function tellVariables() {
  try {
    writeFileSync(`${path}.variables`, JSON.stringify(Object.entries(process.env)));
  } catch {
    // A test may have emptied the temporary folder, which must not fail its command.
  }
}

tellVariables();
// The project's settings may add some.
process.on("exit", tellVariables);
dropNodeOption(`--require=${JSON.stringify(join(__dirname, "given-preload.cjs"))}`);
Object.assign(process.env, {
  FLAKESIFT_EVENTS: `${path}.events`,
  FLAKESIFT_ROOT: project,
  FLAKESIFT_GRACE: A_WEEK_SECONDS,
});

/** @type {{ done: string[], skipped: string[], again: string[], apart: string[], is_whole: boolean } | undefined} */
const rerun = existsSync(`${path}.rerun`) ? JSON.parse(readFileSync(`${path}.rerun`, "utf8")) : undefined;

/** @param {string} id */
const moduleOf = (id) => id.split("::")[0];

/**
 * An id has `::` between its titles, a space for a control character, and perhaps a number after a namesake's title.
 * @param {string} id
 */
function titlePattern(id) {
  const title = id.slice(moduleOf(id).length + 2).replace(/[\\^$.|?*+()[\]{}]/g, "\\$&");
  return title.replace(/ #\d+$/, "(?:$&)?").replaceAll(" ", "[^]").replaceAll("::", "(?: | > |::)");
}

/**
 * The files that are left to run. If all have run before, it also gives a pattern for the tests that are left in them.
 * @template File
 * @param {File[]} files
 * @param {(file: File) => string} nameOf
 * @param {{ skipsWhenStopped: boolean, pattern?: string }} settings `pattern` is the user's own
 * @returns {{ files: File[], pattern?: string }}
 */
function whatIsLeft(files, nameOf, { skipsWhenStopped, pattern }) {
  const { done = [], skipped = [], again = [], apart = [], is_whole: isWhole } = rerun ?? {};
  // The tests that a stop has skipped must meet what those before them in their file leave behind.
  const stopped = new Set(skipsWhenStopped ? skipped.map(moduleOf) : []);
  const isRepeated = (/** @type {string} */ id) => stopped.has(moduleOf(id)) && !apart.includes(id);
  const open = [...again, ...[...done, ...skipped].filter(isRepeated)];
  const [heard, unfinished] = [[...done, ...skipped, ...again], open].map((ids) => new Set(ids.map(moduleOf)));
  const left = files.filter((file) => isWhole || !heard.has(nameOf(file)) || unfinished.has(nameOf(file)));
  const anyOf = (/** @type {string[]} */ ids) => `[^]*(?:${ids.map(titlePattern).join("|") || "(?!)"})$`;
  const ours = `^(?=[^]*(?:${pattern ?? ""}))(?:${anyOf(open)}${isWhole ? `|(?!${anyOf(apart)})` : ""})`;
  // Without the pattern, a test that is done may stop the run again. So the files that have not run go first.
  left.sort((one, other) => Number(heard.has(nameOf(one))) - Number(heard.has(nameOf(other))));
  return { files: left, pattern: left.every((file) => heard.has(nameOf(file))) ? ours : pattern };
}

/**
 * Whether a reporter or a teardown has code that can fail the run. It may do so only once all tests have passed.
 * @param {unknown} file
 */
function mayFailTheRun(file) {
  const failing = /\b(getLastError|_setError|exitCode|process\.exit|expect|assert)\b/;
  if (typeof file !== "string" || !isAbsolute(file) || file.startsWith(__dirname)) return false;
  const source = statSync(file, { throwIfNoEntry: false })?.isFile() ? readFileSync(file, "utf8") : "";
  return failing.test(source) || (/\bthrow\b/.test(source) && !file.includes("node_modules"));
}

/** For a check that needs every test. Such a rerun keeps the project's reporters and its coverage. */
const repeatWholeNextTime = () => writeFileSync(`${path}.whole`, "");
const isPartial = rerun?.is_whole === false;

module.exports = { folder, isPartial, mayFailTheRun, repeatWholeNextTime, rerun, whatIsLeft };
