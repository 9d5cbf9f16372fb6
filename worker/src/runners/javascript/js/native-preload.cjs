"use strict";
// Loaded into every Node.js process of the project's own command. In the test tool, it adds our listener, or else
// writes down how the tool was started and ends it.

const { writeFileSync } = require("node:fs");
const Module = require("node:module");
const os = require("node:os");

const { afterEachLoad, dropNodeOption, startedTool } = require("./programs.cjs");

const WATCHING = /^(--watch(All)?(=true)?|--ui|watch|dev)$/;

/**
 * @type {{ tool: string, preload: string, added?: string[], cores?: number, isWrapped?: boolean, recordTo?: string }}
 */
const { tool, preload, added = [], cores, isWrapped, recordTo } = JSON.parse(process.env.FLAKESIFT_NATIVE ?? "{}");

/**
 * Gives the arguments that the tool is to have.
 * @param {string[]} words
 */
function atStart(words) {
  // Neither the tests nor their own processes are to see any of this.
  dropNodeOption(preload);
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
  let hasStarted = false;
  afterEachLoad((name, loaded) => {
    if (hasStarted || !["jest", "jest-cli"].includes(name) || !loaded.run) return loaded;
    const run = (words = process.argv.slice(2), /** @type {unknown[]} */ ...others) => {
      const own = hasStarted ? words : atStart(words);
      hasStarted = true;
      return loaded.run(own, ...others);
    };
    return { __esModule: true, ...loaded, run };
  });
}

if (tool && startedTool() === tool) {
  process.argv.push(...atStart(process.argv.splice(2)));
} else if (isWrapped && tool === "jest") {
  awaitLibraryCall();
}
