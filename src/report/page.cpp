#include "report/page.h"

namespace insitu {
namespace {

constexpr const char* kPageHead = R"html(<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>insitu: memory plan</title>
<style>
  body { font: 14px/1.45 system-ui, sans-serif; margin: 0; color: #1c2430; background: #fff;
         display: grid; grid-template: auto minmax(0, 1fr) / minmax(0, 1fr) 24rem; height: 100vh; }
  header { grid-column: 1 / 3; padding: 12px 20px; border-bottom: 1px solid #d9dee6; }
  h1 { font-size: 18px; margin: 0 0 4px; overflow-wrap: anywhere; }
  h2 { font-size: 15px; margin: 0 0 2px; }
  #figures span { margin-right: 24px; white-space: nowrap; display: inline-block; }
  main { display: flex; flex-direction: column; padding: 8px 20px; gap: 6px; }
  #controls { display: flex; flex-wrap: wrap; gap: 8px 20px; align-items: center; }
  #parts { display: flex; height: 14px; margin: 8px 0 2px; }
  #legend .key:first-child { margin-left: 0; }
  .weights { background: #8d97a5; }
  .state { background: #d98a6c; }
  .late { background: #3f6fae; }
  .outputs { background: #a9c46c; }
  .code { background: #1c2430; }
  svg text.name { fill: #10161f; }
  #scroll { flex: 1; min-height: 0; overflow: auto hidden; }
  aside { border-left: 1px solid #d9dee6; padding: 12px 16px; overflow: hidden auto;
          overflow-wrap: anywhere; }
  aside p { margin: 0 0 10px; }
  .note { color: #5b6675; }
  .key { display: inline-block; width: 11px; height: 11px; margin: 0 4px 0 10px; }
  svg { display: block; }
  svg text { font-size: 11px; fill: #5b6675; pointer-events: none; }
  rect { stroke: #fff; stroke-width: .6; cursor: pointer; }
  .single { fill: #7aa5d8; background: #7aa5d8; }
  .shared { fill: #4fb39a; background: #4fb39a; }
  .scratch { fill: #e2b35c; background: #e2b35c; }
  rect.match { fill: #b067c9; }
  rect.chosen { stroke: #1c2430; stroke-width: 2; }
  .grid { stroke: #e8ebf0; }
  #bound, #peak { stroke: #c2372e; stroke-dasharray: 5 3; pointer-events: none; }
  svg text.mark { fill: #c2372e; }
</style>
<header><h1 id="title"></h1><div id="figures"></div>
  <div id="parts" role="img" aria-label="The parts of the total"></div><div id="legend"></div></header>
<main>
  <div id="controls">
    <input id="find" type="search" placeholder="Find a value" aria-label="Find a value">
    <select id="arena" aria-label="Arena" hidden></select>
    <label>Zoom <input id="zoom" type="range" min="0" max="6" step="0.5" value="0"></label>
    <span class="note"><i class="key single"></i>one value<i class="key shared"></i>views and
      in-place writes<i class="key scratch"></i>scratch</span>
  </div>
  <div id="scroll"><svg id="plot" role="img" aria-label="The arena by step and offset"></svg></div>
</main>
<aside>
  <p class="note">Point at a buffer to see its values. Click to keep it.</p>
  <div id="details"></div>
</aside>
<script id="report" type="application/json">)html";

// Every name reaches the page through textContent, so none can become markup.
constexpr const char* kPageTail = R"html(</script>
<script>
"use strict";
const byId = id => document.getElementById(id);
const report = JSON.parse(byId("report").textContent);
const members = new Map(report.storages.map(storage => [storage.name, []]));
for (const [name, value] of Object.entries(report.values)) {
  members.get(value.storage).push({...value, name});
}
for (const values of members.values()) values.sort((a, b) => a.step - b.step);
const boxes = new Map();
const MOST_SHOWN = 300;
const arenas = [{bytes: report.arena_bytes, lower_bound_bytes: report.lower_bound_bytes,
                 peak_step: report.peak_step}, ...report.late_arenas];
let arena = arenas.reduce((a, b) => b.bytes > a.bytes ? b : a);
let pinned = null;

function add(parent, tag, text, className) {
  const element = parent.appendChild(document.createElement(tag));
  element.textContent = text;
  if (className) element.className = className;
  return element;
}

function draw(tag, attributes, text) {
  const element = document.createElementNS(byId("plot").namespaceURI, tag);
  for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
  if (text !== undefined) element.textContent = text;
  return byId("plot").appendChild(element);
}

function size(bytes) {
  const power = Math.min(3, Math.floor(Math.log2(Math.max(bytes, 1)) / 10));
  return `${+(bytes / 1024 ** power).toFixed(2)} ${["B", "KiB", "MiB", "GiB"][power]}`;
}

function list(values) {
  for (const value of values.slice(0, MOST_SHOWN)) {
    const entry = add(byId("details"), "p", "");
    add(entry, "b", value.name);
    add(entry, "span", ` ${value.dtype}[${value.shape.join(", ")}], step ${value.step}, ` +
        `offset ${value.offset}, strides [${value.strides.join(", ")}]`, "note");
    if (value.nodes) add(entry, "div", `Nodes: ${value.nodes.join(", ")}`, "note");
    for (const sentence of value.why.split(/(?<=\.) /)) add(entry, "div", sentence);
  }
  if (values.length > MOST_SHOWN) {
    add(byId("details"), "p", `and ${values.length - MOST_SHOWN} more`, "note");
  }
}

function show(storage) {
  document.querySelector(".chosen")?.classList.remove("chosen");
  boxes.get(storage).classList.add("chosen");
  byId("details").replaceChildren();
  add(byId("details"), "h2", `${size(storage.bytes)} at offset ${storage.offset}`);
  add(byId("details"), "p", `From step ${storage.first_step} (${report.steps[storage.first_step]}) ` +
      `to step ${storage.last_step} (${report.steps[storage.last_step]})`, "note");
  if (storage.scratch_of) add(byId("details"), "p", `Scratch for ${storage.scratch_of}.`);
  list(members.get(storage.name));
}

function find() {
  const wanted = byId("find").value.toLowerCase();
  const matches = value => wanted !== "" &&
      [value.name, ...value.nodes ?? []].some(name => name.toLowerCase().includes(wanted));
  for (const [storage, box] of boxes) {
    box.classList.toggle("match", members.get(storage.name).some(matches));
  }
  if (wanted === "") return;
  byId("details").replaceChildren();
  list([...members.values()].flat().filter(matches));
}

// A buffer has the name of the node that first fills it, along its longer side and cut to fit.
function label(storage, box) {
  const [left, top, width, height] = ["x", "y", "width", "height"].map(key => +box.getAttribute(key));
  const value = members.get(storage.name)[0], name = value?.nodes?.[0] ?? value?.name;
  const room = Math.floor((Math.max(width, height) - 6) / 6.4);
  if (!name || room < 5 || Math.min(width, height) < 12) return;
  const place = width >= height ? `translate(${left + 3} ${top + 11})`
                                : `translate(${left + 11} ${top + height - 3}) rotate(-90)`;
  draw("text", {class: "name", transform: place}, name.length > room ? `…${name.slice(1 - room)}` : name);
}

function plot() {
  const left = 64, top = 22, right = 12, bottom = 44;
  const width = byId("scroll").clientWidth * 2 ** byId("zoom").value;
  const height = byId("scroll").clientHeight;
  const tallest = Math.max(arena.bytes, 64);
  const x = step => left + step / report.steps.length * (width - left - right);
  const y = offset => height - bottom - offset / tallest * (height - top - bottom);
  byId("plot").replaceChildren();
  boxes.clear();
  byId("plot").setAttribute("width", width);
  byId("plot").setAttribute("height", height);
  const unit = 2 ** Math.ceil(Math.log2(tallest / 8));
  for (let offset = 0; offset <= tallest; offset += unit) {
    draw("line", {class: "grid", x1: left, x2: width - right, y1: y(offset), y2: y(offset)});
    draw("text", {x: left - 6, y: y(offset) + 4, "text-anchor": "end"}, size(offset));
  }
  const stride = 10 * Math.ceil(report.steps.length / width * 8);
  for (let step = 0; step < report.steps.length; step += stride) {
    draw("text", {x: x(step), y: y(0) + 16}, step === 0 ? "step 0" : step);
  }
  const isPlotted = storage => arena.after ? storage.after === arena.after : storage.kind === "arena";
  for (const storage of report.storages.filter(isPlotted)) {
    const shared = members.get(storage.name).length > 1;
    const box = draw("rect", {
      class: storage.scratch_of ? "scratch" : shared ? "shared" : "single",
      x: x(storage.first_step), y: y(storage.offset + storage.bytes),
      width: Math.max(1, x(storage.last_step + 1) - x(storage.first_step)),
      height: Math.max(1, y(0) - y(storage.bytes)),
    });
    box.onpointerenter = () => pinned || show(storage);
    box.onclick = () => { pinned = pinned === storage ? null : storage; show(storage); };
    boxes.set(storage, box);
    label(storage, box);
  }
  const bound = y(arena.lower_bound_bytes), peak = x(arena.peak_step + 0.5);
  draw("line", {id: "bound", x1: left, x2: width - right, y1: bound, y2: bound});
  draw("line", {id: "peak", x1: peak, x2: peak, y1: top, y2: y(0) + 20});
  draw("text", {class: "mark", x: width - right, y: bound - 5, "text-anchor": "end"},
       `bound ${size(arena.lower_bound_bytes)}`);
  draw("text", {class: "mark", x: peak, y: y(0) + 32, "text-anchor": peak < width / 2 ? "start" : "end"},
       `peak at step ${arena.peak_step} (${report.steps[arena.peak_step]})`);
  find();
}

document.title = byId("title").textContent = `${report.title || "Model"}: memory plan`;
const figures = [["Arena", size(report.arena_bytes)], ["Bound", size(report.lower_bound_bytes)],
                 ["Without reuse", size(report.no_reuse_bytes)], ["Total", size(report.total_bytes)],
                 ["Threads", report.threads], ...Object.entries(report.sizes)];
for (const [name, figure] of figures) add(add(byId("figures"), "span", `${name} `), "b", figure);
const parts = [["weights", "Weights", report.weight_bytes], ["state", "State", report.state_bytes],
               ["single", "Arena", report.arena_bytes], ["late", "Late arenas", report.late_bytes],
               ["outputs", "Outputs", report.output_bytes], ["code", "Code, about", report.code_bytes]];
for (const [kind, name, bytes] of parts.filter(part => part[2] > 0)) {
  add(byId("parts"), "div", "", kind).style.flex = `${bytes} 0 1px`;
  add(byId("legend"), "i", "", `key ${kind}`);
  add(add(byId("legend"), "span", `${name} `), "b", size(bytes));
}
for (const each of arenas) {
  add(byId("arena"), "option", each.after ? `Late arena, at ${each.after} = ${report.data_sizes[each.after]}` : "Arena")
      .selected = each === arena;
}
byId("arena").hidden = arenas.length === 1;
byId("arena").onchange = () => { arena = arenas[byId("arena").selectedIndex]; pinned = null; plot(); };
byId("find").oninput = find;
byId("zoom").oninput = window.onresize = plot;
plot();
const atPeak = [...boxes.keys()].filter(
    storage => storage.first_step <= arena.peak_step && arena.peak_step <= storage.last_step);
if (atPeak.length > 0) show(atPeak.reduce((a, b) => b.bytes > a.bytes ? b : a));
</script>
</html>
)html";

}  // namespace

std::string render_page(const std::string& json) {
  std::string page = kPageHead;
  for (char c : json) {
    if (c == '<') {
      page += "\\u003c";  // Or a name could close the script element.
    } else {
      page += c;
    }
  }
  return page + kPageTail;
}

}  // namespace insitu
