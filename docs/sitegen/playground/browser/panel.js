// The panel under "How to run it". Nothing more is downloaded until one of its buttons is pressed.

(() => {
  const here = document.currentScript.src;
  const panel = document.querySelector(".playground");
  if (!panel) return;

  const { key, source: original, language, words } = JSON.parse(panel.dataset.example);
  const part = (name) => panel.querySelector(`.playground-${name}`);
  const output = part("output");
  const runs = part("runs");
  let source = original;
  let editor, running, spare;

  // Each run has a new interpreter, so that none sees what another left behind. The next one
  // starts up while the reader looks at the output.
  function startWorker() {
    const worker = new Worker(new URL("worker.js", here), { type: "module" });
    worker.onerror = () => {
      if (worker === running) finish("broken");
      else if (worker === spare) spare = undefined;
    };
    return worker;
  }

  function show(state) {
    panel.dataset.state = state;
    part("status").textContent = words[state];
    part("run").textContent = running ? words.stop : words.run;
  }

  function run() {
    running?.terminate();
    [running, spare] = [spare ?? startWorker(), undefined];
    const worker = running;
    worker.onmessage = ({ data }) => worker === running && receive(data);
    worker.postMessage({ key, source, language });
    runs.replaceChildren();
    output.textContent = "";
    show("loading");
  }

  function receive({ printed, state, whole, drawn }) {
    // The view escapes all that a run holds, and the reader's own program made it.
    if (drawn) runs.innerHTML = drawn;
    if (whole !== undefined) output.textContent = whole;
    if (printed) output.append(printed);
    if (output.hidden && output.hasChildNodes()) {
      output.hidden = false;
      output.scrollIntoView({ block: "nearest" });
    }
    if (state === "running") show(state);
    else if (state) finish(state);
  }

  function finish(state) {
    running.terminate();
    running = undefined;
    if (state !== "broken") spare = startWorker();
    output.hidden = !output.textContent;
    if (state === "failed" || state === "raised") output.scrollTop = output.scrollHeight;
    show(state);
  }

  async function loadEditor() {
    const { createEditor } = await import(new URL("editor.js", here));
    editor ??= createEditor({
      parent: part("editor"),
      text: source,
      attributes: { "aria-label": words.editor, "aria-describedby": "playground-keys" },
      onRun: run,
      onChange(text) {
        source = text;
        part("reset").hidden = text === original;
      },
    });
  }

  async function toggleEditor() {
    try {
      await loadEditor();
    } catch {
      return show("broken");
    }
    const open = part("editor").toggleAttribute("hidden") === false;
    part("edit").setAttribute("aria-expanded", open);
    if (open) editor.focus();
  }

  part("run").onclick = () => (running ? finish("stopped") : run());
  part("edit").onclick = toggleEditor;
  part("reset").onclick = () => {
    editor.replace(original);
    part("run").focus(); // This button is now hidden.
  };
  panel.hidden = false;
})();
