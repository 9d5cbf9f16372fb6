"use strict";
// Reports the globals, variables, mocks and timers that some tests have changed, and undoes chosen ones.

const { writeFileSync } = require("node:fs");

const { FLAKESIFT_INSPECTED: inspected, FLAKESIFT_RESTORE: restore = "", FLAKESIFT_CHANGES: file = "" } = process.env;
/** The globals whose own properties tests often replace. */
const HOLDERS = ["console", "Date", "Math", "JSON", "Intl", "process", "performance", "navigator", "localStorage"];
/** Fake timers replace these. */
const OF_TIMERS = /(set|clear)(Timeout|Interval|Immediate)|Date|performance|hrtime|nextTick|queueMicrotask|Frame|Intl/;

/**
 * @typedef {{ clearAllMocks(): unknown, resetAllMocks(): unknown, restoreAllMocks(): unknown }} Mocker
 * @typedef {{ owner: string, global: any, mocker: Mocker | null, useRealTimers(): unknown }} Context
 * @typedef {{ kind: string, name: string, how: string, owner: string, undo(): unknown }} Change
 */

/** @type {Context | undefined} */
let context;
/** @type {(() => Change[]) | undefined} */
let differences;
let isOver = inspected === undefined;

/** @param {Context} own `owner` is what a test calls the framework's helper. */
function inspect(own) {
  context = own;
}

/**
 * Gives what compares the object's own properties with those of now. It calls no getter.
 * @param {any} holder
 * @param {string} kind
 * @param {string} owner
 * @returns {() => Change[]}
 */
function remember(holder, kind, owner) {
  const before = Object.getOwnPropertyDescriptors(holder);
  return () => {
    const now = Object.getOwnPropertyDescriptors(holder);
    return [...new Set([...Object.keys(before), ...Object.keys(now)])].flatMap((key) => {
      const [old, own] = [before, now].map((all) => (Object.hasOwn(all, key) ? all[key] : undefined));
      if ((old && own && Object.is(old.value, own.value) && old.get === own.get) || /^_+(vi|cov)/i.test(key)) return [];
      const how = old ? (own ? "changed" : "removed") : "created";
      const undo = () => (old ? Reflect.defineProperty(holder, key, old) : Reflect.deleteProperty(holder, key));
      const isPatch = kind === "attribute" && typeof old?.value === "function";
      return [{ kind: isPatch ? "patch" : kind, name: owner ? `${owner}.${key}` : key, how, owner, undo }];
    });
  };
}

/** @param {Context} own */
function takePicture({ owner, global, mocker, useRealTimers }) {
  const areTimersFake = () => [global.setTimeout, global.Date].some((one) => one.clock || one.isFake || one.mock);
  const [wereFake, folder] = [areTimersFake(), process.cwd()];
  // Node loads some globals when they are first read, which would look like a change.
  const holders = HOLDERS.map((name) => [name, Reflect.get(global, name)]).filter(([, one]) => Object(one) === one);
  const parts = [
    remember(global.process.env, "variable", ""),
    remember(global, "attribute", "globalThis"),
    ...holders.map(([name, one]) => remember(one, "attribute", name)),
  ];
  /** @type {(kind: string, name: string, undo: () => unknown) => Change} */
  const change = (kind, name, undo) => ({ kind, name, how: "changed", owner, undo });
  return () => {
    const areFake = areTimersFake() && !wereFake;
    return [
      ...(areFake ? [change("patch", "the timers", useRealTimers)] : []),
      ...parts.flatMap((part) => part()).filter(({ name }) => !areFake || !OF_TIMERS.test(name)),
      ...(folder === process.cwd() ? [] : [change("working-folder", "cwd", () => process.chdir(folder))]),
      change("mocks", "calls", () => mocker?.clearAllMocks()),
      change("mocks", "spies", () => mocker?.restoreAllMocks()),
      change("mocks", "behaviour", () => mocker?.resetAllMocks()),
    ];
  };
}

/**
 * A block or a test begins. What a block sets up for the victim too is no leak.
 * @param {number} first The place of the first test inside that is left.
 * @param {number} last
 */
function reach(first, last) {
  if (isOver || !context) return;
  if (last < Number(inspected)) {
    differences ??= takePicture(context);
  } else if (first >= Number(inspected)) {
    isOver = true;
    const changes = differences?.() ?? [];
    changes.filter(({ kind, name }) => restore.includes(`\n${kind}\t${name}\n`)).forEach(({ undo }) => undo());
    writeFileSync(file, changes.map(({ kind, name, how, owner }) => `${kind}\t${name}\t${how}\t${owner}\t\n`).join(""));
  }
}

module.exports = { inspect, reach };
