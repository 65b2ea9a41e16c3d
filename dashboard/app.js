// Chooses the view by the address. Each ends when its signal is aborted.
import { ask, isLoggedIn, logIn, logOut } from "./api.js";
import { h, tellTrouble } from "./dom.js";
import { listView } from "./list.js";
import { sandboxView } from "./sandbox.js";
import { templatesView } from "./templates.js";

function loginView(main) {
  const key = h("input", { type: "password", id: "key", required: true, autocomplete: "off" });
  const form = h(
    "form.card.login",
    {},
    h("h1", {}, "Log in"),
    h("label", { htmlFor: "key" }, "API key"),
    key,
    h("button", {}, "Log in"),
    h("p.quiet", {}, "On the server, ", h("code", {}, "hutch env"), " prints it as E2B_API_KEY."),
  );
  form.onsubmit = (event) => {
    event.preventDefault();
    logIn(key.value.trim()).catch((error) => tellTrouble(error.message));
  };
  main.append(form);
  key.focus();
}

let current = new AbortController();

function route() {
  current.abort();
  current = new AbortController();
  const { signal } = current;
  const main = h("main");
  const [page, id, tab] = location.hash.split("/").slice(1);
  const [toList, toTemplates] = document.querySelectorAll("nav a");

  tellTrouble("");
  document.querySelector("main").replaceWith(main);
  document.querySelector("nav").hidden = !isLoggedIn();
  toList.ariaCurrent = page === "templates" ? null : "page";
  toTemplates.ariaCurrent = page === "templates" ? "page" : null;
  if (!isLoggedIn()) return loginView(main);

  const about = ask("GET", "/hutch/v1/server", { signal });
  about.then(
    ({ tenant, version }) => (document.getElementById("who").textContent = `${tenant} · ${version}`),
    () => {},
  );
  if (page === "templates") return templatesView(main, signal, about);
  if (page === "sandboxes" && /^[a-z0-9]+$/.test(id ?? "")) return sandboxView(main, signal, id, tab);
  return listView(main, signal);
}

document.getElementById("log-out").onclick = logOut;
addEventListener("hashchange", route);
addEventListener("login", route);
route();
