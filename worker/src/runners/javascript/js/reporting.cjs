"use strict";
// What the frameworks have in common: naming and ordering a file's tests, and telling the driver what happens.

// Taken now, since tests may mock these.
const { openSync, readFileSync, writeSync } = require("node:fs");
const { relative } = require("node:path");
const { inspect, stripVTControlCharacters } = require("node:util");
const { reach } = require("./inspecting.cjs");
const { stringify } = JSON;

const MOST_MESSAGE_CHARACTERS = 4000;
const CLOCK_ERROR_MILLIS = 2;

const root = (process.env.FLAKESIFT_ROOT ??= process.cwd());
const pipe = openSync(process.env.FLAKESIFT_EVENTS ?? "", "w");
const asked = process.env.FLAKESIFT_TESTS;

/** Each test's place, by its id. Undefined when the tests are to be listed. */
const order =
  asked === undefined
    ? undefined
    : new Map(readFileSync(asked, "utf8").split("\n").map((id, place) => [id, place]));

/** The tool's own command decides what runs, and how. */
const isWatching = Boolean(process.env.FLAKESIFT_WATCH);

/** @param {string} text */
const wellFormed = (text) => Buffer.from(text).toString();

/**
 * @param {string} event
 * @param {object} [fields]
 */
function send(event, fields) {
  const bytes = Buffer.from(`${stringify({ event, ...fields })}\n`);
  for (let written = 0; written < bytes.length; ) {
    written += writeSync(pipe, bytes, written);
  }
}

/**
 * @param {string} path
 * @param {string | undefined} project
 */
function moduleName(path, project) {
  return relative(root, path) + (project ? `[${project}]` : "");
}

/**
 * Gives what names a file in a project of Jest's. Projects that have the same name and run the same file are numbered.
 * @template {{ id: string, displayName?: { name: string } }} Config
 * @param {readonly { path: string, context: { config: Config } }[]} files
 * @returns {(path: string, config: Config) => string}
 */
function nameProjects(files) {
  /** @type {Map<string, string[]>} */
  const namesakes = new Map();
  // Jest gives its projects in no fixed order, and their ids depend on where the project is.
  const settingsOf = (/** @type {Config} */ config) => stringify({ ...config, id: "" });
  const projects = [...new Map(files.map(({ context: { config } }) => [config.id, config])).values()];
  for (const config of projects.sort((a, b) => (settingsOf(a) < settingsOf(b) ? -1 : 1))) {
    for (const { path } of files.filter((file) => file.context.config.id === config.id)) {
      const name = moduleName(path, config.displayName?.name);
      namesakes.set(name, [...(namesakes.get(name) ?? []), config.id]);
    }
  }
  return (path, { id, displayName }) => {
    const number = (namesakes.get(moduleName(path, displayName?.name))?.indexOf(id) ?? 0) + 1;
    return moduleName(path, number > 1 ? `${displayName?.name ?? "project"} ${number}` : displayName?.name);
  };
}

/**
 * The files that have a wanted test, each where its last one is. For a listing, all of them by name.
 * @template File
 * @param {readonly File[]} files
 * @param {(file: File) => string} nameOf
 * @returns {File[]}
 */
function arrangeFiles(files, nameOf) {
  const named = new Map(files.map((file) => [nameOf(file), file]));
  const places = new Map([...(order ?? [])].map(([id, place]) => [id.split("::")[0], place]));
  const wanted = [...places].sort((a, b) => a[1] - b[1]).map(([name]) => name);
  return (order ? wanted : [...named.keys()].sort()).flatMap((name) => named.get(name) ?? []);
}

/**
 * A file's blocks and tests, in the tool's own objects.
 * @template {{ name: string }} Node
 */
class Tree {
  /**
   * @param {string} module
   * @param {Node} top
   * @param {(node: Node) => Node[] | undefined} childrenOf Undefined for a test. The list is changed in place.
   */
  constructor(module, top, childrenOf) {
    this.module = module;
    this.top = top;
    this.childrenOf = childrenOf;
    /** @type {Map<Node, { id: string, groups: string[] }>} */
    this.tests = new Map();
    /** @type {Set<Node>} */
    this.ended = new Set();
    this.name(top, module, [], new Map());
  }

  /**
   * @param {Node} block
   * @param {string} path
   * @param {string[]} groups
   * @param {Map<string, number>} taken the ids so far, each with the last number that a namesake got
   */
  name(block, path, groups, taken) {
    this.childrenOf(block)?.forEach((child, index) => {
      const title = `${path}::${wellFormed(String(child.name)).replace(/\p{Cc}/gu, " ")}`;
      if (this.childrenOf(child)) {
        this.name(child, title, [...groups, `${groups.at(-1)}/${index}`], taken);
        return;
      }
      let id = title;
      while (taken.has(id)) {
        const copy = (taken.get(title) ?? 1) + 1;
        taken.set(title, copy);
        id = `${title} #${copy}`;
      }
      taken.set(id, 1);
      this.tests.set(child, { id, groups });
    });
  }

