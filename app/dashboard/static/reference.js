// The API reference, drawn from /openapi.json.

import { get } from "./api.js";
import { h } from "./dom.js";
import { emptyState, heading, muted, table } from "./widgets.js";

const LIMITS = { minimum: "≥", exclusiveMinimum: ">", maximum: "≤", exclusiveMaximum: "<" };

/** Descriptions use no Markdown but `code`. */
const prose = (text = "") =>
  text.split("`").map((part, index) => (index % 2 ? h("code", part) : part));
const between = (separator, parts) =>
  parts.map((part, index) => [index > 0 && muted(separator), part]);

function typeOf(schema = {}) {
  const choices = schema.anyOf ?? schema.oneOf;
  if (schema.$ref) {
    const name = schema.$ref.split("/").at(-1);
    return h("a", { href: `#${name}` }, name);
  }
  if (choices) return between(" | ", choices.map(typeOf));
  if ("const" in schema) return JSON.stringify(schema.const);
  if (schema.enum)
    return between(
      " | ",
      schema.enum.map((value) => JSON.stringify(value)),
    );
  if (schema.prefixItems) return ["[", between(", ", schema.prefixItems.map(typeOf)), "]"];
  if (schema.type === "array") return ["[", typeOf(schema.items), ", …]"];
  if (typeof schema.additionalProperties === "object" && !schema.properties) {
    return ["{name: ", typeOf(schema.additionalProperties), "}"];
  }
  if (schema.properties) {
    const members = Object.entries(schema.properties).map(([name, part]) => [
      `${name}: `,
      typeOf(part),
    ]);
    return ["{", between(", ", members), "}"];
  }
  const limits = Object.keys(LIMITS).filter((key) => key in schema && Math.abs(schema[key]) < 1e9);
  return [
    schema.format ?? schema.type ?? "any",
    limits.map((key) => muted(` ${LIMITS[key]} ${schema[key]}`)),
  ];
}

/** Parameters and an object's members alike: {name, required, schema, description, in}. */
function fieldTable(fields) {
  const name = (field) => [
    h("code", field.name),
    h("div.small.muted", [field.in, field.required && "required"].filter(Boolean).join(", ")),
  ];
  const meaning = ({ description, schema }) => [
    prose(description ?? schema.description),
    (schema.default ?? null) !== null &&
      h("div.small.muted", "Default: ", h("code", JSON.stringify(schema.default))),
  ];
  const columns = [
    ["Name", name, "tight"],
    ["Type", (field) => h("code", typeOf(field.schema))],
    ["Meaning", meaning, "prose"],
  ];
  return fields.length > 0 && table(columns, fields);
}

const bodies = (content = {}) =>
  Object.entries(content).map(([type, { schema }]) =>
    h("div", h("code", muted(type, " "), typeOf(schema))),
  );

function operation(path, method, details) {
  const responses = [
    ["Status", ([status]) => h("code", status), "tight"],
    ["Body", ([, response]) => bodies(response.content)],
    ["Meaning", ([, response]) => prose(response.description), "prose"],
  ];
  return h(
    "details",
    { id: details.operationId },
    h("summary", h(`span.method.${method}`, method), h("code", path), muted(details.summary)),
    details.description && h("p", prose(details.description)),
    fieldTable(details.parameters ?? []),
    details.requestBody && h("div", h("b", "Request body"), bodies(details.requestBody.content)),
    table(responses, Object.entries(details.responses)),
  );
}

function model([name, schema]) {
  const fields = Object.entries(schema.properties ?? {}).map(([field, part]) => ({
    name: field,
    schema: part,
    required: schema.required?.includes(field),
  }));
  return h(
    "details",
    { id: name },
    h("summary", h("code", name)),
    schema.description && h("p", prose(schema.description)),
    fieldTable(fields) || h("p", h("code", typeOf(schema))),
  );
}

function reference({ info, paths, components }) {
  const operations = Object.entries(paths).flatMap(([path, methods]) =>
    Object.entries(methods).map(([method, details]) => [path, method, details]),
  );
  const byTag = Map.groupBy(operations, ([, , details]) => details.tags?.[0] ?? "other");
  const group = (title, items) => h("section.card.flush.reference", h("h2.padded", title), items);
  const usage = h(
    "span",
    `Version ${info.version}. Where tokens are on, send `,
    h("code", "Authorization: Bearer TOKEN"),
    ".",
  );
  return h(
    "div.page",
    heading("API reference", usage, h("a.button", { href: "openapi.json" }, "openapi.json")),
    [...byTag].map(([tag, members]) =>
      group(
        tag,
        members.map((member) => operation(...member)),
      ),
    ),
    group("schemas", Object.entries(components.schemas).map(model)),
  );
}

function openTarget() {
  const target = document.getElementById(location.hash.slice(1));
  target?.setAttribute("open", "");
  target?.scrollIntoView();
}

const failure = (error) => h("div.card", emptyState("The schema did not load", error.message));
document.querySelector("main").replaceChildren(await get("openapi.json").then(reference, failure));
addEventListener("hashchange", openTarget);
openTarget();
