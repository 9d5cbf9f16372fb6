// A set-up file that holds the tests of a pair until their set time.

import { beforeAll, expect } from "vitest";

import { meet } from "./meeting.cjs";

beforeAll(() => meet(expect.getState().testPath ?? ""), 0);
