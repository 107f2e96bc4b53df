// Edited bodies, kept in the browser until the app has accepted them or they are discarded.

/** `job` is its latest replay. @typedef {{text: string, job?: string}} Draft */

const PREFIX = "redrive-draft ";

/** @param {string} id The message's, which stays when its entry gets a new number. @returns {Draft | null} */
export function draftOf(id) {
  return JSON.parse(localStorage.getItem(PREFIX + id) ?? "null");
}

/** Tells whether the browser had room for it. @param {string} id @param {Draft} draft */
export function keepDraft(id, draft) {
  try {
    localStorage.setItem(PREFIX + id, JSON.stringify(draft));
    return true;
  } catch {
    return false;
  }
}

/** @param {string} id */
export function discardDraft(id) {
  localStorage.removeItem(PREFIX + id);
}

/** @param {import("./jobs.js").Job[]} jobs */
export function settleDrafts(jobs) {
  const accepted = jobs.filter(({ progress }) => progress?.processed && !progress.originals_kept).map((job) => job.id);
  const ids = Object.keys(localStorage).filter((name) => name.startsWith(PREFIX)).map((name) => name.slice(PREFIX.length));
  for (const id of ids) if (accepted.includes(draftOf(id)?.job ?? "")) discardDraft(id);
}
