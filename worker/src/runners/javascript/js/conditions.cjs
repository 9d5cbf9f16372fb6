"use strict";
// The conditions of a provoked run that only code inside the tests' own context can bring about.

const { createHash } = require("node:crypto");

const { FLAKESIFT_CONDITION: condition, FLAKESIFT_SEED: seed } = process.env;
const BYTES = 6;

/** How often each test runs again. */
const repeats = condition === "twice" ? 1 : 0;

/** @param {Math} math */
function seedGenerator(math) {
  let draws = 0;
  if (condition === "random-seed") {
    math.random = () => createHash("sha256").update(`${seed} ${draws++}`).digest().readUIntBE(0, BYTES) / 256 ** BYTES;
  }
}

module.exports = { repeats, seedGenerator };
