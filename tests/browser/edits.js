// Makes the profiles of a file before and after random edits. Each statement loses a block and is known by its id, so
// the right change of every line is known without any report.

import { func, profileOf, randomFrom } from "./generated.js";

/** @typedef {{id: number, bytes: number}} Statement One of no bytes is blank, or a branch that was not taken. */
/** @typedef {Statement & {name: string, line: number}} Placed */
/** @typedef {(limit: number) => number} Random */

export const FILE = "edited.c";
const FUNCTIONS = 60;
const MOST_STATEMENTS = 5;
/** Statements' sizes lie this far apart, so that one that grows does not reach another. */
const SIZE_STEP = 100;

/** Each changes a function's statements in place. `fresh` makes another.
 * @type {Record<string, (body: Statement[], below: Random, fresh: () => Statement) => unknown>} */
const EDITS = {
  keep() {},
  insert: (body, below, fresh) => body.splice(below(body.length + 1), 0, fresh()),
  space: (body, below, fresh) => body.splice(below(body.length + 1), 0, { ...fresh(), bytes: 0 }),
  remove: (body, below) => body.splice(below(body.length), 1),
  reorder: (body, below) => body.splice(below(body.length), 0, ...body.splice(below(body.length), 1)),
  replace(body, _, fresh) {
    body.shift();
    body.push(fresh());
  },
  branch(body, below, fresh) {
    const idle = body.findIndex((statement) => statement.bytes === 0);
    const taken = body.filter((statement) => statement.bytes > 0);
    if (idle < 0 || taken.length === 0) return;
    taken[below(taken.length)].bytes = 0;
    body[idle].bytes = fresh().bytes;
  },
};

/** @param {{name: string, body: Statement[]}[]} functions @param {string} root */
function runOf(functions, root) {
  const source = functions.flatMap(({ name, body }) => body.map((statement) => ({ ...statement, name })));
  /** @type {Placed[]} */
  const statements = source
    .map((each, index) => ({ ...each, line: index + 1 }))
    .filter(({ bytes }) => bytes > 0);
  const stacks = statements.map(({ name, line, bytes }) => {
    const holder = { func: func(name, FILE, 0), line };
    const groups = { thread: "main", process: "app" };
    return { calls: [holder], holder, groups, bytes: { 0: 0, 1: bytes, peak: bytes, end: bytes } };
  });
  const calls = stacks.map(({ holder }) => holder);
  return { statements, json: profileOf(stacks, calls, root) };
}

/** @param {number} seed */
export function generateEdit(seed) {
  const below = randomFrom(seed);
  let count = 0;
  const fresh = () => ({ id: ++count, bytes: count * SIZE_STEP });
  const kinds = Object.keys(EDITS);
  const older = Array.from({ length: FUNCTIONS }, (_, index) => ({
    name: `${kinds[below(kinds.length)]}_${index}`,
    body: Array.from({ length: 2 + below(MOST_STATEMENTS - 1) }, () =>
      below(4) === 0 ? { ...fresh(), bytes: 0 } : fresh(),
    ),
  }));
  const newer = structuredClone(older);
  for (const { name, body } of newer) {
    const [kind] = name.split("_");
    const grown = body[below(body.length)];
    // If the survivors of a replacement all changed size too, it would look just like no edit.
    if (kind !== "replace" && grown.bytes > 0) grown.bytes += below(SIZE_STEP);
    EDITS[kind](body, below, fresh);
  }
  return { older: runOf(older, "/build/old"), newer: runOf(newer, "/home/new") };
}
