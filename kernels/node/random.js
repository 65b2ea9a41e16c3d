// What a kernel does once its sandbox has been copied, so that no two copies draw the same numbers.
"use strict";
const crypto = require("node:crypto");
const fs = require("node:fs");
const path = require("node:path");

const ADDON = path.join(__dirname, "../../libhutch-join.so");
// As many as Node keeps ready.
const [CACHED_UUIDS, CACHED_INTEGERS] = [128, 1024];

/** V8's own generator cannot be seeded again. This is sfc32. */
function newGenerator() {
  const seed = new Int32Array(4);
  const source = fs.openSync("/dev/urandom");
  fs.readSync(source, seed);
  fs.closeSync(source);
  let [a, b, c, count] = seed;
  const next = () => {
    const sum = (a + b + count) | 0;
    count = (count + 1) | 0;
    a = b ^ (b >>> 9);
    b = (c + (c << 3)) | 0;
    c = (((c << 21) | (c >>> 11)) + sum) | 0;
    return sum;
  };
  return function random() {
    return ((next() >>> 5) * 2 ** 26 + (next() >>> 6)) / 2 ** 53;
  };
}

function reseed() {
  Math.random = newGenerator();
  process.dlopen({ exports: {} }, ADDON);
  for (let drawn = 0; drawn < CACHED_UUIDS; drawn++) crypto.randomUUID();
  for (let drawn = 0; drawn < CACHED_INTEGERS; drawn++) crypto.randomInt(2);
}

module.exports = { reseed };
