// Opens the dev server's page once, and says when it shows each of the arguments.
import { chromium } from "playwright-core";

const browser = await chromium.launch({ executablePath: process.env.CHROMIUM });
const page = await browser.newPage();
const connected = page.waitForEvent("console", (message) => message.text() === "[vite] connected.");
await page.goto("http://localhost:5173");
await connected;
for (const word of process.argv.slice(2)) {
  await page.getByText(word).waitFor();
  console.log(`the page shows ${word}`);
}
await browser.close();
