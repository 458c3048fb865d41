// Signing in, and showing the page that the address names.

import { chat } from "./chat.js";
import { address, el, fill, form, labelled } from "./dom.js";
import { inbox, runs } from "./lists.js";
import { run } from "./run.js";
import { get, pause, Refusal, signIn } from "./server.js";

const PAGES = { inbox, runs, run, chat };
const SECTIONS = { inbox: "Inbox", runs: "Runs", chat: "Chat" };

const main = document.querySelector("main");
let leaving = new AbortController();

async function show(event) {
  leaving.abort();
  const { signal } = (leaving = new AbortController());
  // A link brings the token after the #, which browsers send to no server. It leaves the history.
  if (location.hash.startsWith("#token=")) {
    signIn(decodeURIComponent(location.hash.slice("#token=".length)));
    history.replaceState(null, "", location.pathname);
  }
  const [, wanted, query] = location.hash.match(/^#\/(\w+)\??(.*)/) ?? [];
  try {
    const me = await get("me", {}, signal);
    const name = !me.supervises ? "chat" : Object.hasOwn(PAGES, wanted) ? wanted : "inbox";
    frame(me, name === "run" ? "runs" : name);
    if (event) main.focus();
    await PAGES[name]({ main, me, query: Object.fromEntries(new URLSearchParams(query)), signal });
  } catch (error) {
    if (signal.aborted) return;
    if (error.status === 401) return askForTheToken(event?.type === "submit");
    fill(main, el("h1", "This page cannot be shown"), el("p", { role: "alert" }, error.message));
    if (!(error instanceof Refusal)) pause(2).then(() => signal.aborted || show());
  }
}

function frame(me, section) {
  const link = ([name, label]) => el("a", { href: address(name), ariaCurrent: name === section ? "page" : null }, label);
  fill(document.querySelector("nav"), me.supervises ? Object.entries(SECTIONS).map(link) : []);
  document.getElementById("caller").textContent = me.name;
  document.title = `${SECTIONS[section]} · Synaptum`;
}

function askForTheToken(wasRefused) {
  const token = el("input", { type: "password", required: true, autocomplete: "off" });
  const submit = () => {
    signIn(token.value.trim());
    show({ type: "submit" });
  };
  fill(
    main,
    el("h1", "Sign in"),
    el("p", "Open the link that the server printed when it started, or paste your token here."),
    form(submit, { className: "filters" }, labelled("Token", token), el("button.primary", "Sign in")),
    wasRefused && el("p.problem", { role: "alert" }, "That token is not right."),
  );
  token.focus();
}

addEventListener("hashchange", show);
show();
