// Starts the browsers that are on the PATH, headless, and with no reason or way to reach the network.

import { execFileSync } from "node:child_process";
import puppeteer from "puppeteer-core";

/** This only ends a hang, so it allows for a heavily loaded machine. */
export const DEADLINE_MS = 180_000;

/** @param {string} program */
function pathOf(program) {
  return execFileSync("which", [program], { encoding: "utf8" }).trim();
}

function startChromium() {
  const args = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND",
  ];
  // Chromium refuses to run as root in its sandbox.
  if (process.getuid?.() === 0) args.push("--no-sandbox");
  return puppeteer.launch({ executablePath: pathOf("chromium"), args, pipe: true, timeout: DEADLINE_MS });
}

function startFirefox() {
  const extraPrefsFirefox = {
    "network.captive-portal-service.enabled": false,
    "network.connectivity-service.enabled": false,
    "network.dns.disabled": true,
  };
  const executablePath = pathOf("firefox-esr");
  return puppeteer.launch({ browser: "firefox", executablePath, extraPrefsFirefox, timeout: DEADLINE_MS });
}

/** @param {string} name */
export function startBrowser(name) {
  if (name === "chromium") return startChromium();
  if (name === "firefox") return startFirefox();
  throw new Error(`the browser must be chromium or firefox, not ${name}`);
}
