// Sends what is typed in the submit form to the console, without submitting the job.

import { byId } from "../lib/dom.js";
import { redirectToLogin } from "../lib/feed.js";

export const form = byId("submit");

/** Posts the form with these further fields, and returns the JSON of the answer. A failure throws its cause. */
export async function postForm(url, more = {}) {
  const body = new URLSearchParams([...new FormData(form), ...Object.entries(more)]);
  body.delete("once"); // the idempotency key is only for the real submission
  const response = await fetch(url, { method: "POST", body }).catch(() => {
    throw new Error("cannot reach the console's server");
  });
  if (response.redirected) redirectToLogin();
  if (!response.ok) throw new Error(`the console answered ${response.status}`);
  return response.json();
}
