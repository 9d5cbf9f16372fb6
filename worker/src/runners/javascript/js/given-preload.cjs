"use strict";
// Loaded into every Node.js process of the command of `flakesift test`. In a test tool, it adds our listener to the
// project's own reporters. A rerun has only some tests, so it writes no report and measures no coverage.

const { join } = require("node:path");

const { afterEachLoad, startedTool } = require("./programs.cjs");

const TAKES_A_VALUE = /^--(reporters?|output|coverage\.\w+)$/;

const tool = require("node:worker_threads").isMainThread ? startedTool() : undefined;

/** @param {RegExp} flag */
function dropArguments(flag) {
  const words = process.argv.splice(2);
  const isValue = (/** @type {number} */ at) =>
    !words[at].startsWith("-") && flag.test(words[at - 1]) && TAKES_A_VALUE.test(words[at - 1]);
  process.argv.push(...words.filter((word, at) => !flag.test(word) && !isValue(at)));
}

if (tool === "vitest") {
  if (require("./given.cjs").isPartial) {
    dropArguments(/^--(reporters?|coverage|no-coverage)\b/);
    process.argv.push("--reporter=default", "--coverage.enabled=false");
  }
  process.argv.push(`--reporter=${join(__dirname, "vitest-given.mjs")}`);
} else if (tool === "playwright") {
  const { folder, rerun } = require("./given.cjs");
  process.env.PW_TEST_REPORTER = join(__dirname, "playwright-given.cjs");
  if (rerun) {
    dropArguments(/^--(reporter|output)\b/);
    process.argv.push("--reporter=dot", `--output=${join(folder, "results")}`);
  }
} else {
  // A wrapper may call Jest as a library, which always reads its settings by the same package.
  const unchanged = new Set(["jest-config", "@jest/reporters"]);
  afterEachLoad((name, loaded) => {
    if (unchanged.delete(name)) {
      Reflect.get(require("./jest-given.cjs"), name)(loaded);
    }
    return loaded;
  });
}
