// A conversation held by AG-UI's own client, which checks every event and their order.
import assert from "node:assert/strict";
import { HttpAgent } from "@ag-ui/client";

const [url, token] = process.argv.slice(2);
const connect = () => new HttpAgent({ url, threadId: "t", headers: { Authorization: `Bearer ${token}` } });
const agent = connect();
const seen = new Set();
let last;
const watcher = { onEvent: ({ event }) => void seen.add((last = event).type) };

async function resume(payload) {
  const [{ id }] = last.outcome.interrupts;
  await agent.runAgent({ resume: [{ interruptId: id, status: "resolved", payload }] }, watcher);
}

agent.addMessage({ id: "m1", role: "user", content: "Refund me" });
await agent.runAgent({}, watcher);
await resume("card");
await resume({ approved: true, editedArgs: { euros: 40 } });
agent.addMessage({ id: "m2", role: "user", content: "Thanks" });
await agent.runAgent({}, watcher);

// A client that has forgotten everything gets the same thread from the journal.
const later = connect();
await later.runAgent();
const lasting = ({ messages }) => messages.filter(({ role }) => role !== "activity");
assert.deepEqual(lasting(later), lasting(agent));
console.log(JSON.stringify({ seen: [...seen], thread: lasting(later).map((each) => [each.role, each.content]) }));
