// The editor. The build bundles it with CodeMirror, and a page loads it when Edit is pressed.

import { defaultKeymap, history, historyKeymap, indentWithTab } from "@codemirror/commands";
import { pythonLanguage } from "@codemirror/lang-python";
import * as language from "@codemirror/language";
import { EditorView, keymap, lineNumbers } from "@codemirror/view";
import { tags } from "@lezer/highlight";

// The theme's own colours for code, so that light and dark both follow the page.
const colours = Object.entries({
  keyword: tags.keyword,
  string: [tags.string, tags.escape],
  number: tags.number,
  constant: [tags.bool, tags.null],
  comment: tags.comment,
  function: [tags.function(tags.definition(tags.variableName)), tags.className, tags.meta],
}).map(([name, tag]) => ({ tag, color: `var(--md-code-hl-${name}-color)` }));

export function createEditor({ parent, text, attributes, onRun, onChange }) {
  const run = () => (onRun(), true);
  const view = new EditorView({
    parent,
    doc: text,
    extensions: [
      keymap.of([{ key: "Mod-Enter", run }, indentWithTab, ...defaultKeymap, ...historyKeymap]),
      history(),
      lineNumbers(),
      EditorView.lineWrapping,
      pythonLanguage,
      language.indentUnit.of("    "),
      language.indentOnInput(),
      language.bracketMatching(),
      language.syntaxHighlighting(language.HighlightStyle.define(colours)),
      EditorView.contentAttributes.of({ ...attributes, tabindex: 0 }),
      EditorView.updateListener.of(({ docChanged, state }) => {
        if (docChanged) onChange(state.doc.toString());
      }),
    ],
  });
  return {
    focus: () => view.focus(),
    // As one more edit, so that it can be undone.
    replace: (insert) => view.dispatch({ changes: { from: 0, to: view.state.doc.length, insert } }),
  };
}
