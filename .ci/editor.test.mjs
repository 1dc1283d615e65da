// What an author gets from the manifest schema in VS Code. `»` marks the cursor, or where an error must point.
import assert from "node:assert/strict";
import { readFileSync, readdirSync } from "node:fs";
import test from "node:test";
import { pathToFileURL } from "node:url";
import { fuzzyScore } from "monaco-editor-core/esm/vs/base/common/filters.js";
import { SnippetParser } from "monaco-editor-core/esm/vs/editor/contrib/snippet/browser/snippetParser.js";
import json from "vscode-json-languageservice";

const read = (path) => readFileSync(path, "utf8");
const schema = JSON.parse(read("schema/manifest.schema.json"));
const full = read("case-dsl/tests/loader/full.json");

const service = json.getLanguageService({
  schemaRequestService: async (uri) => read(new URL(uri)),
  workspaceContext: { resolveRelativePath: (path, base) => new URL(path, base).href },
});
const associations = JSON.parse(read(".vscode/settings.json"))["json.schemas"];
service.configure({ schemas: associations.map(({ url, fileMatch }) => ({ uri: pathToFileURL(url).href, fileMatch })) });

/** Text with no `$schema` gets the schema from the shipped setting alone. */
function open(marked, path = "cases/draft.json") {
  const document = json.TextDocument.create(pathToFileURL(path).href, "json", 0, marked.replace("»", ""));
  const [tree, cursor] = [service.parseJSONDocument(document), document.positionAt(marked.indexOf("»"))];
  return {
    cursor,
    errors: () => service.doValidation(document, tree),
    offers: async () => (await service.doComplete(document, cursor, tree)).items,
    hover: async () => (await service.doHover(document, cursor, tree))?.contents.join(""),
  };
}

test("the catalogue and the examples have no errors", async () => {
  for (const folder of ["cases", "examples/shop/cases", "case-dsl/tests/loader"]) {
    const paths = readdirSync(folder).filter((name) => name.endsWith(".json")).map((name) => `${folder}/${name}`);
    assert.ok(paths.length > 0);
    for (const path of paths) {
      assert.deepEqual(await open(read(path), path).errors(), [], path);
      const broken = read(path).replace('"cases"', '"casse"');
      assert.equal((await open(broken, path).errors()).length, 1, `${path} does not get the schema`);
    }
  }
});

/** Each object that the schema has keys for: the text before and after its inside, and its keys. */
function* objects(rule, before = "", after = "", seen = []) {
  const reference = rule.$ref ?? rule.allOf?.[0].$ref;
  if (reference && !seen.includes(reference)) {
    yield* objects(schema.definitions[reference.split("/").pop()], before, after, [...seen, reference]);
  }
  if (rule.properties) yield { before: `${before}{`, after: `}${after}`, keys: Object.keys(rule.properties) };
  for (const [key, inner] of Object.entries({ ...rule.properties, 18: rule.additionalProperties })) {
    if (inner) yield* objects(inner, `${before}{"${key}": `, `}${after}`, seen);
  }
  if (rule.items) yield* objects(rule.items, `${before}[`, `]${after}`, seen);
}

test("every key has completion and a hover text", async (t) => {
  let count = 0;
  for (const { before, after, keys } of objects(schema)) {
    const offered = (await open(`${before}"»"${after}`).offers()).map((offer) => offer.label);
    assert.deepEqual(offered.sort(), [...keys].sort(), before);
    for (const key of keys) {
      assert.match((await open(`${before}"»${key}": 0${after}`).hover()) ?? "", /\w+ \w+/, `${before}"${key}"`);
      count += 1;
    }
  }
  assert.ok(count > 500);
  t.diagnostic(`${count} places of keys`);
});

const step = (inside) => `{ "schema": 1, "sqlstate": "22012", "cases": [{ "id": "a", "steps": [{ ${inside} }] }] }`;
const check = (inside) => step(`"sql": "", "expect": { ${inside} }`);

/** What the editor would insert for each offer that survives its filter, best first. */
async function typing(word, marked) {
  const typed = `"${word}`;
  const score = ({ filterText, label }, text = filterText ?? label) =>
    fuzzyScore(typed, typed.toLowerCase(), 0, text, text.toLowerCase(), 0)?.[0];
  const offers = (await open(marked.replace("»", `${typed}»"`)).offers()).filter((offer) => score(offer) !== undefined);
  const insert = ({ textEdit }) => new SnippetParser().parse(textEdit.newText).resolveVariables({ resolve: () => "overtyped" });
  return offers.sort((a, b) => score(b) - score(a)).map((offer) => [offer.label, insert(offer).toString()]);
}

