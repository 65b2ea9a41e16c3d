// Node handles a signal between callbacks, so never during an endless loop. A thread takes SIGINT
// instead, and has V8 abandon what the main thread is running if that does not answer.
"use strict";
const { Worker, isMainThread, parentPort, workerData } = require("node:worker_threads");

const ANSWER_WITHIN_MS = 300;

/** Resolves once the thread is waiting. */
function watchInterrupts(onInterrupt) {
  const answers = new Int32Array(new SharedArrayBuffer(4));
  const worker = new Worker(__filename, { workerData: answers, execArgv: [] });
  // The handler is otherwise there only during each wait, and a signal between two would be fatal.
  process.binding("contextify").startSigintWatchdog();
  return new Promise((resolve) => {
    worker.on("message", (message) => {
      if (message === "waiting") return resolve();
      Atomics.add(answers, 0, 1);
      Atomics.notify(answers, 0);
      onInterrupt();
    });
  });
}

function watch(answers) {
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
      const before = Atomics.load(answers, 0);
      parentPort.postMessage("interrupt");
      if (Atomics.wait(answers, 0, before, ANSWER_WITHIN_MS) === "timed-out") {
        session.connectToMainThread();
        session.post("Runtime.terminateExecution");
        Atomics.wait(answers, 0, before, ANSWER_WITHIN_MS);
        session.disconnect();
      }
    }
  }
}

if (!isMainThread) watch(workerData);
module.exports = { watchInterrupts };
