"use strict";
// Starts the files of a pair of tests at set times.

const { readFileSync, readdirSync, writeFileSync } = require("node:fs");
const { join } = require("node:path");
const { setTimeout: sleep } = require("node:timers/promises");

/** The other file never comes if the tool runs them in turn. */
const PATIENCE_MILLIS = 10_000;

/**
 * Waits for the other file, and then for this one's delay.
 * @param {string} path
 */
async function meet(path) {
  const folder = process.env.FLAKESIFT_MEETING;
  const lines = folder ? readFileSync(join(folder, "delays"), "utf8").trimEnd().split("\n") : [];
  const index = lines.findIndex((line) => line.slice(line.indexOf(" ") + 1) === path);
  if (folder && index >= 0) {
    writeFileSync(join(folder, String(index)), "");
    const deadline = performance.now() + PATIENCE_MILLIS;
    while (readdirSync(folder).length <= lines.length && performance.now() < deadline) {
      await sleep(1);
    }
    await sleep(parseInt(lines[index]) / 1000);
  }
}

module.exports = { meet };
