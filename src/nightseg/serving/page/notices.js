// Toasts, which pass, and banners, which stay until their cause is gone.

import { byId, element, icon } from "./dom.js";

const TOAST_MILLISECONDS = 5000;
const MOST_TOASTS = 4;
const banners = new Map();

// A fault, and a toast that `stays`, wait to be closed.
export function toast(text, { fault = false, stays = fault } = {}) {
  const close = element(
    "button",
    { className: "icon", ariaLabel: "Dismiss", onclick: () => made.remove() },
    icon("close"),
  );
  const made = element("div", { className: "toast" }, element("p", { className: fault ? "bad" : "" }, text), close);
  const toasts = byId("toasts");
  toasts.append(made);
  if (toasts.children.length > MOST_TOASTS) toasts.firstChild.remove();
  if (!stays) setTimeout(() => made.remove(), TOAST_MILLISECONDS);
  return made;
}

export const showFault = (error) => toast(error.message, { fault: true });

// `actions` maps each button's text to what it does.
export function showBanner(key, text, actions = {}) {
  if (banners.get(key)?.firstChild.textContent === text) return;
  hideBanner(key);
  const buttons = Object.entries(actions).map(([label, onclick]) => element("button", { onclick }, label));
  banners.set(key, element("div", { className: "banner" }, element("p", {}, text), ...buttons));
  byId("banners").append(banners.get(key));
}

export function hideBanner(key) {
  banners.get(key)?.remove();
  banners.delete(key);
}
