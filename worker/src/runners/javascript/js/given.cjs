"use strict";
// One start of a test tool under the command of `flakesift test`: where its events go, and what a rerun leaves out.

const { createHash } = require("node:crypto");
const { existsSync, readFileSync, writeFileSync } = require("node:fs");
const { join } = require("node:path");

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
dropNodeOption(`--require=${JSON.stringify(join(__dirname, "given-preload.cjs"))}`);
Object.assign(process.env, {
  FLAKESIFT_EVENTS: `${path}.events`,
  FLAKESIFT_ROOT: project,
  FLAKESIFT_GRACE: A_WEEK_SECONDS,
});

/** @type {{ done: string[], skipped: string[], again: string[] } | undefined} */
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
  const { done = [], skipped = [], again = [] } = rerun ?? {};
  const open = skipsWhenStopped ? [...again, ...skipped] : again;
  const [heard, unfinished] = [[...done, ...skipped, ...again], open].map((ids) => new Set(ids.map(moduleOf)));
  const left = files.filter((file) => !heard.has(nameOf(file)) || unfinished.has(nameOf(file)));
  const ours = `^(?=[^]*(?:${pattern ?? ""}))[^]*(?:${open.map(titlePattern).join("|")})$`;
  return { files: left, pattern: left.every((file) => heard.has(nameOf(file))) ? ours : pattern };
}

/** Only a whole run can meet a threshold of coverage, and one that stopped early has not shown that it does. */
const leaveNothingOutNextTime = () => writeFileSync(`${path}.whole`, "");

module.exports = { folder, leaveNothingOutNextTime, rerun, whatIsLeft };
