# workerd's configuration, for isolate.js.
using Workerd = import "/workerd/workerd.capnp";

const config :Workerd.Config = (
  services = [
    (name = "main", worker = (
      modules = [
        (name = "isolate_host.mjs", esModule = embed "isolate_host.mjs"),
        (name = "guest", text = embed "isolate_guest.mjs"),
      ],
      compatibilityDate = "2025-12-01",
      compatibilityFlags = ["experimental"],
      bindings = [(name = "LOADER", workerLoader = ())],
    )),
    # Where `fetch` may go is for the gateway to say, but nothing in the sandbox itself is a target.
    (name = "internet", network = (
      allow = ["0.0.0.0/0", "::/0"],
      deny = ["127.0.0.0/8", "0.0.0.0/8", "::1/128", "::/128"],
      tlsOptions = (trustBrowserCas = true),
    )),
  ],
  sockets = [(name = "main", http = (), service = "main")],
);
