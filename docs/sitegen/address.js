// Commands get the address that this page came from, which the build may not have known.
{
  const written = WRITTEN_BY_THE_BUILD;
  // A browser leaves these two characters in an address, and a shell would expand them.
  const real = new URL("..", document.currentScript.src).href
    .replaceAll("$", "%24")
    .replaceAll("!", "%21");
  for (const code of document.querySelectorAll(".md-content code")) {
    const texts = document.createTreeWalker(code, NodeFilter.SHOW_TEXT);
    while (texts.nextNode()) {
      const text = texts.currentNode;
      if (text.data.includes(written)) text.data = text.data.replaceAll(written, real);
    }
  }
}