  /**
   * Lists the selected tests and leaves none to run, or leaves the wanted ones in their order.
   * @param {(test: Node) => boolean} isSelected
   */
  prepare(isSelected) {
    for (const [test, { id, groups }] of order ? [] : this.tests) {
      if (isSelected(test)) {
        send("test", { id, groups, module: this.module });
      }
    }
    if (!isWatching) {
      this.arrange(this.top);
    }
  }

  /**
   * @param {Node} node
   * @returns {number} The place of the last test inside, or -1.
   */
  arrange(node) {
    const children = this.childrenOf(node);
    if (!children) {
      return this.placeOf(node) ?? -1;
    }
    const placed = children.splice(0).map((child) => ({ child, place: this.arrange(child) }));
    const kept = placed.filter(({ place }) => place >= 0).sort((a, b) => a.place - b.place);
    kept.forEach(({ child }) => children.push(child));
    return kept.at(-1)?.place ?? -1;
  }

  /** @param {Node} test */
  placeOf(test) {
    return order?.get(this.tests.get(test)?.id ?? "\n");
  }

  /**
   * The wanted tests inside that have not ended.
   * @param {Node} node
   * @returns {Node[]}
   */
  left(node) {
    const isLeft = () => !this.ended.has(node) && this.placeOf(node) !== undefined;
    return this.childrenOf(node)?.flatMap((child) => this.left(child)) ?? (isLeft() ? [node] : []);
  }

  /**
   * A block is set up on behalf of its first test.
   * @param {Node} node
   */
  started(node) {
    const places = this.left(node).map((test) => this.placeOf(test) ?? 0);
    if (places.length > 0) {
      reach(places[0], places[places.length - 1]);
      send("start", { test: places[0] });
    }
  }

  /**
   * @param {Node} test
   * @param {"passed" | "failed" | "skipped"} status
   * @param {unknown} [error]
   */
  finished(test, status, error) {
    if (this.left(test).length > 0) {
      this.started(test);
      this.ended.add(test);
      send("end", { status, ...(status === "failed" ? describe(error) : {}) });
    } else if (status !== "skipped") {
      // It was not asked for, or this is a retry.
      send("start", { test: null });
    }
  }
}

/**
 * Its name, its message, and the first place in the project.
 * @param {unknown} thrown
 */
function describe(thrown) {
  const error = /** @type {Partial<Error>} */ (Object(thrown));
  const text = typeof error.message === "string" ? error.message : inspect(thrown);
  const frames = String(error.stack).split("\n").filter((line) => /^\s+at /.test(line));
  const frame = frames.find((line) => line.includes(`${root}/`) && !line.includes("node_modules"));
  const place = frame ? `\nat ${frame.split(`${root}/`)[1].replace(/\)$/, "")}` : "";
  const message = stripVTControlCharacters(text).slice(0, MOST_MESSAGE_CHARACTERS).trim() + place;
  return { type: wellFormed(String(error.name ?? "")), message: wellFormed(message) };
}

/**
 * @param {"uncollected" | "shared_failure"} event
 * @param {string} module
 * @param {unknown} error
 */
function reportOutsideTests(event, module, error) {
  const { type, message } = describe(error);
  send(event, { module, name: module, message: type ? `${type}: ${message}` : message });
}

/**
 * For the project's own command.
 * @param {string} id
 * @param {"passed" | "failed" | "skipped"} status
 * @param {unknown} error
 */
function reportOutcome(id, status, error) {
  send("outcome", { id, ending: { status, ...(status === "failed" ? describe(error) : {}) } });
}

/**
 * For the project's own command. The time between a file's tests goes to their hooks, so it counts as theirs.
 * @param {string} module
 * @param {{ start: number, end: number }} file in milliseconds since 1970, as all these times are
 * @param {{ id: string, start: number, duration: number }[]} tests
 */
function reportTimes(module, file, tests) {
  // The next file may start within the same millisecond.
  const last = Math.max(file.start, file.end - 0.1);
  const seconds = (/** @type {number} */ millis) => Math.min(Math.max(millis, file.start), last) / 1000;
  tests.sort((a, b) => a.start - b.start).forEach(({ id, start, duration }, index) => {
    const next = tests[index + 1]?.start ?? last;
    const end = start + duration > next + CLOCK_ERROR_MILLIS ? start + duration : next;
    send("ran", { id, host: module, start: seconds(index > 0 ? start : 0), end: seconds(end) });
  });
}

/** Every failure has been reported by now, so the exit status says nothing. */
function done() {
  send("done");
  process.on("exit", () => {
    process.exitCode = 0;
  });
}

module.exports = {
  Tree,
  arrangeFiles,
  describe,
  done,
  isWatching,
  moduleName,
  nameProjects,
  reportOutcome,
  reportOutsideTests,
  reportTimes,
  send,
};
