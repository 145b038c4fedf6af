import { get, jobPath } from "../api.js";
import { Board, COLOURS } from "../charts/board.js";
import { h, update } from "../dom.js";
import * as format from "../format.js";
import { jobLink, link } from "../visit.js";
import * as ui from "../widgets.js";
import { inline } from "../yaml.js";

export function comparePage(visit) {
  const ids = [...new Set(visit.query.getAll("job"))];
  visit.setTitle("Compare");
  if (ids.length < 2 || ids.length > COLOURS) {
    const back = h("a.button", { href: link("jobs") }, "All jobs");
    const advice = "Tick them in the job list, then press Compare.";
    visit.root.append(ui.card(null, ui.emptyState(`Choose 2 to ${COLOURS} jobs`, advice, back)));
    return;
  }
  const outcomes = h("div.card.flush");
  const differences = h("section.card.flush", { "aria-label": "Differences" });
  const board = new Board(visit, () => refresh());
  const refresh = visit.poll(2, async () => {
    const jobs = await Promise.all(ids.map((id) => get(jobPath(id))));
    const title = (job) =>
      h(
        "span.row.unbroken",
        h(`i.swatch.series-${jobs.indexOf(job)}`),
        h("a.name", { href: jobLink(job.id) }, ui.jobName(job)),
      );
    update(outcomes, ui.table([["Job", title], ...OUTCOMES], jobs));
    update(differences, h("h2.padded", "Where the specs differ"), differenceTable(jobs, title));
    if (!outcomes.isConnected) {
      visit.root.append(
        ui.heading(`Comparing ${jobs.length} jobs`),
        outcomes,
        differences,
        board.element,
      );
    }
    await board.show(jobs);
  });
}

const OUTCOMES = [
  ["Id", (job) => h("code.muted", job.id), "optional"],
  ["State", (job) => ui.badge(job.state)],
  ["Step", (job) => format.count(job.step), "number optional"],
  ["Loss", (job) => format.number(job.latest.loss), "number"],
  [
    "Best",
    ({ best }) => [best && ui.muted(best.metric, " "), format.number(best?.value)],
    "number optional",
  ],
];

function differenceTable(jobs, title) {
  const specs = jobs.map((job) => new Map(leaves(job.spec, "")));
  const paths = [...new Set(specs.flatMap((spec) => [...spec.keys()]))];
  const differing = paths.filter(
    (path) => path !== "name" && specs.some((spec) => spec.get(path) !== specs[0].get(path)),
  );
  if (!differing.length) return h("p.muted.padded", "Nowhere, names aside.");
  const value = (spec) => (path) =>
    spec.has(path) ? h("code", spec.get(path)) : ui.muted(format.MISSING);
  const columns = jobs.map((job, index) => [title(job), value(specs[index])]);
  return ui.table([["Field", (path) => h("code.muted", path)], ...columns], differing);
}

/** [path, value as YAML] for each field that is set. A list of plain values counts as one. */
function leaves(value, path) {
  if (value === null) return [];
  const isObject = (part) => typeof part === "object";
  if (!isObject(value) || (Array.isArray(value) && !value.some(isObject)))
    return [[path, inline(value)]];
  const pathTo = (key) =>
    Array.isArray(value) ? `${path}[${key}]` : path ? `${path}.${key}` : key;
  return Object.entries(value).flatMap(([key, part]) => leaves(part, pathTo(key)));
}
