// Reads a search as a file and its lines, as the page, a compiler or a traceback writes them, and finds their frames.

import { data } from "./data.js";

/**
 * @typedef {object} PlaceQuery
 * @property {string} name What stands before the file, such as a function.
 * @property {Set<number>} paths The indices of the files that fit best.
 * @property {number[]} lines Without any, every line matches.
 * @property {string} remark It says so if the files fit only in part.
 */

/** The lines may be followed by a compiler's column and message, by Go's offset, or by the page's own endings. */
const FILE_AND_LINES =
  /^(?:--> |at )?(.+?):(\d+(?:, ?\d+)*)(?::.*| \+0x\w+|(?:, …|, was \d+| in this run)?\)?)$/;
const PYTHON_TRACEBACK = /^File "(.+)", line (\d+)/;
const PATHS_NAMED = 3;

/** The last comes first. @param {string} path */
function componentsOf(path) {
  const components = path.toLowerCase().split("/");
  return components.filter((component) => !["", ".", ".."].includes(component)).reverse();
}

const pathComponents = data.paths.map(componentsOf);

/** The files that share the most whole components with the end of a typed path. So `s.py` is not `dis.py`.
 * @param {string} typed */
function bestPaths(typed) {
  const wanted = componentsOf(typed);
  const shares = pathComponents.map((known) => {
    const differing = wanted.findIndex((component, index) => component !== known[index]);
    return differing < 0 ? wanted.length : differing;
  });
  const most = shares.reduce((best, share) => Math.max(best, share), 1);
  const paths = [...shares.keys()].filter((path) => shares[path] === most);
  const disagrees = most < wanted.length && paths.some((path) => pathComponents[path].length > most);
  const named = paths.slice(0, PATHS_NAMED).map((path) => data.paths[path]);
  if (paths.length > named.length) named.push("others");
  let remark = "";
  if (disagrees) remark = `No file’s path ends in “${typed}”, so this is for ${named.join(", ")}.`;
  else if (paths.length > 1) remark = `Several files have that name: ${named.join(", ")}.`;
  return { paths: new Set(paths), remark };
}

/** Whether a word ends as some file of the profile does. So `code.py` is a file, and no part of `opcode.py`.
 * @param {string} search */
function hasSourceEnding(search) {
  const ending = /^\S+(\.\w+)$/.exec(search)?.[1];
  return ending !== undefined && data.paths.some((path) => path.endsWith(ending));
}

/** Each way to divide a text into a name and a file, both of which may hold spaces. @param {string} text */
function divisionsOf(text) {
  const divisions = [{ name: "", file: text }];
  const afterName = /^(.*) \((.*)$/.exec(text);
  if (afterName) divisions.unshift({ name: afterName[1], file: afterName[2] });
  const afterSpace = /^(.*) (.*)$/.exec(text);
  if (afterSpace) divisions.push({ name: afterSpace[1], file: afterSpace[2] });
  return divisions;
}

/** Returns null for a search that names no place. @param {string} search @returns {PlaceQuery | null} */
export function placeQueryOf(search) {
  const withLines = PYTHON_TRACEBACK.exec(search) ?? FILE_AND_LINES.exec(search);
  if (withLines === null) {
    const found = bestPaths(search);
    // A name without a dot is more likely a function's.
    const isFile = found.paths.size > 0 ? search.includes(".") : hasSourceEnding(search);
    return isFile ? { name: "", lines: [], ...found } : null;
  }
  const lines = withLines[2].split(",").map(Number);
  const queries = divisionsOf(withLines[1]).map(({ name, file }) => ({ name, lines, ...bestPaths(file) }));
  return queries.find((query) => query.paths.size > 0) ?? queries[0];
}

/** The numbers are this run's, so a frame with a remark about the baseline's is not on any of them.
 * @param {number} frame @param {PlaceQuery} query */
export function isAtPlace(frame, { paths, lines }) {
  const { line, remark } = data.frames[frame];
  if (!paths.has(data.pathOfFrame[frame])) return false;
  return lines.length === 0 || (remark === undefined && lines.includes(line ?? -1));
}
