"use strict";
// Building elements. Users' text only ever becomes a text node, so it stays text.

const getElement = (selector) => document.querySelector(selector);
const DASHES = ["solid", "dash", "dot", "dashdot"];

function createElement(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

function fillSection(name, children) {
  getElement(`#${name}`).hidden = !children.length;
  getElement(`#${name} > div`).replaceChildren(...children);
}

// Keep the selected option, if it is still among the names.
function setOptions(select, names) {
  const chosen = select.value;
  if (JSON.stringify(names) !== JSON.stringify([...select.options].map((o) => o.value))) {
    select.replaceChildren(...names.map((name) => new Option(name, name, false, name === chosen)));
  }
}

function makeTable({ header, rows, caption }) {
  const isNumber = (cell) => typeof cell !== "string";
  const makeCell = (cell) => {
    if (!isNumber(cell)) return createElement("td", {}, cell);
    const element = createElement("td", { className: "number" }, cell.text);
    element.dataset.mark = cell.mark;
    return element;
  };
  const names = header.map((name, index) =>
    createElement("th", { className: isNumber(rows[0][index]) ? "number" : "" }, name),
  );
  const body = createElement("tbody", {}, ...rows.map((row) => createElement("tr", {}, ...row.map(makeCell))));
  const table = createElement("table", {}, createElement("thead", {}, createElement("tr", {}, ...names)), body);
  return [createElement("div", { className: "scroll" }, table), createElement("p", { className: "note" }, caption)];
}

function makeList(items) {
  return items.length ? [createElement("ul", {}, ...items.map((item) => createElement("li", {}, ...item)))] : [];
}

function chooseLine(data, method) {
  const count = data.colours.length;
  return { color: data.colours[method % count], dash: DASHES[Math.floor(method / count) % 4] };
}

function makeSwatch(data, method) {
  const swatch = createElement("span", { className: "swatch" });
  const { color, dash } = chooseLine(data, method);
  swatch.style.borderColor = color;
  swatch.style.borderTopStyle = { solid: "solid", dot: "dotted" }[dash] ?? "dashed";
  return swatch;
}
