// What every page's scripts share. Users' text only ever goes in as text nodes, or through `plain`.
"use strict";
const one = (selector, root = document) => root.querySelector(selector);
const all = (selector, root = document) => Array.from(root.querySelectorAll(selector));
const grouped = (number) => Math.round(number).toLocaleString("en");
const shortened = (text, most) => (text.length <= most ? text : `…${text.slice(1 - Math.max(2, most))}`);

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function sizeText(bytes) {
  const power = [1, 2, 3, 4].filter((n) => bytes >= 1024 ** n).length;
  return `${+(bytes / 1024 ** power).toPrecision(4)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** How many items, from the start, pass a test that only a first part of them passes. */
function countWhile(items, holds) {
  let [low, high] = [0, items.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (holds(items[middle])) low = middle + 1;
    else high = middle;
  }
  return low;
}

function unpacked(holder) {
  const text = atob(holder.textContent);
  const bytes = new Uint8Array(text.length);
  for (let n = 0; n < text.length; n++) bytes[n] = text.charCodeAt(n);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).text();
}

/** What the page starts once it is read. When all are done, the root gets the class "ready". */
const starts = [];
addEventListener("DOMContentLoaded", async () => {
  for (const start of starts) await start();
  document.documentElement.classList.add("ready");
});

/** What follows a change of theme, and the start and end of printing. */
const restyles = [];
const restyle = () => restyles.forEach((redraw) => redraw());
const isPrinting = () => document.documentElement.classList.contains("printing");
const prefersDark = matchMedia("(prefers-color-scheme: dark)");
prefersDark.addEventListener("change", restyle);

one("#theme").addEventListener("click", () => {
  const { dataset } = document.documentElement;
  dataset.theme = (dataset.theme ? dataset.theme === "dark" : prefersDark.matches) ? "light" : "dark";
  restyle();
});

for (const [event, isOn] of [
  ["beforeprint", true],
  ["afterprint", false],
]) {
  addEventListener(event, () => {
    document.documentElement.classList.toggle("printing", isOn);
    for (const part of all(isOn ? "details:not([open])" : "details.for-print")) {
      part.open = isOn;
      part.classList.toggle("for-print", isOn);
    }
    restyle();
  });
}

/** Lines beside the pointer, the first in bold. Without lines it goes away. */
function showTip(event, lines) {
  const tip = one("#tip");
  tip.hidden = !lines?.length;
  if (tip.hidden) return;
  tip.replaceChildren(...lines.map((line) => element("div", {}, line)));
  const left = Math.min(event.clientX + 14, document.documentElement.clientWidth - tip.offsetWidth - 4);
  const below = event.clientY + 18;
  const top = below + tip.offsetHeight < innerHeight ? below : event.clientY - tip.offsetHeight - 10;
  Object.assign(tip.style, { left: `${Math.max(4, left)}px`, top: `${top}px` });
}
addEventListener("scroll", () => showTip(), { passive: true });
