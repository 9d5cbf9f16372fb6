"use strict";
// Stands in for the other file of a pair. Jest would fail a file without any test.

Reflect.get(globalThis, "test")?.todo("nothing");
