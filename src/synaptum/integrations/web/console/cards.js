// What a run asks of a person, as a card with the ways to decide it.

import { address, badge, button, el, fill, form, labelled, problems, tags, time, visible } from "./dom.js";
import { fieldFor } from "./fields.js";
import { get, post } from "./server.js";

const KINDS = { approval: "Needs approval", wait: "Needs an answer", effect: "Outcome unknown" };

/** Keeps `list` in step with the open questions. A card that is shown is never drawn again, so
 * what someone is typing stays, and one that a colleague decided says so in its place. */
export function cardsIn(list, me) {
  const shown = new Map();
  const key = (each) => JSON.stringify([each.kind, each.run_id, each.step_id, each.attempt]);
  return async (pending) => {
    const open = new Map(pending.map((each) => [key(each), each]));
    for (const [id, each] of open) {
      if (shown.has(id)) continue;
      shown.set(id, card(each, me));
      list.append(shown.get(id).node);
    }
    for (const [id, each] of shown) {
      if (!open.has(id) && !each.isDecided && !(await each.isWorthKeeping())) {
        each.node.remove();
        shown.delete(id);
      }
    }
  };
}

export function card(pending, me, onDecided = () => {}) {
  const { kind, run_id, step_id } = pending;
  const actions = el("div.actions");
  const outcome = el("p.outcome", { role: "status", tabIndex: -1 });
  const { node: problem, attempt } = problems();
  const node = el("article.card", { ariaLabel: `${KINDS[kind]}: ${pending.tool}` }, facts(pending), actions, problem, outcome);
  const self = { node, isDecided: false, isWorthKeeping };
  let isTouched = false;
  node.oninput = () => (isTouched = true);

  function close({ outcome: verb, by }) {
    const hadFocus = node.contains(document.activeElement);
    self.isDecided = true;
    node.classList.add("decided");
    actions.remove();
    if (!by) outcome.textContent = verb === "open" ? "That was recorded." : "This ended before anyone decided.";
    else outcome.textContent = by === me.name ? `You ${verb} this.` : `${by} has already ${verb} this.`;
    if (hadFocus) outcome.focus();
    onDecided();
  }

  async function isWorthKeeping() {
    const found = await get("decision", { kind, run_id, step_id }).catch((error) => {
      if (error.status !== 404) throw error;
      return { outcome: "closed" }; // The run was deleted.
    });
    if (found.outcome !== "open") close(found);
    return self.isDecided || isTouched;
  }

  const decide = (route, values = () => ({}), texts = () => ({})) => () =>
    attempt(async () => close(await post(route, { run_id, step_id, ...values() }, texts())));

  function show(...contents) {
    const hadFocus = actions.contains(document.activeElement);
    fill(actions, contents);
    if (hadFocus) actions.querySelector("input, select, textarea, button").focus();
  }

  if (pending.may_decide) ({ approval, wait, effect })[kind](pending, show, decide);
  else show(el("p.faint", "This is your own thread, so a colleague must decide."));
  return self;
}

function facts(pending) {
  const asText = (json) => visible(json.startsWith('"') ? JSON.parse(json) : json);
  const rows = (pairs) => el("dl", pairs.map(([name, text]) => [el("dt", visible(name)), el("dd", text)]));
  const values = Object.entries(pending.arguments).map(([name, json]) => [name, asText(json)]);
  const key = pending.kind === "effect" ? [["Idempotency key", pending.idempotency_key]] : [];
  const said = pending.context?.map((each) => [each.from, each.text]);
  const run = pending.root_id && el("a", { href: address("run", { id: pending.root_id }) }, pending.root_id);
  return [
    el("h2", badge(pending.kind, KINDS[pending.kind]), " ", el("code", pending.tool)),
    run && el("p.faint.row", el("span", `${pending.agent} in `, run), time(pending.since), tags(pending.tags)),
    el("p.reason", pending.kind === "wait" ? "" : "Reason: ", visible(pending.reason ?? "")),
    pending.expires_at && el("p.faint", "It expires on ", time(pending.expires_at), "."),
    rows([...values.filter(([, text]) => text !== pending.reason), ...key]),
    said && el("details.context", { open: true }, el("summary", "What led to this"), rows(said)),
  ];
}

const submit = (label, style = "primary") => el(`button.${style}`, label);

function approval(pending, show, decide) {
  const start = () =>
    show(el("div.row", button("Approve", decide("approve"), "primary"), button("Edit", edit), button("Refuse", refuse)));
  const step = (send, field, confirm) => show(form(send, field, el("div.row", confirm, button("Back", start))));

  function edit() {
    const { node, json } = fieldFor("Arguments", { properties: {}, ...pending.schema }, pending.arguments);
    step(decide("approve", undefined, () => ({ arguments: json() })), node, submit("Approve as edited"));
  }

  function refuse() {
    const reason = el("input", { required: true });
    const send = decide("deny", () => ({ reason: reason.value }));
    step(send, labelled("The reason, which the model will read", reason), submit("Refuse", "danger"));
  }

  start();
}

function wait(pending, show, decide) {
  const { node, json } = fieldFor("Answer", pending.schema ?? {});
  const send = decide("answer", undefined, () => ({ value: json() ?? "null" }));
  show(form(send, node, el("div.row", submit("Send answer"))));
}

function effect({ attempt }, show, decide) {
  const result = el("input", { value: "It was done." });
  show(
    el("p", "This call may or may not have had its effect. Look it up in the other system first."),
    labelled("If it happened, the result to give the model", result),
    el(
      "div.row",
      button("It happened", decide("settle", () => ({ attempt, happened: true, result: result.value }))),
      button("It did not happen: run it again", decide("settle", () => ({ attempt, happened: false }))),
    ),
  );
}
