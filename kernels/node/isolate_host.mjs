// Runs in workerd, and hands each request to a new isolate.
import { WorkerEntrypoint } from "cloudflare:workers";
import guest from "guest";

/** workerd calls this once an isolate has nothing left to do. The isolate never learns the id. */
export class Finished extends WorkerEntrypoint {
  tail() {
    console.log(this.ctx.props.id);
  }
}

export default {
  fetch(request, env, ctx) {
    const id = new URL(request.url).pathname.slice(1);
    // With no name, it is not kept for another request.
    const isolate = env.LOADER.get(null, () => ({
      compatibilityDate: "2025-12-01",
      // Needed to compile WebAssembly too. The wall is the sandbox, not a ban on eval.
      compatibilityFlags: ["allow_insecure_inefficient_logged_eval"],
      allowExperimental: true,
      mainModule: "guest.js",
      modules: { "guest.js": guest },
      tails: [ctx.exports.Finished({ props: { id } })],
    }));
    return isolate.getEntrypoint().fetch("http://isolate/", { method: "POST", body: request.body });
  },
};
