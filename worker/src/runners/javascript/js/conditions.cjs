"use strict";
// The conditions of a provoked run that only code inside the tests' own context can bring about.

const { createHash } = require("node:crypto");

const { FLAKESIFT_CONDITION: condition, FLAKESIFT_SEED: seed, FLAKESIFT_IS_CONTROL: isControl } = process.env;
const BYTES = 6;
/** Of each kind. A test's later ones are no places. */
const MOST_PLACES = 16;
/** A reading of the clock that is closer than this to a timer's start or end is taken to measure that timer. */
const NEAR_MILLIS = 15;

/** How often each test runs again. */
const repeats = condition === "twice" ? 1 : 0;

const [millis, isOfStarts, number] = ["MILLIS", "IS_OF_STARTS", "NUMBER"].map((name) =>
  Number(process.env[`FLAKESIFT_DELAY_${name}`] ?? 0),
);
/** The place that is late. None has a line, since finding that takes longer than many a timer. */
const chosen = process.env.FLAKESIFT_DELAY_PLACE || `${isOfStarts ? "timer" : "after"}  ${number + 1}`;
const never = new Int32Array(new SharedArrayBuffer(4));

/** @type {{ uses: Set<string>, places: string[], times: Record<string, number> } | undefined} */
let test;
const watched = new WeakSet();

/**
 * An event loop keeps its timers in order, so only a stall of the whole loop can really happen.
 * @param {"timer" | "after"} kind
 */
function stall(kind) {
  if (!test || condition !== "delays") return;
  test.uses.add("timing");
  test.times[kind] = (test.times[kind] ?? 0) + 1;
  const place = `${kind}  ${test.times[kind]}`;
  if (test.times[kind] <= MOST_PLACES && (place === chosen || millis === 0)) {
    test.places.push(place);
    Atomics.wait(never, 0, 0, millis);
  }
}

/** @param {typeof globalThis} global */
function watchTime(global) {
  const { Date: RealDate, performance } = global;
  const realNow = RealDate.now;
  // `due` is what the next reading is to show, after a timer that is to seem early.
  let [shift, lastReading, due] = [0, 0, 0];
  const now = () => {
    if (!test) return realNow() + shift;
    const isFirst = !test.uses.has("clock");
    test.uses.add("clock");
    const late = realNow() + shift - due;
    if (due > 0 && late < NEAR_MILLIS && due >= lastReading) {
      shift -= late;
    }
    [lastReading, due] = [realNow() + shift, 0];
    if (isFirst && condition === "second" && !isControl) {
      const last = Math.floor(lastReading / 1000) * 1000 + 999;
      [shift, lastReading] = [shift + last + 1 - lastReading, last];
    }
    const reading = lastReading;
    stall("after");
    return reading;
  };
  RealDate.now = now;
  global.Date = new Proxy(RealDate, {
    construct: (target, given, subclass) => Reflect.construct(target, given.length > 0 ? given : [now()], subclass),
  });
  RealDate.prototype.constructor = global.Date;
  if (condition === "delays" && performance) {
    const apply = (/** @type {() => number} */ target) => [target.call(performance), stall("after")][0];
    Reflect.set(performance, "now", new Proxy(performance.now, { apply }));
  }
  /** @type {ProxyHandler<any>["apply"]} */
  const apply = (target, self, [callback, delay, ...rest]) => {
    stall("timer");
    const isMeasured = condition === "early-timers" && !isControl && delay > 1 && typeof callback === "function";
    if (!isMeasured || realNow() + shift - lastReading > NEAR_MILLIS) {
      return Reflect.apply(target, self, [callback, delay, ...rest]);
    }
    const early = lastReading + Math.floor(delay) - 1;
    /** @type {ProxyHandler<any>["apply"]} */
    const fire = (own, ...call) => ((due = early), Reflect.apply(own, ...call));
    return Reflect.apply(target, self, [new Proxy(callback, { apply: fire }), delay, ...rest]);
  };
  global.setTimeout = new Proxy(global.setTimeout, { apply });
  global.setInterval = new Proxy(global.setInterval, { apply });
}

/** @param {Math} math */
function seedGenerator(math) {
  let draws = 0;
  if (condition === "random-seed") {
    math.random = () => createHash("sha256").update(`${seed} ${draws++}`).digest().readUIntBE(0, BYTES) / 256 ** BYTES;
  }
}

/**
 * The framework must have taken the real clock and timers for itself by now.
 * @param {typeof globalThis} global
 */
function watch(global) {
  if (["delays", "second", "early-timers"].includes(condition ?? "") && !watched.has(global.Math)) {
    watched.add(global.Math);
    const { random } = global.Math;
    global.Math.random = () => (test?.uses.add("random"), random());
    watchTime(global);
  }
}

function beginTest() {
  test = { uses: new Set(), places: [], times: {} };
}

/** Gives the test's activity, if the run is to report that. */
function endTest() {
  const activity = condition === "delays" && test ? { uses: [...test.uses], places: test.places } : undefined;
  test = undefined;
  return activity;
}

module.exports = { beginTest, endTest, repeats, seedGenerator, watch };
