// Headless Chromium with a virtual authenticator. Each line of input is the body of a function to run, as
// JSON, and is answered with a line.

import { createRequire } from "node:module";
import { createInterface } from "node:readline";

const require = createRequire(`${process.env.TOOLS}/`);
const { chromium } = require("playwright-core");

const browser = await chromium.launch({
  executablePath: "/usr/bin/chromium",
  args: ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE localhost"],
});
const context = await browser.newContext({
  viewport: { width: 1180, height: 760 },
  locale: "en-GB",
  permissions: ["notifications"],
});
context.setDefaultTimeout(60000);
const page = await context.newPage();
await page.addInitScript(() => {
  // Headless Chromium has nowhere to show one.
  globalThis.notified = [];
  globalThis.Notification = class {
    static permission = "granted";
    constructor(_, { body }) {
      globalThis.notified.push(body);
    }
    close() {
      globalThis.notified.push("(closed)");
    }
  };
});

const complaints = [];
page.on("pageerror", (error) => complaints.push(error.message));
page.on(
  "console",
  (message) => /Content Security|Trusted/.test(message.text()) && complaints.push(message.text()),
);
page.on(
  "request",
  (request) => new URL(request.url()).hostname === "localhost" || complaints.push(request.url()),
);

const devtools = await context.newCDPSession(page);
await devtools.send("WebAuthn.enable");
await devtools.send("WebAuthn.addVirtualAuthenticator", {
  options: {
    protocol: "ctap2",
    transport: "internal",
    hasResidentKey: true,
    hasUserVerification: true,
    isUserVerified: true,
  },
});

async function picture(name) {
  if (process.env.POSTERN_TEST_SCREENSHOTS)
    await page.screenshot({ path: `${process.env.POSTERN_TEST_SCREENSHOTS}/${name}.png` });
}

/** Checks the view for accessibility and for overflow, in each look, and keeps pictures if that is wanted. */
async function inspect(name) {
  await page.evaluate(require("axe-core").source);
  for (const [look, colorScheme, width] of [
    ["narrow", "light", 380],
    ["dark", "dark", 1180],
    ["light", "light", 1180],
  ]) {
    await page.emulateMedia({ colorScheme });
    await page.setViewportSize({ width, height: 760 });
    // Contrast is measured once nothing fades any more.
    await page.evaluate(async () => {
      await Promise.allSettled(globalThis.document.getAnimations().map(({ finished }) => finished));
    });
    const { violations } = await page.evaluate(() => globalThis.axe.run());
    complaints.push(...violations.map(({ id, nodes }) => `${name}, ${look}: ${id} at ${nodes[0].html}`));
    if (await page.evaluate(() => globalThis.document.documentElement.scrollWidth > globalThis.innerWidth)) {
      complaints.push(`${name}, ${look}: wider than the window`);
    }
    await picture(`${name}-${look}`);
  }
}

const tools = {
  page,
  context,
  inspect,
  picture,
  sees: (text) => page.getByText(text).first().waitFor(),
  click: (name) => page.getByRole("button", { name }).last().click(),
  go: (name) => page.getByRole("link", { name }).first().click(),
  type: (label, text) => page.getByLabel(label, { exact: true }).last().fill(text),
  asked: () => page.locator("dialog input[type=password]:focus").waitFor(),
  settled: () => page.locator(".choices [aria-disabled=false]").first().waitFor(),
};
const AsyncFunction = (async () => {}).constructor;

for await (const line of createInterface({ input: process.stdin })) {
  const running = AsyncFunction(...Object.keys(tools), JSON.parse(line))(...Object.values(tools));
  const value = await running.catch(
    async (error) => void complaints.push(error.message, await page.locator("body").innerText()),
  );
  console.log(JSON.stringify({ value, complaints: complaints.splice(0) }));
}
await browser.close();
