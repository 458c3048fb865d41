// The panel under "How to run it". Nothing more is downloaded until the reader uses it.

(() => {
  const here = document.currentScript.src;
  const panel = document.querySelector(".playground");
  if (!panel) return;

  const { key, source: original, language, words } = JSON.parse(panel.dataset.example);
  const part = (name) => panel.querySelector(`.playground-${name}`);
  const output = part("output");
  const runs = part("runs");
  // Several sites may share one origin, and so one storage.
  const shelf = `synaptum-playground ${new URL(key, here).pathname}`;
  let source = stored((storage) => storage.getItem(shelf)) ?? original;
  let editor, running, spare;

  // A browser may forbid storage or have no room in it. Edits then last as long as the page.
  function stored(use) {
    try {
      return use(localStorage);
    } catch {
      return null;
    }
  }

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
    part("progress").hidden = state !== "loading" && state !== "starting";
  }

  function showProgress(share) {
    const state = share < 1 ? "loading" : "starting";
    if (share < 1) part("progress").value = share;
    else part("progress").removeAttribute("value"); // There is no telling how long this takes.
    if (panel.dataset.state !== state) show(state);
  }

  function run() {
    running?.terminate();
    [running, spare] = [spare ?? startWorker(), undefined];
    const worker = running;
    worker.onmessage = ({ data }) => worker === running && receive(data);
    worker.postMessage({ key, source, language });
    runs.replaceChildren();
    output.textContent = "";
    output.hidden = true;
    showProgress(0);
  }

  function receive({ printed, state, whole, drawn, progress }) {
    if (progress !== undefined && !part("progress").hidden) showProgress(progress);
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
    keepAligned(output); // From reading.js.
    const { top } = output.getBoundingClientRect(); // It has grown. Follow, unless the reader left.
    if (top > 0 && top < innerHeight) output.scrollIntoView({ block: "nearest" });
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
        stored((kept) => (text === original ? kept.removeItem(shelf) : kept.setItem(shelf, text)));
        showButtons();
      },
    });
  }

  function showButtons() {
    part("reset").hidden = source === original;
    part("save").hidden = source === original && part("editor").hidden;
  }

  async function toggleEditor() {
    try {
      await loadEditor();
    } catch {
      return show("broken");
    }
    const open = part("editor").toggleAttribute("hidden") === false;
    part("edit").setAttribute("aria-expanded", open);
    showButtons();
    return open;
  }

  function save() {
    const href = URL.createObjectURL(new Blob([source], { type: "text/x-python" }));
    Object.assign(document.createElement("a"), { href, download: key.split("/").pop() }).click();
  }

  part("run").onclick = ({ detail: clicks }) => {
    if (clicks > 1) return; // The first click of a double click has already done what was meant.
    if (running) finish("stopped");
    else run();
  };
  part("edit").onclick = async () => (await toggleEditor()) && editor.focus();
  part("save").onclick = save;
  part("reset").onclick = () => {
    editor.replace(original);
    part("run").focus(); // This button is now hidden.
  };
  panel.hidden = false;
  if (source !== original) {
    show("restored");
    toggleEditor(); // So that the reader sees which program Run would run.
  }
})();
