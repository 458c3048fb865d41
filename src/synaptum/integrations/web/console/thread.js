// A conversation as the browser knows it: AG-UI's events, applied to a list of messages.

import { events, pause, Refusal } from "./server.js";

export const newId = () =>
  [...crypto.getRandomValues(new Uint8Array(12))].map((byte) => byte.toString(16).padStart(2, "0")).join("");

export class Thread {
  messages = new Map();
  /** The event that ended the latest response. There is none while the agent is working. */
  ending = {};
  #connection = new AbortController();

  constructor(agent, id, onChange, signal) {
    Object.assign(this, { agent, id, onChange, signal });
  }

  // A message stays in this tab's storage until the server has it, so a reload sends it again.
  // Its id keeps it from being answered twice.
  get unsent() {
    return JSON.parse(sessionStorage.getItem(`synaptum unsent ${this.id}`) ?? "[]");
  }

  set unsent(messages) {
    sessionStorage.setItem(`synaptum unsent ${this.id}`, JSON.stringify(messages));
  }

  send(content) {
    this.unsent = [...this.unsent, { id: newId(), role: "user", content }];
    return this.connect();
  }

  /** Follow the thread until it rests, through any outage. */
  async connect() {
    this.#connection.abort();
    this.#connection = new AbortController();
    const signal = AbortSignal.any([this.signal, this.#connection.signal]);
    this.ending = null;
    for (const each of this.unsent) this.messages.set(each.id, each);
    this.onChange();
    while (!signal.aborted) {
      const messages = this.unsent;
      try {
        for await (const event of events(this.agent, { threadId: this.id, runId: newId(), messages }, signal)) {
          if (event.type === "RUN_STARTED") this.unsent = [];
          this.#apply(event);
          this.onChange();
          if (this.ending) return;
        }
      } catch (error) {
        if (error instanceof Refusal) return this.#refused(error, messages);
      }
      await pause(1);
    }
  }

  #refused(error, messages) {
    for (const each of messages) this.messages.delete(each.id);
    this.unsent = [];
    // A thread does not exist until its first message.
    const isNew = error.status === 404 && !messages.length;
    this.ending = isNew ? {} : { message: error.message, returned: messages.map((each) => each.content) };
    this.onChange();
  }

  #message(id, role) {
    if (!this.messages.has(id)) this.messages.set(id, { id, role });
    return this.messages.get(id);
  }

  #apply(event) {
    const { type, messageId, toolCallId, content, delta } = event;
    if (type === "MESSAGES_SNAPSHOT") {
      this.messages = new Map(event.messages.map((each) => [each.id, each]));
    } else if (type.endsWith("MESSAGE_CONTENT")) {
      const message = this.#message(messageId, type.startsWith("TEXT") ? "assistant" : "reasoning");
      message.content = (message.content ?? "") + delta;
    } else if (type === "TOOL_CALL_START") {
      const call = { id: toolCallId, function: { name: event.toolCallName, arguments: "" } };
      (this.#message(event.parentMessageId, "assistant").toolCalls ??= []).push(call);
    } else if (type === "TOOL_CALL_ARGS") {
      const calls = [...this.messages.values()].findLast((each) => each.toolCalls).toolCalls;
      calls.find((call) => call.id === toolCallId).function.arguments += delta;
    } else if (type === "TOOL_CALL_RESULT") {
      Object.assign(this.#message(messageId, "tool"), { toolCallId, content });
    } else if (type === "ACTIVITY_SNAPSHOT") {
      Object.assign(this.#message(messageId, event.activityType), { content });
    } else if (type === "RUN_FINISHED" || type === "RUN_ERROR") {
      this.ending = event;
    }
  }
}
