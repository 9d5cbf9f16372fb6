"use strict";
// Shuffles Jest's files, or orders those of a pair. It gives Jest no earlier times, by which that would run a few
// quick files in turn.

const { createHash } = require("node:crypto");

const Sequencer = require("./jest-sequencer.cjs");

/** @typedef {import("@jest/test-result").Test} File */

module.exports = class Shuffler extends Sequencer {
  /**
   * @override
   * @param {File[]} files
   */
  sort(files) {
    const { FLAKESIFT_SHUFFLE: seed, FLAKESIFT_SUBJECT: subject } = process.env;
    if (subject) {
      // With its partner or without, the subject then runs in the first worker. One file alone would run in none.
      const filler = files.length === 1 ? [{ ...files[0], path: require.resolve("./jest-filler.cjs") }] : [];
      return [...files.sort((a, b) => Number(b.path === subject) - Number(a.path === subject)), ...filler];
    }
    const placed = files.map((file) => ({ file, place: createHash("sha256").update(seed + file.path).digest() }));
    return placed.sort((a, b) => a.place.compare(b.place)).map(({ file }) => file);
  }
};
