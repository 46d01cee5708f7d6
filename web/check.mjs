// Runs the page in headless Chromium, with WebGPU and without, and has Chromium compile the shaders.
//
// node web/check.mjs IMAGES SHADERS
//
// IMAGES holds each NAME.png beside NAME.l3, and SHADERS holds .wgsl files; see docs/embedding.md.

import assert from "node:assert/strict";
import { once } from "node:events";
import { readFile, readdir } from "node:fs/promises";
import { createServer } from "node:http";
import { extname, join } from "node:path";
import { chromium } from "playwright-core";

const [images, shaders] = process.argv.slice(2);
const named = async (folder, extension) => {
  const names = (await readdir(folder)).filter((name) => name.endsWith(extension));
  assert(names.length > 0, `${folder} has no ${extension} file`);
  return names;
};

const types = { ".html": "text/html", ".js": "text/javascript", ".wasm": "application/wasm" };
const server = createServer(async (request, response) => {
  const body = await readFile(join(import.meta.dirname, request.url)).catch(() => null);
  response.writeHead(body ? 200 : 404, { "content-type": types[extname(request.url)] ?? "text/plain" }).end(body);
}).listen(0, "127.0.0.1");
await once(server, "listening");

const browser = await chromium.launch({
  executablePath: process.env.CHROMIUM ?? "/usr/bin/chromium",
  args: ["--enable-unsafe-webgpu", "--enable-features=Vulkan", "--use-angle=swiftshader", "--use-vulkan=swiftshader", "--use-webgpu-adapter=swiftshader"],
});

// Drops a file on the page, and gives what the page then says.
async function drop(page, name, bytes) {
  await page.evaluate(([name, base64]) => {
    const dataTransfer = new DataTransfer();
    dataTransfer.items.add(new File([Uint8Array.from(atob(base64), (letter) => letter.charCodeAt(0))], name));
    document.dispatchEvent(new DragEvent("drop", { dataTransfer }));
  }, [name, bytes.toString("base64")]);
  return page.getByText(`${name}: `).textContent({ timeout: 120_000 });
}

// The largest difference between a screenshot of the canvas and the browser's own decoding of a PNG file, both over black.
async function difference(page, png) {
  const style = "canvas { position: absolute; inset: 0; max-width: none !important; background: black !important }";
  const files = [await page.locator("canvas").screenshot({ style }), png];
  return page.evaluate(async (files) => {
    const open = async (base64) => {
      const blob = await (await fetch(`data:image/png;base64,${base64}`)).blob();
      return createImageBitmap(blob, { colorSpaceConversion: "none" });
    };
    const [shown, expected] = (await Promise.all(files.map(open))).map((bitmap) => {
      const context = new OffscreenCanvas(bitmap.width, bitmap.height).getContext("2d", { willReadFrequently: true });
      context.fillRect(0, 0, bitmap.width, bitmap.height);
      context.drawImage(bitmap, 0, 0);
      return context.getImageData(0, 0, bitmap.width, bitmap.height).data;
    });
    return expected.reduce((most, sample, at) => Math.max(most, Math.abs(sample - shown[at])), 0);
  }, files.map((file) => file.toString("base64")));
}

try {
  for (const place of ["the CPU", "WebGPU"]) {
    const page = await browser.newPage();
    page.on("pageerror", (error) => assert.fail(error));
    if (place === "the CPU") await page.addInitScript(() => delete Navigator.prototype.gpu);
    await page.goto(`http://127.0.0.1:${server.address().port}/index.html`);
    await page.getByText("Ready").waitFor();

    for (const name of await named(images, ".l3")) {
      const [file, png] = await Promise.all([name, name.replace(/l3$/, "png")].map((name) => readFile(join(images, name))));
      const said = await drop(page, name, file);
      assert(said.endsWith(`decoded on ${place}`), said);
      // A canvas rounds 16-bit samples and multiplies by alpha, each in its own way. PNG's header has the depth and type.
      const isExact = png[24] <= 8 && png[25] < 4 && !png.includes("tRNS");
      const most = await difference(page, png);
      assert(most <= (isExact ? 0 : 1), `${said}, differs by ${most}`);
      console.log(`${said}, differs from the PNG by ${most}`);
      file[file.length - 1] ^= 1;
      assert.match(await drop(page, `<b>damaged ${name}`, file), /checksum mismatch/);
    }

    for (const name of place === "WebGPU" ? await named(shaders, ".wgsl") : []) {
      const messages = await page.evaluate(async (code) => {
        globalThis.device ??= await (await navigator.gpu.requestAdapter()).requestDevice();
        const { messages } = await device.createShaderModule({ code }).getCompilationInfo();
        return messages.filter(({ type }) => type === "error").map(({ lineNum, message }) => `${lineNum}: ${message}`);
      }, await readFile(join(shaders, name), "utf8"));
      assert.deepEqual(messages, [], name);
    }
  }
  console.log(`Chromium ${browser.version()} compiled all shaders`);
} finally {
  await browser.close();
  server.close();
}
