// The gateway's operations. The sign-in is this one variable: a cookie would go to every port of localhost.

let token = "";

export class Failure extends Error {
  /** @param {{ kind: string, message: string }} failure */
  constructor({ kind, message }) {
    super(message);
    this.needsProof = kind === "needs_proof";
    this.isRefusal = kind === "refused";
  }
}

/**
 * @template T, I
 * @param {Operation} operation
 * @param {Proof} proof
 * @param {(item: I) => void} each
 * @returns {Promise<T>}
 */
export async function stream(operation, proof, each) {
  const gone = () => new Error("the gateway has stopped; `postern console` starts it and opens a new page");
  const request = {
    method: "POST",
    headers: { authorization: `Bearer ${token}` },
    body: JSON.stringify({ operation, ...proof }),
  };
  const response = await fetch("/api", request).catch(() => null);
  const reader = response?.body?.pipeThrough(new TextDecoderStream()).getReader();
  for (let unfinished = ""; ;) {
    const piece = await reader?.read().catch(() => null);
    if (!piece || piece.done) throw gone();
    const lines = (unfinished + piece.value).split("\n");
    unfinished = lines.pop() ?? "";
    for (const reply of lines.map((line) => JSON.parse(line))) {
      if ("failed" in reply) throw new Failure(reply.failed);
      if ("done" in reply) return reply.done;
      each(reply.item);
    }
  }
}

/**
 * @template T
 * @param {Operation} operation
 * @param {Proof} [proof]
 * @returns {Promise<T>}
 */
export function call(operation, proof = {}) {
  return stream(operation, proof, () => {});
}

/**
 * Signs in, and hands on all that is live each time that it changes. Fails when the sign-in ends.
 * @param {Proof} proof
 * @param {(live: Live) => void} each
 */
export async function watch(proof, each) {
  try {
    await stream("open_console", proof, (/** @type {string | Live} */ item) =>
      typeof item === "string" ? void (token = item) : each(item),
    );
  } finally {
    token = "";
  }
}
