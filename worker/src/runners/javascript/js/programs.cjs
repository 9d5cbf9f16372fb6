"use strict";
// What the preloaded scripts share: telling which test tool a process is, and hiding from the processes that it starts.

const { existsSync, realpathSync } = require("node:fs");
const Module = require("node:module");

const PROGRAMS = {
  jest: /\/(jest|jest-cli)\/bin\/jest\.js$/,
  vitest: /\/vitest\/vitest\.mjs$/,
  playwright: /\/(@playwright\/test|playwright)\/cli\.js$/,
};

/** The test tool that this process was started as, if any. */
function startedTool() {
  const [, program = "", first] = process.argv;
  const path = existsSync(program) ? realpathSync(program) : "";
  const [tool] = Object.entries(PROGRAMS).find(([, pattern]) => pattern.test(path)) ?? [];
  return tool === "playwright" && first !== "test" ? undefined : tool;
}

/** @param {string} option */
function dropNodeOption(option) {
  process.env.NODE_OPTIONS = process.env.NODE_OPTIONS?.replace(option, "").trim() ?? "";
  if (!process.env.NODE_OPTIONS) {
    delete process.env.NODE_OPTIONS;
  }
}

/** @param {(name: string, loaded: any) => unknown} change gives what `require` is to give */
function afterEachLoad(change) {
  const loader = /** @type {{ _load: (name: string, ...rest: unknown[]) => any }} */ (/** @type {unknown} */ (Module));
  const load = loader._load;
  loader._load = (name, ...rest) => change(name, load.call(Module, name, ...rest));
}

module.exports = { afterEachLoad, dropNodeOption, startedTool };
