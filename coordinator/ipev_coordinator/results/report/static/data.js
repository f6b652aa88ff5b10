// Reads what Python has worked out. The scripts in this folder are joined into one module.

async function unpack(id) {
  const text = atob(document.getElementById(id).textContent);
  const bytes = new Uint8Array(text.length);
  for (let n = 0; n < text.length; n++) bytes[n] = text.charCodeAt(n);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

const data = await unpack("explorer-data");
const server = document.querySelector(".report").dataset;

// Children are appended as nodes or as text, never parsed as markup.
function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.replaceChildren(...children.flat(Infinity).filter((child) => child != null && child !== false));
  return node;
}

const html = (tag, attributes = {}, ...children) => filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

function button(words, action, attributes = { class: "link" }) {
  const node = html("button", { type: "button", ...attributes }, words);
  node.addEventListener("click", action);
  return node;
}

function save(name, text, type) {
  html("a", { href: URL.createObjectURL(new Blob([text], { type })), download: name }).click();
}
