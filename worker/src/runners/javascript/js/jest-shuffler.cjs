"use strict";
// Shuffles Jest's files. It gives Jest no earlier times, by which that would run a few quick files in turn.

const { createHash } = require("node:crypto");

const Sequencer = require("./jest-sequencer.cjs");

/** @typedef {import("@jest/test-result").Test} File */

module.exports = class Shuffler extends Sequencer {
  /**
   * @override
   * @param {File[]} files
   */
  sort(files) {
    const seed = process.env.FLAKESIFT_SHUFFLE;
    const placed = files.map((file) => ({ file, place: createHash("sha256").update(seed + file.path).digest() }));
    return placed.sort((a, b) => a.place.compare(b.place)).map(({ file }) => file);
  }
};
