// Starts Python, runs one program and reports what it prints. The page stops it by ending it.

async function download(name) {
  const response = await fetch(new URL(name, import.meta.url));
  if (!response.ok) throw new Error(`${name}: HTTP ${response.status}`);
  return response;
}

async function start() {
  const { wheels, maxBytes } = await (await download("settings.json")).json();
  const { loadPyodide } = await import("./pyodide.mjs");
  const [python, host, ...archives] = await Promise.all([
    loadPyodide({ env: { PYTHONHASHSEED: "0", COLUMNS: "80", NO_COLOR: "1" } }),
    download("host.py").then((response) => response.text()),
    ...wheels.map(async (name) => (await download(name)).arrayBuffer()),
  ]);
  const extractDir = python.runPython("import site; site.getsitepackages()[0]");
  for (const archive of archives) python.unpackArchive(archive, "wheel", { extractDir });
  python.runPython(host, { filename: "<host>" });
  return { python, maxBytes };
}

function execute({ python, maxBytes }, { key, source, language }) {
  const printed = [];
  const decoder = new TextDecoder();
  function write(bytes) {
    if (printed.length > maxBytes) return bytes.length;
    const kept = bytes.slice(0, maxBytes + 1 - printed.length);
    for (const byte of kept) printed.push(byte);
    const state = printed.length > maxBytes ? "flooded" : undefined;
    postMessage({ printed: decoder.decode(kept, { stream: true }), state });
    return bytes.length;
  }
  python.setStdin({ stdin: () => null });
  python.setStdout({ write });
  python.setStderr({ write });
  postMessage({ state: "running" });
  const state = python.globals.get("run")(key, source);
  const whole = python.globals.get("displayed")(printed);
  postMessage({ state, whole, drawn: python.globals.get("drawn")(language) });
}

const started = start();
started.catch(() => {}); // It is reported when there is a program to run.

onmessage = async ({ data }) => {
  let state = "broken";
  try {
    const runtime = await started;
    state = "failed"; // From here on, only the program can bring the interpreter down.
    execute(runtime, data);
  } catch (error) {
    postMessage({ state, printed: `\n${error.message ?? error}` });
  }
};
