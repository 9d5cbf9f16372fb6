"use strict";
// Loaded into every Node.js process of the project's own command. In the test tool, it adds our listener, or else
// writes down how the tool was started and ends it.

const { existsSync, realpathSync, writeFileSync } = require("node:fs");
const Module = require("node:module");
const os = require("node:os");

/** @type {Record<string, RegExp>} */
const PROGRAMS = {
  jest: /\/(jest|jest-cli)\/bin\/jest\.js$/,
  vitest: /\/vitest\/vitest\.mjs$/,
  playwright: /\/(@playwright\/test|playwright)\/cli\.js$/,
};
const WATCHING = /^(--watch(All)?(=true)?|--ui|watch|dev)$/;

/**
 * @type {{ tool: string, preload: string, added?: string[], cores?: number, isWrapped?: boolean, recordTo?: string }}
 */
const { tool, preload, added = [], cores, isWrapped, recordTo } = JSON.parse(process.env.FLAKESIFT_NATIVE ?? "{}");
const [, program = "", first] = process.argv;

/**
 * Gives the arguments that the tool is to have.
 * @param {string[]} words
 */
function atStart(words) {
  // Neither the tests nor their own processes are to see any of this.
  process.env.NODE_OPTIONS = process.env.NODE_OPTIONS?.replace(preload, "").trim() ?? "";
  if (!process.env.NODE_OPTIONS) {
    delete process.env.NODE_OPTIONS;
  }
  delete process.env.FLAKESIFT_NATIVE;
  if (recordTo) {
    writeFileSync(recordTo, JSON.stringify({ arguments: words, variables: process.env }));
    process.exit(1);
  }
  if (cores) {
    // Each tool chooses its number of workers by these, unless the project has set one.
    const [core] = os.cpus();
    Object.assign(os, { availableParallelism: () => cores, cpus: () => Array(cores).fill(core) });
    Module.syncBuiltinESMExports();
  }
  const isWatching = (/** @type {string} */ word, /** @type {number} */ at) =>
    WATCHING.test(word) && (word.startsWith("-") || (at === 0 && tool === "vitest"));
  // Neither tool takes the same switch twice.
  const isReplaced = (/** @type {string} */ word) =>
    (word.startsWith("--") && word.includes("=") && added.includes(word)) ||
    word === "--run" || (/^--coverage(=|$)/.test(word) && added.some((ours) => ours.startsWith("--coverage")));
  return [...words.filter((word, at) => !isWatching(word, at) && !isReplaced(word)), ...added];
}

/** A wrapper may call Jest as a library. */
function awaitLibraryCall() {
  const loader = /** @type {{ _load: (name: string, ...rest: unknown[]) => any }} */ (/** @type {unknown} */ (Module));
  const load = loader._load;
  let hasStarted = false;
  loader._load = (name, ...rest) => {
    const loaded = load.call(Module, name, ...rest);
    if (hasStarted || !["jest", "jest-cli"].includes(name) || !loaded.run) return loaded;
    const run = (words = process.argv.slice(2), /** @type {unknown[]} */ ...others) => {
      const own = hasStarted ? words : atStart(words);
      hasStarted = true;
      return loaded.run(own, ...others);
    };
    return { __esModule: true, ...loaded, run };
  };
}

if (existsSync(program) && PROGRAMS[tool]?.test(realpathSync(program)) && (tool !== "playwright" || first === "test")) {
  process.argv.push(...atStart(process.argv.splice(2)));
} else if (isWrapped && tool === "jest") {
  awaitLibraryCall();
}
