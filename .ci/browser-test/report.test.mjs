// The report as a reader meets it: opened from disk in Chromium. `.ci/browser` builds ./site and runs this.
import assert from "node:assert/strict";
import { readFileSync, readdirSync } from "node:fs";
import { after, test } from "node:test";
import { pathToFileURL } from "node:url";
import { chromium } from "playwright-core";

const site = `${pathToFileURL("site")}/`;
const pages = ["index.html", "changes.html", ...readdirSync("site/codes").map((name) => `codes/${name}`)];
const codes = ["22012", "23001", "23505", "40P01", "57P01", "ZZ001"];
const browser = await chromium.launch({ executablePath: process.env.CHROMIUM });
after(() => browser.close());

/** Runs `use` on a new page, which must fetch nothing outside the site and raise no error or dialog. */
async function visit(options, use) {
  const context = await browser.newContext({ offline: true, viewport: { width: 1280, height: 860 }, ...options });
  const page = await context.newPage();
  const trouble = [];
  page.on("request", (request) => request.url().startsWith(site) || trouble.push(`request: ${request.url()}`));
  page.on("requestfailed", (request) => trouble.push(`failed: ${request.url()}`));
  page.on("console", (message) => message.type() === "error" && trouble.push(message.text()));
  page.on("pageerror", (error) => trouble.push(error.message));
  page.on("dialog", (dialog) => (trouble.push(`dialog: ${dialog.message()}`), dialog.dismiss()));
  await page.goto(`${site}index.html`);
  await use(page);
  await context.close();
  assert.deepEqual(trouble, []);
}

const shown = (page) => page.locator("tr[data-keywords]:visible th code").allTextContents();
const unfold = (page) => page.$$eval("details", (all) => all.forEach((details) => (details.open = true)));

/** In the page: how light its background is, and the lowest WCAG contrast of any text on it. */
function measureColours() {
  const luminance = (colour) => {
    const linear = (part) => (part <= 0.04045 ? part / 12.92 : ((part + 0.055) / 1.055) ** 2.4);
    const [red, green, blue] = colour.match(/[\d.]+/g).map((part) => linear(part / 255));
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue;
  };
  const behind = (element) => {
    const colour = getComputedStyle(element).backgroundColor;
    return colour === "rgba(0, 0, 0, 0)" ? behind(element.parentElement) : luminance(colour);
  };
  const hasText = (element) => [...element.childNodes].some((node) => node.nodeType === 3 && node.data.trim());
  const contrasts = [...document.querySelectorAll("body :not(option)")].filter(hasText).map((element) => {
    const pair = [luminance(getComputedStyle(element).color), behind(element)];
    return (Math.max(...pair) + 0.05) / (Math.min(...pair) + 0.05);
  });
  return { background: behind(document.body), contrast: Math.min(...contrasts) };
}

for (const [colorScheme, width] of [["light", 1280], ["dark", 1280], ["light", 360], ["dark", 360]]) {
  test(`every page is legible and fits, in ${colorScheme} at ${width} px`, () =>
    visit({ colorScheme, viewport: { width, height: 860 } }, async (page) => {
      for (const name of pages) {
        await page.goto(site + name);
        const path = `${process.env.SCREENSHOTS}/${name.replace(/codes\/|\.html/g, "")}-${colorScheme}-${width}.png`;
        await page.screenshot({ path, fullPage: name.includes("57P01") });
        await unfold(page);
        const { background, contrast } = await page.evaluate(measureColours);
        assert.equal(background > 0.5, colorScheme === "light", name);
        assert.ok(contrast >= 4.5, `${name} has text with a contrast of ${contrast}`);
        assert.ok((await page.evaluate(() => document.documentElement.scrollWidth)) <= width, `${name} is too wide`);
      }
    }));
}

