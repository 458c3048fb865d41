// A form from a JSON Schema. Each field is {node, json}, and json() gives its value as JSON text,
// or undefined if it is empty. The server checks the value against the schema.

import { choices, el, labelled } from "./dom.js";
import { jsonObject } from "./server.js";

const NUMBER = /-?(0|[1-9]\d*)(\.\d+)?([eE][+\-]?\d+)?/.source;
const DEEPEST = 4;

/** `start` has the JSON text of each property that already has a value. */
export function fieldFor(label, root, start = {}) {
  return field(label, root, { root, required: true, depth: 0, properties: start });
}

function field(label, given, { root, required, depth, text, properties = {} }) {
  const { schema, nullable } = plain(given, root);
  const title = `${label}${required && !nullable ? "" : " (optional)"}`;
  const isGroup = schema.properties && text === undefined && depth < DEEPEST;
  if (isGroup && required && !nullable) return group(title, schema, root, depth, properties);
  const { control, read, hint } = controlFor(schema, text === "null" ? undefined : text);
  const shown = control.value;
  control.required = required && !nullable && text !== '""';
  const note = [schema.description, hint].filter(Boolean).join(" ");
  const json = () => {
    if (text !== undefined && control.value === shown) return text;
    if (control.value !== "") return read(control.value, label);
    if (nullable && (required || text)) return "null";
    return text && schema.type === "string" ? '""' : undefined;
  };
  return { node: el("div.field", labelled(title, control), note && el("small", note)), json };
}

function group(title, schema, root, depth, start) {
  const names = new Set([...Object.keys(schema.properties), ...Object.keys(start)]);
  const fields = [...names].map((name) => {
    const required = schema.required?.includes(name) ?? false;
    const settings = { root, required, depth: depth + 1, text: own(start, name) };
    return [name, field(name, own(schema.properties, name) ?? {}, settings)];
  });
  const json = () => {
    const texts = fields.map(([name, each]) => [name, each.json()]);
    return jsonObject(Object.fromEntries(texts.filter(([, text]) => text !== undefined)));
  };
  return { node: el("fieldset", el("legend", title), fields.map(([, each]) => each.node)), json };
}

const own = (object, name) => (Object.hasOwn(object, name) ? object[name] : undefined);

/** Follow a reference, and take "or null" out of a union. */
function plain(schema, root) {
  const resolved = (each) => ({ ...root.$defs?.[each.$ref?.split("/").pop()], ...each });
  const options = schema.anyOf?.filter((each) => each.type !== "null");
  const nullable = options ? options.length < schema.anyOf.length : false;
  // A Decimal is a number or a string, and as a string it keeps its digits.
  if (String(options?.map((each) => each.type)) === "number,string") {
    return { schema: { ...schema, type: "string" }, nullable };
  }
  return { schema: resolved(options?.length === 1 ? { ...options[0], ...schema } : schema), nullable };
}

function controlFor(schema, text) {
  const asTyped = (value) => value;
  const options = schema.type === "boolean" ? [true, false] : (schema.enum ?? ("const" in schema && [schema.const]));
  if (options) {
    const words = (each) => (typeof each === "boolean" ? (each ? "Yes" : "No") : String(each.rawJSON ?? each));
    const pairs = options.map((each) => [JSON.stringify(each), words(each)]);
    return { control: choices([["", "Choose…"], ...pairs], text ?? ""), read: asTyped };
  }
  if (schema.type === "integer" || schema.type === "number") {
    const title = "A number, such as 40 or 12.5";
    return { control: el("input", { pattern: NUMBER, title, value: text ?? "" }), read: asTyped };
  }
  if (schema.type === "string") {
    const value = text?.startsWith('"') ? JSON.parse(text) : (text ?? "");
    const rows = Math.min(value.split("\n").length + Math.floor(value.length / 60), 10);
    const control = schema.format === "date" ? el("input", { type: "date", value }) : el("textarea", { rows, value });
    return { control, read: (typed) => JSON.stringify(typed) };
  }
  const hint = `Write it as JSON${schema.type === "array" ? ', such as ["a", "b"]' : ""}.`;
  return { control: el("textarea.code", { rows: 3, value: text ?? "" }), read: checked, hint };
}

function checked(text, label) {
  try {
    JSON.parse(text);
  } catch (error) {
    throw new Error(`${label} is not JSON: ${error.message}`);
  }
  return text;
}
