// Talking to an agent. The address names the thread, so a reload comes back to it.

import { card } from "./cards.js";
import { address, button, choices, el, fill, form, labelled, problems, time } from "./dom.js";
import { get, post } from "./server.js";
import { newId, Thread } from "./thread.js";

export async function chat({ main, me, query, signal }) {
  const agent = query.agent ?? me.agents[0]?.name;
  if (!agent) return fill(main, el("h1", "Chat"), el("p", "There is no agent that you may talk to."));
  const run_id = query.thread ?? newId();
  const thread = new Thread(agent, run_id, draw, signal);
  const [log, asked, state] = [el("div.log", { role: "log" }), el("div.cards"), el("p.faint", { role: "status" })];
  const { node: problem, attempt } = problems();
  const stop = button("Stop", () => attempt(() => post("cancel", { run_id }).then(reconnect)), "danger");
  const retry = button("Try again", () => attempt(() => post("resume", { run_id }).then(reconnect)));
  const text = el("textarea", { rows: 2, ariaLabel: "Message", placeholder: `Write to ${agent}`, onkeydown });
  const composer = form(send, { className: "composer" }, text, el("button.primary", "Send"), stop);
  const drawn = new Map();
  let ending;

  const reconnect = () => void thread.connect();

  function send() {
    if (!text.value.trim()) return;
    history.replaceState(null, "", address("chat", { agent, thread: run_id }));
    thread.send(text.value);
    text.value = "";
    composer.scrollIntoView();
  }

  const replace = (message_id, content) =>
    attempt(async () => {
      await post("rewind", { run_id, message_id });
      thread.send(content);
      text.focus();
    });

  function draw() {
    const page = document.documentElement;
    const wasAtTheEnd = page.scrollTop + innerHeight > page.scrollHeight - 120;
    const messages = [...thread.messages.values()];
    reconcile(log, drawn, rowsOf(messages, agent, replace));
    const waits = messages.findLast((each) => each.role === "waiting")?.content.for ?? [];
    const notice = thread.ending ? thread.ending.outcome?.type === "cancelled" && "Stopped." : working(waits);
    if (state.textContent !== (notice || "")) state.textContent = notice || "";
    log.ariaBusy = !thread.ending && !waits.length;
    log.classList.toggle("at-rest", Boolean(thread.ending));
    stop.hidden = Boolean(thread.ending) && !thread.ending.outcome?.interrupts;
    if (ending !== thread.ending) ended((ending = thread.ending));
    if (wasAtTheEnd) page.scrollTop = page.scrollHeight;
  }

  function ended(event) {
    problem.textContent = event?.message ?? "";
    retry.hidden = event?.code !== "failed";
    if (event?.returned) text.value = [...event.returned, text.value].filter(Boolean).join("\n");
    fill(asked, event?.outcome?.interrupts?.map((each) => card(asPending(each), me, reconnect).node));
  }

  fill(main, heading(me, agent, signal), log, asked, state, el("div.row", problem, retry), composer);
  if (query.thread) reconnect();
  else draw();
}

function onkeydown(event) {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  event.target.form.requestSubmit();
}

function working(waits) {
  if (!waits.length) return "Working…";
  const isForAPerson = waits.some((each) => each.kind !== "wait");
  return `Waiting for ${isForAPerson ? "a colleague's decision" : "an answer"}. You can close this page and come back.`;
}

function heading(me, agent, signal) {
  const which = choices(me.agents.map(({ name }) => [name, name]), agent);
  which.onchange = () => (location.hash = address("chat", { agent: which.value }));
  const list = el("ul");
  const link = (run) => el("a", { href: address("chat", { agent, thread: run.run_id }) }, time(run.updated_at));
  const ontoggle = async () => {
    const { runs } = await get("runs", { mine: "", agent }, signal);
    fill(list, runs.length ? runs.map((run) => el("li", link(run), ` ${run.status}`)) : el("li", "None yet."));
  };
  return [
    el("div.row.controls", el("h1", "Chat"), me.agents.length > 1 && labelled("Agent", which), el("a", { href: address("chat", { agent }) }, "New chat")),
    el("details.earlier", { ontoggle }, el("summary", "Earlier chats"), list),
  ];
}

/** Each row is [key, make, texts]. It is made once, and afterwards only its texts change. */
function* rowsOf(messages, agent, replace) {
  const byCall = (role, key) => new Map(messages.filter((each) => each.role === role).map((each) => [key(each), each]));
  const results = byCall("tool", (each) => each.toolCallId);
  const progress = byCall("progress", (each) => each.content.toolCallId);
  const aside = () => el("details.aside", el("summary.slot"), el("pre.slot"), el("pre.slot"));
  for (const { id, role, content, toolCalls } of messages) {
    if (role === "user") yield [id, () => ownMessage(id, content, replace), [textOf(content)]];
    if (role === "reasoning") yield [id, aside, ["Thinking", content, ""]];
    if (role === "assistant" && content) yield [id, () => el("div.said", el("b", agent), el("p.slot")), [content]];
    for (const { id, function: call } of toolCalls ?? []) {
      const now = results.has(id) ? "" : ` · ${progress.get(id)?.content.text ?? "not finished"}`;
      yield [id, aside, [`Tool: ${call.name}${now}`, call.arguments, results.get(id)?.content ?? ""]];
    }
  }
}

const textOf = (content) =>
  typeof content === "string" ? content : content.map((part) => part.text ?? `[${part.type}]`).join("\n");

function ownMessage(id, content, replace) {
  const [shown, node] = [el("p.slot"), el("div.said.own")];
  // An id with a slash is one that the server made, for something that cannot be taken back.
  const edit = typeof content === "string" && !id.includes("/") && button("Edit", editing, "edit");
  const reading = () => fill(node, el("b", "You"), shown, edit);

  function editing() {
    const text = el("textarea", { rows: 3, required: true, value: content, ariaLabel: "Edited message", onkeydown });
    const back = button("Back", () => (reading(), edit.focus()));
    fill(node, form(() => replace(id, text.value), text, el("div.row", el("button.primary", "Send again"), back)));
    text.focus();
  }

  reading();
  return node;
}

function reconcile(list, drawn, rows) {
  const wanted = new Map([...rows].map(([key, ...rest]) => [key, rest]));
  for (const [key, { node }] of drawn) if (!wanted.has(key)) node.remove(), drawn.delete(key);
  let next = list.firstChild;
  for (const [key, [make, texts]] of wanted) {
    if (!drawn.has(key)) {
      const node = make();
      drawn.set(key, { node, slots: [...node.querySelectorAll(".slot")], texts: [] });
    }
    const row = drawn.get(key);
    texts.forEach((text, at) => text !== row.texts[at] && (row.slots[at].textContent = text));
    row.texts = texts;
    if (row.node === next) next = next.nextSibling;
    else list.insertBefore(row.node, next);
  }
}

/** An AG-UI interrupt, in the form that the inbox's cards take. */
function asPending({ id, message, expiresAt, responseSchema: schema, metadata }) {
  const [, kind, run_id, step_id] = id.match(/^(\w+):(.*)\/(.*)$/);
  const { tool, arguments: values } = metadata.synaptum;
  const texts = Object.entries(values).map(([name, value]) => [name, JSON.stringify(value)]);
  return {
    ...{ kind, run_id, step_id, tool, reason: message, expires_at: expiresAt, may_decide: true },
    arguments: Object.fromEntries(texts),
    schema: kind === "approval" ? { ...schema.properties.editedArgs, $defs: schema.$defs } : schema,
  };
}
