import { bar, bars, columns, duration, element, money, note, number, percent } from "./drawing.js";

const REFRESH_MS = 3000;
const LISTED = 50;
const RANGES = { "1h": "1 hour", "24h": "24 hours", "7d": "7 days", "30d": "30 days", all: "All" };
const WINDOWS = { 60: "minute", 3600: "hour", 86400: "day" };
const PAUSES = {
  latency: "the destination is slower than its target",
  breaker: "the destination is failing",
  memory: "the memory budget is spent",
  read_ahead: "the read-ahead limit is reached",
  checkpoint: "the checkpoint is at its size limit",
  registry: "the schema registry is unreachable",
  replay: "the offsets were reset backward, which needs `batchgate replay`",
};
const CLOSES = {
  count: "max_items", bytes: "max_bytes", weight: "max_weight", time: "max_wait", deadline: "a deadline",
  critical: "a critical item", split: "a split", probe: "a probe", confirm: "a confirmation",
};
const WAITS = { to_100ms: "up to 100 ms", to_1s: "up to 1 s", to_10s: "up to 10 s", to_1m: "up to 1 min", longer: "longer" };

const failures = ({ statuses }) => statuses.failed + statuses.rejected + statuses.skipped;
const problems = (figures) => failures(figures) + figures.statuses.uncertain;
const onTime = (figures) => percent(figures.deadlines_met, figures.deadlines_met + figures.deadlines_missed);
const meanWait = (figures) => (figures.calls ? duration(figures.wait_seconds / figures.calls) : "–");
const LAYERS = [
  { name: "succeeded", tone: "main", amount: (each) => each.statuses.succeeded },
  { name: "dropped", tone: "rest", amount: (each) => each.outcomes - each.statuses.succeeded - problems(each) },
  { name: "uncertain", tone: "warn", amount: (each) => each.statuses.uncertain },
  { name: "failed, rejected, skipped", tone: "bad", amount: failures },
];

const byId = (id) => document.getElementById(id);
const chosen = () => ({ last: "1h", order: "outcomes", ...Object.fromEntries(new URLSearchParams(location.hash.slice(1))) });
const parameters = (values) => new URLSearchParams(Object.entries(values).filter(([, value]) => value != null));
const linkTo = (changes) => `#${parameters({ ...chosen(), ...changes })}`;
const tenantLink = (tenant) => element("a", { href: linkTo({ tenant }), title: tenant }, element("bdi", {}, tenant || "(no tenant)"));

/** Leaves an unchanged part alone, so that focus, selection and tooltips survive a refresh. */
function show(id, ...children) {
  const holder = byId(id);
  const next = holder.cloneNode();
  next.append(...children);
  if (!next.isEqualNode(holder)) holder.replaceChildren(...next.childNodes);
}

const notice = (tone, title, text) => element("p", { class: `notice ${tone}` }, element("strong", {}, title), text);

function notices(status, totals) {
  const found = status.paused.map(({ lane, reason, partitions, detail }) =>
    notice("warn", "Paused", `The ${lane} lane has paused ${partitions.length} of ${status.partitions} partitions: ${PAUSES[reason] ?? reason}. ${detail}`));
  if (status.unattended.length) {
    const since = status.workers.length || !status.last_heard ? "" : ` The last report came ${duration(Math.round(status.now - status.last_heard))} ago.`;
    found.push(notice("bad", "No worker", `${status.unattended.length} of ${status.partitions} partitions have no worker.${since}`));
  }
  if (!found.length) found.push(notice("good", "Running", `${status.workers.length} worker(s) on ${status.partitions} partitions. Nothing is paused.`));
  if (status.held.length) found.push(notice("warn", "Held", `An operator holds: ${status.held.join(", ")}.`));
  if (status.lost) found.push(notice("bad", "Incomplete", `Retention deleted about ${number(status.lost)} events before they were counted.`));
  if (totals.unreadable_events) found.push(notice("bad", "Incomplete", `${number(totals.unreadable_events)} events could not be read.`));
  return found;
}

function tiles(totals, waiting, waitingDetail) {
  const tile = (name, value, detail, tone) =>
    element("div", {}, element("dt", {}, name), element("dd", {}, element("b", { class: tone }, value), element("small", {}, detail)));
  const { succeeded, uncertain } = totals.statuses;
  const calls = totals.calls ? `${number(totals.items_sent / totals.calls)} items, ${duration(totals.call_seconds / totals.calls)} each` : "";
  return [
    tile("Outcomes", number(totals.outcomes), `${percent(succeeded, totals.outcomes)} succeeded`),
    tile("Dead letters", number(problems(totals)), `${number(uncertain)} uncertain`, problems(totals) ? "bad" : null),
    tile("Unfinished now", number(waiting), waitingDetail),
    tile("Calls", number(totals.calls), calls),
    tile("Deadlines met", onTime(totals), `${number(totals.deadlines_missed)} missed`),
    tile("Cost", money(totals.cost), `${number(totals.cost_per_valid_item)} per valid item`),
  ];
}

