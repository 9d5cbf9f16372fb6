"use strict";
// Names Playwright's tests, and gives them in the order that was asked for. Playwright has no public way to set that.

const { readFileSync } = require("node:fs");
const { relative } = require("node:path");

/**
 * A suite or a test, with the private fields that are needed.
 * @typedef {object} Entry
 * @property {string} title
 * @property {string} type
 * @property {Entry} [parent]
 * @property {{ file: string }} [location]
 * @property {number} timeout
 * @property {number} retries
 * @property {string} expectedStatus
 * @property {Entry[]} [_entries]
 * @property {string} [_projectId]
 * @property {string} [_parallelMode]
 */

const root = (process.env.FLAKESIFT_ROOT ??= process.cwd());
const asked = process.env.FLAKESIFT_TESTS;
const order = new Map((asked ? readFileSync(asked, "utf8").split("\n") : []).map((id, place) => [id, place]));

/**
 * Its file, and then the blocks around it.
 * @param {Entry} test
 */
function surroundings(test) {
  const all = [];
  for (let above = test.parent; above && ["file", "describe"].includes(above.type); above = above.parent) {
    all.unshift(above);
  }
  return all;
}

/** @param {Entry} test */
function idOf(test) {
  const [file, ...blocks] = surroundings(test);
  const titles = [...blocks.filter((block) => block.title), test].map(({ title }) => title.replace(/\p{Cc}/gu, " "));
  const project = test._projectId ? `[${test._projectId}]` : "";
  return Buffer.from([relative(root, file?.location?.file ?? "") + project, ...titles].join("::")).toString();
}

/** @param {Entry} test */
const placeOf = (test) => order.get(idOf(test));

/**
 * The tests inside, with each suite where its last wanted test is.
 * @param {Entry} entry
 * @param {(test: Entry) => boolean} runsAnyway
 * @returns {{ tests: Entry[], place: number }}
 */
function arranged(entry, runsAnyway) {
  if (!entry._entries) {
    const place = placeOf(entry);
    return { tests: place !== undefined || runsAnyway(entry) ? [entry] : [], place: place ?? -1 };
  }
  const parts = entry._entries.map((inner) => arranged(inner, runsAnyway)).sort((a, b) => a.place - b.place);
  return { tests: parts.flatMap(({ tests }) => tests), place: parts.at(-1)?.place ?? -1 };
}

/**
 * The projects that set up or tear down others.
 * @param {{ dependencies: string[], teardown?: string }[]} projects
 */
const supporting = (projects) => new Set(projects.flatMap((own) => [...own.dependencies, own.teardown ?? []].flat()));

module.exports = { arranged, idOf, placeOf, supporting, surroundings };
