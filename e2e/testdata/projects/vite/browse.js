// Opens the dev server's page once, and says when it shows each of the arguments and listens for the next reload.
import { chromium } from "playwright-core";

const browser = await chromium.launch({ executablePath: process.env.CHROMIUM });
const page = await browser.newPage();
page.setDefaultTimeout(0);
const nextConnection = () =>
  new Promise((resolve) => page.on("console", (message) => message.text() === "[vite] connected." && resolve()));

let connection = nextConnection();
await page.goto("http://localhost:5173");
for (const word of process.argv.slice(2)) {
  await page.getByText(word).waitFor();
  await connection;
  connection = nextConnection();
  console.log(`the page shows ${word}`);
}
await browser.close();
