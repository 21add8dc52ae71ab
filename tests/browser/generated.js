// Makes JSON profiles at random, with namesakes, recursion and many small stacks. Each stack is built around the holder
// that it should have, so the right figures are known without any report.

/** @typedef {{name: string, file: string, object: number, title: string, fileTitle: string}} Func */
/** @typedef {{func: Func, line: number}} Call */
/** @typedef {{calls: Call[], holder: Call, groups: Record<string, string>, bytes: Record<string, number>}} Stack */

export const MOMENTS = ["0", "1", "peak", "end"];
export const GROUPINGS = ["function", "file", "package", "thread", "process"];

const STACKS = 400;
const OBJECTS = ["/opt/app", "/opt/libplug.so", "/usr/lib/libz.so.1", "/usr/lib/libc.so.6"];
const PACKAGES = ["app", "libplug", "libz", "libc"];
const FIRST_SYSTEM_OBJECT = 2;
const LIBC = 3;
const THREADS = ["main", "worker"];
const PROCESSES = ["app", "helper"];
/** Each function makes its calls on these lines. */
const LINES = [10, 12];

/** @param {string} name @param {string} file @param {number} object @param {string} qualifier @returns {Func} */
export function func(name, file, object, qualifier = "") {
  const fileTitle = object >= FIRST_SYSTEM_OBJECT ? `/usr/include/${file}` : file;
  return { name, file, object, title: qualifier === "" ? name : `${name} (${qualifier})`, fileTitle };
}

const OWN = [
  func("init", "net/util.c", 0, "net/util.c"),
  func("init", "disk/util.c", 0, "disk/util.c"),
  func("init", "plug.c", 1, "plug.c"),
  func("load", "main.c", 0, "main.c"),
  func("void grow<int>()", "main.c", 0),
  func("void grow<long>()", "main.c", 0),
  func("walk", "plug.c", 1),
];
const LIBRARY = [
  func("init", "inflate.c", 2, "inflate.c"),
  func("load", "inflate.c", 2, "inflate.c"),
  func("step", "inflate.c", 2, "inflate.c"),
  func("step", "deflate.c", 2, "deflate.c"),
];
const WRAPPER = func("xmalloc", "main.c", 0);
const STRDUP = func("strdup", "strdup.c", LIBC);
const FUNCTIONS = [...OWN, ...LIBRARY, WRAPPER, STRDUP];

/** Park and Miller's generator. It returns a whole number below its argument. @param {number} seed */
export function randomFrom(seed) {
  let state = seed;
  return (/** @type {number} */ limit) => {
    state = (state * 48271) % 2147483647;
    return state % limit;
  };
}

/** @param {(limit: number) => number} below @returns {Stack} */
function makeStack(below) {
  const callOf = (/** @type {Func[]} */ choices) => ({
    func: choices[below(choices.length)],
    line: LINES[below(2)],
  });
  const callsOf = (/** @type {Func[]} */ choices, /** @type {number} */ most) =>
    Array.from({ length: below(most + 1) }, () => callOf(choices));
  const hasOwnCode = below(5) > 0;
  const holder = callOf(hasOwnCode ? OWN : LIBRARY);
  const callees = hasOwnCode
    ? [...callsOf([STRDUP], 1), ...callsOf(LIBRARY, 2), ...callsOf([WRAPPER], 1)]
    : [];
  const callers = [...callsOf([holder.func], 2), ...callsOf(hasOwnCode ? [...OWN, ...LIBRARY] : LIBRARY, 4)];
  const calls = [...callees, holder, ...callers];
  const groups = {
    function: holder.func.title,
    file: holder.func.fileTitle,
    package: PACKAGES[calls.find((call) => call.func.object !== LIBC)?.func.object ?? LIBC],
    thread: THREADS[below(2)],
    process: PROCESSES[below(2)],
  };
  const size = () => (below(3) === 0 ? 0 : 1 + below(below(40) === 0 ? 1_000_000 : 64));
  return { calls, holder, groups, bytes: { 0: 0, 1: size(), peak: size(), end: size() } };
}

/** @param {Func} each @param {number} line @param {string} root */
function jsonFrame({ name, file, object }, line, root) {
  const library = object >= FIRST_SYSTEM_OBJECT;
  const path = `${library ? "/usr/include" : root}/${file}`;
  const cut = path.lastIndexOf("/");
  const call = {
    function: name,
    file: path.slice(cut + 1),
    directory: path.slice(0, cut),
    defined_in: path,
    line,
    library,
  };
  return { address: "0x1", object, calls: [call] };
}

/** @param {string} kind @param {string} name */
function outerFrame(kind, name) {
  return {
    kind,
    address: "0x0",
    object: null,
    calls: [{ function: name, file: null, line: null, library: true }],
  };
}

/** A run of a build in the directory `root`, whose lines have all moved down by `shift`.
 * @param {number} seed @param {string} root @param {number} shift */
export function generate(seed, root, shift) {
  const below = randomFrom(seed);
  const stacks = Array.from({ length: STACKS }, () => makeStack(below));
  const calls = FUNCTIONS.flatMap((each) => LINES.map((line) => ({ func: each, line })));
  return { stacks, json: profileOf(stacks, calls, root, shift) };
}

/** A leak check in which all is definitely lost. @param {number} bytes */
function allLost(bytes) {
  const none = { bytes: 0, blocks: 0 };
  return {
    definite: { bytes, blocks: 1 },
    indirect: none,
    possible: none,
    reachable: none,
    suppressed: none,
  };
}

/** @param {Stack[]} stacks @param {Call[]} known Every call that they make. @param {string} root */
export function profileOf(stacks, known, root, shift = 0) {
  const codeFrames = known.map((call) => jsonFrame(call.func, call.line + shift, root));
  const total = (/** @type {string} */ at) => stacks.reduce((sum, stack) => sum + stack.bytes[at], 0);
  return {
    format_version: 1,
    command: ["app"],
    options: [],
    mode: { measure: "blocks", allocators: [], stacks: false, hermetic: true },
    finished: true,
    reproducible: true,
    exit: { status: 0 },
    instructions: 300,
    allocations: stacks.length,
    allocated_bytes: total("peak"),
    peak: { bytes: total("peak"), extra_bytes: 0, instructions: 200, touched_anonymous_bytes: 0 },
    at_exit: { bytes: total("end") },
    leaks: allLost(total("end")),
    objects: OBJECTS.map((path, index) => ({ path, system_library: index >= FIRST_SYSTEM_OBJECT })),
    frames: [
      ...codeFrames,
      ...THREADS.map((name) => outerFrame("thread", name)),
      ...PROCESSES.map((name) => outerFrame("process", name)),
    ],
    full_names: true,
    stacks: stacks.map(({ calls, groups, bytes }) => ({
      frames: [
        ...calls.map((call) => known.findIndex((each) => each.func === call.func && each.line === call.line)),
        codeFrames.length + THREADS.indexOf(groups.thread),
        codeFrames.length + THREADS.length + PROCESSES.indexOf(groups.process),
      ],
      peak_bytes: bytes.peak,
      at_exit_bytes: bytes.end,
      leaks: allLost(bytes.end),
      allocations: 1,
      allocated_bytes: bytes.peak,
    })),
    time_unit: "i",
    timeline: ["0", "1"].map((at) => ({
      time: 100 * Number(at),
      heap_bytes: total(at),
      extra_bytes: 0,
      stack_bytes: 0,
      massif_peak: false,
      tree: stacks.map((stack, index) => [index, stack.bytes[at]]),
    })),
  };
}
