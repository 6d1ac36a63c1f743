// Builds elements from data. Names reach the page only as text nodes, never as markup.

const LOCALE = "en-US";
const precise = new Intl.NumberFormat(LOCALE, { maximumSignificantDigits: 3 });
const whole = new Intl.NumberFormat(LOCALE, { maximumFractionDigits: 0 });
const cents = new Intl.NumberFormat(LOCALE, { minimumFractionDigits: 2, maximumFractionDigits: 2 });
const compact = new Intl.NumberFormat(LOCALE, { notation: "compact", maximumSignificantDigits: 3 });

export const number = (value) => (value == null ? "–" : (value >= 100 ? whole : precise).format(value));
export const money = (value) => (value >= 1 ? cents.format(value) : number(value));
export const duration = (seconds) => (seconds < 1 ? `${number(seconds * 1000)} ms` : `${number(seconds)} s`);
const sum = (values) => values.reduce((total, value) => total + value, 0);

/** Only all shows as 100%, and only none as 0%. */
export function percent(part, all) {
  if (!all) return "–";
  const tenths = Math.floor((1000 * part) / all);
  return part && !tenths ? "<0.1%" : `${tenths / 10}%`;
}

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) if (value != null) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

export const element = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
const shape = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
export const note = (text) => element("p", { class: "note" }, text);

export function bar(share, tone = "main") {
  const filled = element("span");
  filled.style.width = share ? `max(3px, ${100 * share}%)` : "0";
  return element("span", { class: `bar ${tone}` }, filled);
}

/** Each of `entries` is a label, an amount and, perhaps, the text to show for it. */
export function bars(entries, whenEmpty, tone) {
  const most = Math.max(0, ...entries.map(([, amount]) => amount));
  if (!most) return note(whenEmpty);
  const cells = entries.flatMap(([label, amount, text]) => [
    element("span", {}, label),
    bar(amount / most, tone),
    element("span", {}, text ?? number(amount)),
  ]);
  return element("div", { class: "bars" }, ...cells);
}

function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * [1, 1.2, 1.6, 2, 3, 4, 5, 6, 8, 10].find((step) => step * power >= value);
}

function timeLabel(start, width) {
  const options = width < 86400 ? { timeStyle: "short", hourCycle: "h23" } : { month: "short", day: "numeric" };
  return new Date(start * 1000).toLocaleString(LOCALE, { ...options, timeZone: "UTC" });
}

/** Stacked columns, one for each window up to `now`. Each layer has a `name`, a `tone` and an `amount(window)`. */
export function columns(holder, series, now, layers) {
  const { width, windows } = series;
  const last = now - (now % width);
  const first = series.start || Math.max(Math.min(windows[0]?.start ?? last, last - 6 * width), last - 999 * width);
  const shown = windows.filter((each) => each.start >= first && each.start <= last);
  const most = Math.max(0, ...shown.map((each) => sum(layers.map((layer) => layer.amount(each)))));
  if (!most) return note("Nothing in this period.");

  const [left, top, right, bottom] = [46, 8, holder.clientWidth, holder.clientHeight - 20];
  const slots = (last - first) / width + 1;
  const step = (right - left) / slots;
  const ceiling = roundUp(most);
  const scale = (bottom - top) / ceiling;
  const label = `${layers.map((layer) => layer.name).join(", ")} over time`;
  const chart = shape("svg", { width: right, height: holder.clientHeight, role: "img", "aria-label": label });

  for (const level of [0, ceiling / 2, ceiling]) {
    const y = bottom - level * scale;
    chart.append(shape("line", { x1: left, x2: right, y1: y, y2: y }));
    chart.append(shape("text", { x: left - 6, y: y + 4, "text-anchor": "end" }, compact.format(level)));
  }
  for (let slot = 0; slot < slots; slot += Math.ceil(80 / step)) {
    const x = left + (slot + 0.5) * step;
    const text = timeLabel(first + slot * width, width);
    if (x < right - 20) chart.append(shape("text", { x, y: bottom + 15, "text-anchor": "middle" }, text));
  }
  for (const each of shown) {
    const x = left + ((each.start - first) / width + 0.1) * step;
    const lines = layers.map((layer) => `${layer.name}: ${number(layer.amount(each))}`);
    const column = shape("g", {}, shape("title", {}, [`${timeLabel(each.start, width)} UTC`, ...lines].join("\n")));
    let y = bottom;
    for (const layer of layers.filter((layer) => layer.amount(each))) {
      const height = Math.max(1, layer.amount(each) * scale);
      y -= height;
      column.append(shape("rect", { class: layer.tone, x, y, width: 0.8 * step, height }));
    }
    chart.append(column);
  }
  return chart;
}
