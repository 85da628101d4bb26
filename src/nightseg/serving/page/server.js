// Requests to the server.

import { frameKey, update } from "./state.js";

// `status` is 0 if the server did not answer.
export class RequestError extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export function address(path, query = {}) {
  const pairs = Object.entries(query).flatMap(([key, value]) => [value ?? []].flat().map((one) => [key, one]));
  return `page/${path}${pairs.length ? `?${new URLSearchParams(pairs)}` : ""}`;
}

export const frameAddress = (frame, part, query) =>
  address(`frames/${frameKey(frame)}${part ? `/${part}` : ""}`, query);

// `as` is the method of Response that reads the answer.
export async function request(url, { as = "json", ...options } = {}) {
  let response;
  try {
    response = await fetch(url, options);
    if (response.ok) return await response[as]();
  } catch {
    update({ online: false });
    throw new RequestError(0, "The server does not answer.");
  }
  const { detail } = await response.json().catch(() => ({}));
  throw new RequestError(response.status, detail ?? `The server failed (${response.status}). Its terminal says why.`);
}

export const send = (method, url, content) =>
  request(url, { method, headers: { "content-type": "application/json" }, body: JSON.stringify(content) });

// A function that runs `work`, one run at a time. Calls during a run add one more run, however many they are.
export function oneAtATime(work) {
  let running = null;
  let again = false;
  async function run() {
    try {
      while (again) {
        again = false;
        await work();
      }
    } finally {
      running = null;
    }
  }
  return () => {
    again = true;
    return (running ??= Promise.resolve().then(run));
  };
}