test("a condition name completes to its code", async () => {
  const places = [
    '{ "sqlstate": » }',
    check('"error": { "sqlstate": » }'),
    check('"error": { "sqlstate": { "one_of": [»] } }'),
    check('"notices": [{ "sqlstate": » }]'),
    check('"log": { "sqlstate": » }'),
    step('"expect_on": { "10": { "error": { "sqlstate": » } } }'),
  ];
  for (const place of places) {
    for (const word of ["unique", "23505"]) {
      assert.deepEqual((await typing(word, place))[0], ["23505 unique_violation", '"23505"'], place);
    }
  }
  for (const [code, name] of read("case-dsl/data/codes.tsv").trim().split("\n").map((row) => row.split("\t"))) {
    assert.ok((await typing(name, places[0])).some(([, inserted]) => inserted === `"${code}"`), name);
  }
});

test("choices complete", async () => {
  assert.deepEqual(await typing("INT", check('"status": »')), [['"INTRANS"', '"INTRANS"']]);
  assert.deepEqual(await typing("sy", step('"wire": [»]')), [['"sync"', '"sync"']]);
  assert.match(await open(step('"wait": "»closed"')).hover(), /Until the server closes it/);
});

test("any misspelt key gives one error, at that key", async () => {
  const known = new Set([...objects(schema)].flatMap(({ keys }) => keys));
  for (const { index, 1: key } of full.matchAll(/"(\w+)":/g)) {
    if (!known.has(key)) continue;
    const marked = `${full.slice(0, index)}»"x${full.slice(index + 1)}`;
    await givesOneError(marked, new RegExp(`x${key} is not allowed`), "case-dsl/tests/loader/full.json");
  }
});

async function givesOneError(marked, message, path) {
  const file = open(marked, path);
  const errors = await file.errors();
  assert.equal(errors.length, 1, JSON.stringify(errors));
  assert.match(errors[0].message, message);
  assert.deepEqual(errors[0].range.start, file.cursor);
}

const top = (inside) => `{ "schema": 1, "cases": [{ "id": "a" }], ${inside} }`;
const inCase = (inside) => step('"sql": ""').replace('"id": "a"', inside);
const wholeStep = (inside) => step(inside).replace('"steps": [', '"steps": [»');
const mistakes = {
  "a missing key": ['»{ "schema": 1, "cases": [{ "id": "a" }] }', /Missing property "sqlstate"/],
  "a short code": [top('"sqlstate": »"2350"'), /five digits or letters/],
  "a name for a code": [check('"error": { "sqlstate": »"unique_violation" }'), /five digits or letters/],
  "a bad code among several": [check('"log": { "sqlstate": { "one_of": ["23505", »"x"] } }'), /five digits/],
  "a bad id": [inCase('"id": »"two words"'), /an id is letters/],
  "a bad version": [inCase('"id": "a", "versions": [»">=14"]'), /"14\+"/],
  "a version too old": [inCase('"id": "a", "versions": [»9.6]'), /minimum of 10/],
  "a bad range": [step('"sql": "", "expect_on": { »"old": {} }'), /"10-17"/],
  "text for a list": [inCase('"id": "a", "setup": »"SELECT 1"'), /Expected.* "?array/],
  "an unknown need": [inCase('"id": "a", "needs": [»"root"]'), /"superuser"/],
  "no action": [wholeStep('"name": "a"'), /exactly one action/],
  "two actions": [wholeStep('"sql": "", "wait": "result"'), /exactly one action/],
  "a number for a choice": [step('"wait": »1'), /"result", "closed"/],
  "null for a key": [step('"sql": »null'), /Expected.* "?string/],
  "a quoted number": [step('"idle_ms": »"5"'), /Expected.* "?integer/],
  "a status in lower case": [check('"status": »"idle"'), /"IDLE"/],
  "a code for an error": [check('"error": »"23505"'), /Expected.* object/],
  "a row without its list": [check('"rows": [»1]'), /Expected.* "?array/],
  "a field that logs lack": [check('"log": { »"table_name": "t" }'), /table_name is not allowed/],
  "two matchers": [check('"tag": »{ "contains": "a", "not": "b" }'), /limit of 1/],
  "an unknown key beside a matcher": [check('"tag": { "contains": "a", »"flags": "i" }'), /flags is not allowed/],
  "an unknown message": [step('"wire": [»"synk"]'), /"sync"/],
  "half a byte": [step('"wire": [{ "raw": »"f" }]'), /pairs of hexadecimal/],
  "text without a count": [step('"sql": "", "copy_in": »{ "text": "a" }'), /repeat/],
  "a trailing comma": [top('"sqlstate": "22012"»,'), /Trailing comma/],
};
for (const [name, [marked, message]] of Object.entries(mistakes)) {
  test(`${name} gives one error`, () => givesOneError(marked, message));
}
