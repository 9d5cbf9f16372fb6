"use strict";
// Loaded into every Node.js process of the project's own command. In the test tool, it adds our listener.

const { existsSync, realpathSync } = require("node:fs");
const { syncBuiltinESMExports } = require("node:module");
const os = require("node:os");

/** @type {Record<string, RegExp>} */
const PROGRAMS = {
  jest: /\/(jest|jest-cli)\/bin\/jest\.js$/,
  vitest: /\/vitest\/vitest\.mjs$/,
  playwright: /\/(@playwright\/test|playwright)\/cli\.js$/,
};
const WATCHING = /^(--watch(All)?(=true)?|--ui|watch|dev)$/;

/** @type {{ tool: string, preload: string, added: string[], cores?: number }} */
const { tool, preload, added, cores } = JSON.parse(process.env.FLAKESIFT_NATIVE ?? "{}");
const [, program = "", first] = process.argv;

if (existsSync(program) && PROGRAMS[tool]?.test(realpathSync(program)) && (tool !== "playwright" || first === "test")) {
  // Neither the tests nor their own processes are to see any of this.
  process.env.NODE_OPTIONS = process.env.NODE_OPTIONS?.replace(preload, "").trim() ?? "";
  if (!process.env.NODE_OPTIONS) {
    delete process.env.NODE_OPTIONS;
  }
  delete process.env.FLAKESIFT_NATIVE;
  const isWatching = (/** @type {string} */ word, /** @type {number} */ at) =>
    WATCHING.test(word) && (word.startsWith("-") || (at === 0 && tool === "vitest"));
  // Neither tool takes the same switch twice.
  const isReplaced = (/** @type {string} */ word) =>
    (word.startsWith("--") && word.includes("=") && added.includes(word)) ||
    word === "--run" || (/^--coverage(=|$)/.test(word) && added.some((ours) => ours.startsWith("--coverage")));
  const own = process.argv.splice(2).filter((word, at) => !isWatching(word, at) && !isReplaced(word));
  process.argv.push(...own, ...added);
  if (cores) {
    // Each tool chooses its number of workers by these, unless the project has set one.
    const [core] = os.cpus();
    Object.assign(os, { availableParallelism: () => cores, cpus: () => Array(cores).fill(core) });
    syncBuiltinESMExports();
  }
}