function usersTable(users, totals, heading, nameOf, order) {
  if (!users.length) return note("None in this period.");
  const fields = [
    ["Share of call time", "call_seconds", (each) => bar(each.call_seconds / (totals.call_seconds || 1))],
    ["Outcomes", "outcomes", (each) => number(each.outcomes)],
    ["Dead", "problems", (each) => number(problems(each))],
    ["On time", null, onTime],
    ["Wait", null, meanWait],
    ["Weight", "weight", (each) => number(each.weight)],
    ["Cost", "cost", (each) => money(each.cost)],
    ["Per valid item", null, (each) => number(each.cost_per_valid_item)],
  ];
  const head = fields.map(([title, key]) =>
    element("th", { "aria-sort": order && key === order ? "descending" : null }, order && key ? element("a", { href: linkTo({ order: key }) }, title) : title));
  const rows = users.map((each) => element("tr", {}, element("td", {}, nameOf(each)),
    ...fields.map(([, key, cell]) => element("td", { class: key === "problems" && problems(each) ? "bad" : null }, cell(each)))));
  return element("table", {}, element("thead", {}, element("tr", {}, element("th", {}, heading), ...head)), element("tbody", {}, ...rows));
}

function render({ last, tenant, order }, status, totals, series, listed) {
  const everyone = tenant == null;
  document.title = `${everyone ? "" : `${tenant} · `}${status.name} · batchgate ledger`;
  show("name", status.name);
  byId("name").href = linkTo({ tenant: null });
  show("tenant", everyone ? "" : tenant || "(no tenant)");
  show("ranges", ...Object.entries(RANGES).map(([key, title]) =>
    element("a", { href: linkTo({ last: key }), "aria-current": key === last ? "true" : null }, title)));
  show("notices", ...notices(status, totals));

  const own = status.waiting.find((each) => each.tenant === tenant)?.items;
  const detail = everyone ? `${number(status.parked)} parked, ${number(status.diverted)} heavy` : own ? "" : "not among the longest queues";
  show("tiles", ...tiles(totals, everyone ? status.unfinished : own, detail));

  const now = Math.floor(status.now);
  const [title, spend] = totals.cost ? ["Cost", "cost"] : ["Weight", "weight"];
  show("per-window", `per ${WINDOWS[series.width]}, UTC`);
  show("legend", ...LAYERS.map(({ name, tone }) => element("span", { class: tone }, name)));
  show("outcomes-chart", columns(byId("outcomes-chart"), series, now, LAYERS));
  show("spend-title", title, element("small", {}, `per ${WINDOWS[series.width]}`));
  show("spend-chart", columns(byId("spend-chart"), series, now, [{ name: spend, tone: "good", amount: (each) => each[spend] }]));

  byId("search").hidden = !everyone;
  show("users-title", everyone ? "Who is using the destination" : "By class");
  show("users", everyone
    ? usersTable(listed.tenants, totals, "Tenant", (each) => tenantLink(each.tenant), order)
    : usersTable(totals.classes, totals, "Class", (each) => element("bdi", {}, each.class)));
  show("users-note", everyone && listed.count > LISTED ? `The first ${LISTED} of ${number(listed.count)} tenants. The export has them all.` : "");

  const shares = (counts, labels) => Object.entries(counts).map(([key, count]) => [labels[key] ?? key, count, percent(count, totals.calls)]);
  const closes = shares(totals.close_reasons, CLOSES).filter(([, count]) => count).sort((a, b) => b[1] - a[1]);
  show("waiting", bars(status.waiting.slice(0, 11).map((each) => [tenantLink(each.tenant), each.items]), "Nobody is waiting.", "warn"));
  show("closes", bars(closes, "No calls in this period."));
  show("waits", bars(shares(totals.waits, WAITS), "No calls in this period."));
  show("errors", bars(Object.entries(totals.errors).sort((a, b) => b[1] - a[1]).slice(0, 8), "No errors in this period.", "bad"));
  const behind = status.behind == null ? "Kafka is not answering, so the totals may be old."
    : status.behind ? `About ${number(status.behind)} records are still to be counted.` : "Every event has been counted.";
  show("freshness", `Updated at ${new Date(now * 1000).toISOString().slice(11, 19)} UTC. ${behind}`);
}

async function ask(path, values = {}) {
  // An address that holds the token cannot be fetched, so the page's own is not used as the base.
  const response = await fetch(new URL(`api/${path}?${parameters(values)}`, location.origin + location.pathname));
  if (!response.ok) throw new Error((await response.json().catch(() => ({}))).error ?? `Status ${response.status}.`);
  return response.json();
}

let turn = 0;
let timer;

async function refresh() {
  clearTimeout(timer);
  const [mine, view, began] = [++turn, chosen(), performance.now()];
  const selection = { last: view.last === "all" ? null : view.last, tenant: view.tenant };
  byId("export").href = `api/export.csv?${parameters(selection)}`;
  try {
    const ranking = { ...selection, order: view.order, search: byId("search").value, limit: LISTED };
    const answers = await Promise.all([ask("status"), ask("totals", selection), ask("series", selection), view.tenant == null && ask("tenants", ranking)]);
    if (mine === turn) render(view, ...answers);
  } catch (problem) {
    if (mine === turn) show("notices", notice("bad", "No answer", `The figures below may be old. ${problem.message}`));
  }
  // A page left open must not keep a large ledger busy.
  if (mine === turn && !document.hidden) timer = setTimeout(refresh, Math.max(REFRESH_MS, 5 * (performance.now() - began)));
}

function refreshSoon() {
  clearTimeout(timer);
  timer = setTimeout(refresh, 200);
}

addEventListener("hashchange", refresh);
addEventListener("resize", refreshSoon);
document.addEventListener("visibilitychange", refreshSoon);
byId("search").addEventListener("input", refreshSoon);
refresh();