test("search and filters narrow the matrix", () =>
  visit({}, async (page) => {
    assert.deepEqual(await shown(page), codes);
    for (const [typed, found] of [
      ["57p01", ["57P01"]],
      ["UNIQUE_violation", ["23505"]],
      ["administrator terminating", ["57P01"]],
      ["[(*", []],
    ]) {
      await page.getByLabel("Search").fill(typed);
      assert.deepEqual(await shown(page), found, typed);
    }
    assert.equal(await page.getByRole("status").textContent(), "No code matches");
    await page.getByLabel("Search").fill("");
    await page.getByRole("combobox").selectOption("23");
    assert.deepEqual(await shown(page), ["23001", "23505"]);
    await page.getByLabel("Search").fill("restrict_violation");
    assert.deepEqual(await shown(page), ["23001"]);
    await page.getByLabel("Search").fill("");
    await page.getByRole("combobox").selectOption("");
    await page.getByLabel("Failures only").check();
    assert.deepEqual(await shown(page), ["ZZ001"]);
  }));

test("the keyboard alone reaches a code and unfolds its checks", () =>
  visit({}, async (page) => {
    const tabTo = async (selector) => {
      for (let presses = 0; !(await page.locator(`${selector}:focus`).count()); presses++) {
        assert.ok(presses < 30, `Tab never reaches ${selector}`);
        await page.keyboard.press("Tab");
      }
      assert.notEqual(await page.evaluate(() => getComputedStyle(document.activeElement).outlineStyle), "none");
    };
    await tabTo(".skip");
    await page.keyboard.type("/57P01");
    await tabTo("tbody a");
    await page.keyboard.press("Enter");
    await page.waitForURL(/57P01\.html$/);
    await tabTo(".checks > summary");
    await page.keyboard.press("Enter");
    assert.ok(await page.locator(".checks[open]").getByText("observed", { exact: true }).first().isVisible());
  }));

test("a code's page has sessions side by side, log records and the environment", () =>
  visit({}, async (page) => {
    await page.goto(`${site}codes/57P01.html`);
    const run = page.locator("[id^=admin_terminate_backend] .run").first();
    const victim = await run.locator(".said.error").first().boundingBox();
    const admin = await run.locator("pre", { hasText: "pg_terminate_backend" }).boundingBox();
    assert.ok(victim.x + victim.width <= admin.x && admin.y < victim.y);
    await unfold(page);
    assert.match(await run.innerText(), /csvlog[^]*sql_state_code\s+57P01[^]*jsonlog/);
    assert.match(await page.locator(".environment").innerText(), /server_version\s+18\./);
  }));

test("the changes page leads to the case that changed", () =>
  visit({}, async (page) => {
    await page.getByRole("link", { name: "Changes" }).click();
    const change = page.locator(".change", { hasText: "23001" }).first();
    assert.match(await change.innerText(), /Changed code[^]*pg17\s+ERROR 23503[^]*pg18\s+ERROR 23001/);
    await change.getByRole("link").click();
    await page.waitForURL(/23001\.html#/);
    assert.equal(await page.locator(".case:target").count(), 1);
  }));

test("without scripts the whole matrix shows", () =>
  visit({ javaScriptEnabled: false }, async (page) => assert.deepEqual(await shown(page), codes)));

// Without the page's content policy, so that it is the escaping that is tested.
test("hostile text stays text", () =>
  visit({ bypassCSP: true }, async (page) => {
    const { meaning, cases } = JSON.parse(readFileSync("hostile.json"));
    for (const name of ["index.html", "changes.html", "codes/ZZ001.html"]) {
      await page.goto(site + name);
      const injected = "img, svg, iframe, embed, style, script:not([src='report.js']), a[href^=javascript]";
      assert.equal(await page.locator(injected).count(), 0, name);
    }
    await unfold(page);
    const text = await page.locator("main").innerText();
    const fromServer = ["ERROR ZZ001: <svg onload=alert(4)>", "</td><img src=x>18", "\\u{1b}[31m"];
    for (const part of [meaning, cases[0].trigger, cases[0].repair, "<embed src=x>", ...fromServer]) {
      assert.ok(text.includes(part), part);
    }
  }));
