// Node handles a signal between callbacks, so never during an endless loop. A thread takes SIGINT
// instead, and has V8 abandon what the main thread is running if that does not answer.
"use strict";
const { Worker, isMainThread, parentPort, workerData } = require("node:worker_threads");

const ANSWER_WITHIN_MS = 300;
// A signal this soon may have been meant for the last cell. If not, the agent sends another.
const YOUNG_MS = 250;
// Where things are in the memory that the threads share.
const [ANSWERS, CELL, BEGAN_MS] = [0, 1, 2];

const shared = isMainThread ? new Int32Array(new SharedArrayBuffer(12)) : workerData;
const nowMs = () => Number(process.hrtime.bigint() / 1000000n) | 0;

/** With 0, none. */
function setRunningCell(count) {
  Atomics.store(shared, BEGAN_MS, nowMs());
  Atomics.store(shared, CELL, count);
}

const runningCell = () => Atomics.load(shared, CELL);

/** Resolves once the thread is waiting. */
function watchInterrupts(onInterrupt) {
  const worker = new Worker(__filename, { workerData: shared, execArgv: [] });
  // The handler is otherwise there only during each wait, and a signal between two would be fatal.
  process.binding("contextify").startSigintWatchdog();
  return new Promise((resolve) => {
    worker.on("message", (message) => {
      if (message === "waiting") return resolve();
      Atomics.add(shared, ANSWERS, 1);
      Atomics.notify(shared, ANSWERS);
      if (message === runningCell()) onInterrupt();
    });
  });
}

function interrupt(session) {
  const cell = runningCell();
  const answers = Atomics.load(shared, ANSWERS);
  const isAnswered = () => Atomics.wait(shared, ANSWERS, answers, ANSWER_WITHIN_MS) !== "timed-out";
  if (((nowMs() - Atomics.load(shared, BEGAN_MS)) | 0) < YOUNG_MS) return;
  parentPort.postMessage(cell);
  if (isAnswered() || cell !== runningCell()) return;
  session.connectToMainThread();
  session.post("Runtime.terminateExecution");
  isAnswered();
  session.disconnect();
}

function watch() {
  const vm = require("node:vm");
  const session = new (require("node:inspector").Session)();
  const never = new Int32Array(new SharedArrayBuffer(4));
  globalThis.wait = () => {
    parentPort.postMessage("waiting");
    Atomics.wait(never, 0, 0);
  };
  for (;;) {
    try {
      vm.runInThisContext("wait()", { breakOnSigint: true });
    } catch {
      interrupt(session);
    }
  }
}

if (!isMainThread) watch();
module.exports = { runningCell, setRunningCell, watchInterrupts };
