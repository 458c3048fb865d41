// The two pages that list things: the inbox, and the runs.

import { cardsIn } from "./cards.js";
import { address, badge, choices, el, fill, form, labelled, tags, time } from "./dom.js";
import { get, watch } from "./server.js";

const STATUSES = ["running", "waiting", "uncertain", "resumable", "failed", "cancelled", "finished"];

export async function inbox({ main, me, query, signal }) {
  const [list, empty, pages] = [el("div.cards"), el("p.faint", { role: "status" }), el("p.row")];
  const update = cardsIn(list, me);
  fill(main, el("h1", "Inbox"), filters("inbox", me, query), list, empty, pages);
  await watch(signal, 2, async () => {
    const found = await get("inbox", query, signal);
    await update(found.pending);
    empty.textContent = found.pending.length ? "" : "Nothing is waiting for a person.";
    paging(pages, "inbox", query, found.next);
  });
}

export async function runs({ main, me, query, signal }) {
  const [list, pages] = [el("div"), el("p.row")];
  let shown;
  fill(main, el("h1", "Runs"), filters("runs", me, query, STATUSES), list, pages);
  await watch(signal, 3, async () => {
    const found = await get("runs", query, signal);
    // Drawing the rows again would take the keyboard's focus from one of them.
    if (shown === JSON.stringify(found) || list.contains(document.activeElement)) return;
    shown = JSON.stringify(found);
    fill(list, found.runs.length ? table(found.runs) : el("p.faint", "No run matches."));
    paging(pages, "runs", query, found.next);
  });
}

function table(found) {
  const head = el("tr", ["Run", "Agent", "Status", "Updated", "Tags"].map((name) => el("th", name)));
  const cells = (run) => [
    el("a", { href: address("run", { id: run.run_id }) }, run.run_id),
    run.agent,
    badge(run.status),
    time(run.updated_at),
    tags(run.tags),
  ];
  const rows = found.map((run) => el("tr", cells(run).map((cell) => el("td", cell))));
  return el("table", el("thead", head), el("tbody", rows));
}

function filters(page, me, query, statuses) {
  const among = (names, value) => choices([["", "Any"], ...names.map((name) => [name, name])], value);
  const status = statuses && among(statuses, query.status);
  const agent = among(me.agents.map((each) => each.name), query.agent);
  const tag = el("input", { placeholder: "customer=42", value: query.tag ?? "" });
  const apply = () => {
    location.hash = address(page, { status: status?.value, agent: agent.value, tag: tag.value.trim() });
  };
  Object.assign(tag, { pattern: ".+=.*", title: "A name and a value, such as customer=42" });
  const controls = [status && labelled("Status", status), labelled("Agent", agent), labelled("Tag", tag)];
  return form(apply, { className: "filters" }, controls, el("button.plain", "Filter"));
}

function paging(node, page, query, next) {
  if (node.dataset.next === String(next)) return;
  node.dataset.next = next;
  const link = (label, before) => el("a", { href: address(page, { ...query, before }) }, label);
  fill(node, query.before && link("Newest", null), next && link("Older", next));
}
