// Written by `coffer setup`, and removed by `coffer uninstall`.
import { execFile } from "node:child_process"

const program = COFFER_PROGRAM
const TIMEOUT_MS = 10000
const WRITING_TOOL = /^coffer_coffer__(remember|mark_event)$/

/** Run the start hook. Resolves to its context, or to "" if the hook fails. */
function runStartHook(sessionID, cwd) {
  const [command, ...args] = [...program.argv, "hook", "session-start", "--agent", "opencode"]
  const options = { env: { ...process.env, ...program.env }, timeout: TIMEOUT_MS }
  const input = JSON.stringify({ session_id: sessionID, hook_event_name: "SessionStart", cwd })
  return new Promise((resolve) => {
    const child = execFile(command, args, options, (_, stdout) => resolve(stdout))
    child.stdin.on("error", () => {}).end(input)
  })
    .then((stdout) => JSON.parse(stdout).hookSpecificOutput.additionalContext)
    .catch(() => "")
}

/** Rules are loaded once per session and after each compaction, so that the provider's prompt cache stays valid. */
function createRulesCache(directory) {
  const rulesBySession = new Map()
  return {
    get(sessionID) {
      if (!rulesBySession.has(sessionID)) rulesBySession.set(sessionID, runStartHook(sessionID, directory))
      return rulesBySession.get(sessionID)
    },
    invalidate(sessionID) {
      rulesBySession.delete(sessionID)
    },
  }
}

/** Add the id under which the transcript records the call, from which Coffer resolves a memory's origin. */
function addCallId(tool, toolArguments, sessionID, callID) {
  if (WRITING_TOOL.test(tool)) toolArguments._meta = { "opencode/call": `${sessionID}/${callID}` }
}

export default {
  id: "coffer",

  // OpenCode 1
  async server({ directory }) {
    const rules = createRulesCache(directory)
    return {
      event: async ({ event }) => {
        if (event.type === "session.compacted") rules.invalidate(event.properties.sessionID)
      },
      "experimental.chat.system.transform": async ({ sessionID }, { system }) => {
        const text = await rules.get(sessionID)
        if (text) system.push(text)
      },
      "tool.execute.before": async ({ tool, sessionID, callID }, { args }) => addCallId(tool, args, sessionID, callID),
    }
  },

  // OpenCode 2
  async setup(context) {
    const rules = createRulesCache(context.location.directory)
    await context.session.hook("context", async ({ sessionID, system }) => {
      const text = await rules.get(sessionID)
      if (text) system.push({ type: "text", text })
    })
    await context.session.hook("compaction", ({ sessionID }) => rules.invalidate(sessionID))
    await context.tool.hook("execute.before", ({ tool, input, sessionID, id }) => addCallId(tool, input, sessionID, id))
  },
}
