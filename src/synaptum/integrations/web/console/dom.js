// Making elements. Strings only ever become text nodes, so nothing from a run can become markup.

export function el(selector, ...contents) {
  const [tag, ...classes] = selector.split(".");
  const node = document.createElement(tag);
  node.classList.add(...classes);
  for (const each of contents.flat(Infinity)) {
    if (each instanceof Node || typeof each === "string") node.append(each);
    else if (each) Object.assign(node, each);
  }
  return node;
}

export const button = (label, onclick, style = "plain") =>
  el(`button.${style}`, { type: "button", onclick }, label);

export const labelled = (label, control) => el("label", el("span", label), control);

export const fill = (node, ...children) => node.replaceChildren(...children.flat().filter(Boolean));

export const choices = (pairs, value = "") =>
  el("select", pairs.map(([each, label]) => el("option", { value: each }, label)), { value });

/** The address of a page of the console. */
export function address(page, query = {}) {
  const given = new URLSearchParams(Object.entries(query).filter(([, value]) => value));
  return `#/${page}${given.size ? `?${given}` : ""}`;
}

export function time(moment) {
  const text = new Date(moment).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
  return el("time", { dateTime: moment }, text);
}

export const badge = (word, label = word) => el(`span.badge.${word}`, label);

export const tags = (all) => Object.entries(all).map(([name, value]) => badge("tag", `${name}=${value}`));

/** Someone who decides must see every character, including those that hide or reorder others. */
export const visible = (text) =>
  text.replace(/(?![\n\t])[\p{Cc}\p{Cf}]/gu, (each) => `\\u{${each.codePointAt(0).toString(16)}}`);

/** A place for an error, with `attempt` to run something and show its failure there. */
export function problems() {
  const node = el("p.problem", { role: "alert" });
  let isBusy = false;
  async function attempt(action) {
    if (isBusy) return;
    isBusy = true;
    node.textContent = "";
    try {
      await action();
    } catch (error) {
      node.textContent = error.message;
    } finally {
      isBusy = false;
    }
  }
  return { node, attempt };
}

export function form(onSubmit, ...contents) {
  const onsubmit = (event) => {
    event.preventDefault();
    onSubmit();
  };
  return el("form", { onsubmit }, contents);
}
