// An opencode plugin that sends each shell command into an escrow session, while opencode itself stays outside.
// Copy it to ~/.config/opencode/plugins/. ESCROW_OPENCODE_SESSION names the session, if not the project's default.

/**
 * The parts of opencode's plugin interface that are used here.
 * @typedef {{tool: string}} Call
 * @typedef {{command: string, workdir?: string, asWritten?: ShellArguments}} ShellArguments
 * @typedef {{parts: {state?: {input?: ShellArguments}}[]}} Message
 * @typedef {{permission?: Record<string, unknown>}} Config
 * @typedef {{
 *   config?: (config: Config) => Promise<void>,
 *   "tool.execute.before"?: (call: Call, output: {args: ShellArguments}) => Promise<void>,
 *   "experimental.chat.messages.transform"?: (input: unknown, output: {messages: Message[]}) => Promise<void>,
 * }} Hooks
 */

/** opencode's own tools that would read, write or connect from outside the sandbox. */
const hostTools = ["read", "edit", "glob", "grep", "list", "lsp", "webfetch", "websearch"];

/** Tools that touch neither the project nor the network. */
const harmlessTools = ["todowrite", "todoread", "question", "task", "skill", "invalid"];

/**
 * @param {string} word
 * @returns {string} the word, quoted for a POSIX shell
 */
function quote(word) {
  return `'${word.replaceAll("'", `'\\''`)}'`;
}

/**
 * @param {ShellArguments} args
 * @param {string | undefined} session
 * @returns {string} a command line that runs args in the session, as a step labelled with the command
 */
function confined({ command, workdir }, session) {
  // The directory is entered inside, since it may exist only there.
  const script = 'escrow step -- "$1" && cd -- "$2" && exec bash -c -- "$1"';
  const flags = session ? ["-s", session] : [];
  return ["escrow", "run", "-q", ...flags, "--", "sh", "-c", script, "sh", command, workdir || "."].map(quote).join(" ");
}

/** @returns {Promise<Hooks>} */
export async function Escrow() {
  const { env } = /** @type {{process: {env: Record<string, string | undefined>}}} */ (/** @type {unknown} */ (globalThis)).process;
  const { ESCROW_SESSION, ESCROW_OPENCODE_SESSION, ESCROW_OPENCODE_ALLOW = "" } = env;
  if (ESCROW_SESSION) {
    return {}; // opencode is inside already
  }
  const allowed = [...harmlessTools, ...ESCROW_OPENCODE_ALLOW.split(",")];
  return {
    // A denied tool is not offered to the model.
    async config(config) {
      const denied = hostTools.filter((tool) => !allowed.includes(tool));
      config.permission = { ...config.permission, ...Object.fromEntries(denied.map((tool) => [tool, "deny"])) };
    },
    async "tool.execute.before"({ tool }, { args }) {
      if (tool === "bash") {
        args.asWritten = { ...args };
        args.command = confined(args, ESCROW_OPENCODE_SESSION);
        delete args.workdir;
      } else if (!allowed.includes(tool)) {
        throw new Error(`${tool} would act outside the escrow sandbox: use bash instead`);
      }
    },
    // The model would copy the wrapping if it saw it in the conversation.
    async "experimental.chat.messages.transform"(_, { messages }) {
      for (const { state } of messages.flatMap((message) => message.parts)) {
        if (state?.input?.asWritten) {
          state.input = state.input.asWritten;
        }
      }
    },
  };
}
