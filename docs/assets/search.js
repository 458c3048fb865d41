// Runs the theme's search worker, and changes its answers in two ways. A public name's own entry in
// the reference comes first. And there are few results, since the page draws them as the reader types.

const [SETUP, QUERY, RESULT] = [0, 2, 3];
const MOST_PAGES = 20;
const MOST_SECTIONS = 6;
let entries = [];
let query = "";

// This listener is added before the theme's, so it hears each message first.
addEventListener("message", ({ data: { type, data } }) => {
  if (type === QUERY) query = data.trim().replace(/^@|\(\)?$/g, "");
  if (type !== SETUP) return;
  entries = data.docs
    .filter(({ location }) => /^reference\/.*#synaptum\./.test(location))
    .map((entry) => ({ ...entry, title: entry.location.split("#")[1] }));
});

function named() {
  const isExported = ({ location, title }) => location.includes(`/${title.replace(/\.\w+$/, "")}/#`);
  const ending = (fold) => entries.filter(({ title }) => fold(`.${title}`).endsWith(fold(`.${query}`)));
  const exact = ending((text) => text);
  const choices = [
    exact.filter(isExported),
    // A method's bare name may also be an ordinary word, which is left to the theme.
    /[._]/.test(query) ? exact : [],
    ending((text) => text.toLowerCase()).filter(isExported),
  ];
  return choices.find((found) => found.length)?.slice(0, 3) ?? [];
}

// The theme needs each group to keep the item that stands for its whole page.
const shorten = (group) => group.filter((item, n) => n < MOST_SECTIONS || !item.location.includes("#"));

const post = postMessage.bind(self);
self.postMessage = (message) => {
  if (message.type === RESULT) {
    const groups = message.data.items.slice(0, MOST_PAGES).map(shorten);
    const score = (groups[0]?.[0].score ?? 0) + 1;
    message.data.items = [...named().map((entry) => [{ ...entry, score, terms: {} }]), ...groups];
  }
  post(message);
};

importScripts(`javascripts/workers/${location.search.slice(1)}`);
