import { existsSync } from "node:fs";
import { homedir } from "node:os";
import { delimiter, isAbsolute, join } from "node:path";
import * as vscode from "vscode";
import { LanguageClient, type Middleware, RevealOutputChannelOn, State } from "vscode-languageclient/node";
import { handleFileMessages } from "./files";
import { registerPromptHandlers } from "./prompts";
import * as protocol from "./protocol";
import { RenderedView } from "./rendered";
import { registerPathCommands, registerRowCommands, Sidebar } from "./sidebar";
import { escapeIcons, escapeLinks } from "./text";

let client: LanguageClient | undefined;
const getRunningClient = () => (client?.isRunning() ? client : undefined);
const getSettings = () => vscode.workspace.getConfiguration("coffer");
const setState = (state: string) => vscode.commands.executeCommand("setContext", "coffer.state", state);

export async function activate(context: vscode.ExtensionContext): Promise<void> {
  const sidebar = new Sidebar(getRunningClient);
  const rendered = new RenderedView(vscode.Uri.joinPath(context.extensionUri, "media"), getRunningClient);
  const output = vscode.window.createOutputChannel("Coffer", { log: true });
  const refreshViews = () => {
    void sidebar.refresh();
    void rendered.refresh();
  };

  async function restartClient(): Promise<void> {
    await deactivate();
    const command = findServer();
    client = command ? createClient(command, output, rendered, refreshViews) : undefined;
    await setState(client ? "starting" : "missing");
    await client?.start().catch(() => setState("failed"));
    refreshViews();
  }

  context.subscriptions.push(
    output,
    sidebar.view,
    ...registerPathCommands(),
    ...registerRowCommands(context.extension.packageJSON.contributes.commands),
    vscode.commands.registerCommand("coffer.restart", restartClient),
    vscode.commands.registerCommand("coffer.show-log", () => output.show()),
    vscode.commands.registerCommand(
      "coffer.as-text",
      () => rendered.uri && vscode.window.showTextDocument(rendered.uri),
    ),
    vscode.commands.registerCommand("coffer.as-rendered", () => {
      const uri = vscode.window.activeTextEditor?.document.uri;
      return uri?.scheme === "coffer" && rendered.show(uri);
    }),
    vscode.workspace.onDidChangeConfiguration((event) => event.affectsConfiguration("coffer.path") && restartClient()),
    vscode.window.onDidChangeWindowState(
      ({ focused }) => focused && getRunningClient()?.sendNotification(protocol.focusedNotification, {}),
    ),
  );
  await restartClient();
}

export async function deactivate(): Promise<void> {
  await getRunningClient()?.dispose();
}

/** Also searches ~/.local/bin, where uv and pipx install: a desktop launcher's PATH often omits it. */
function findServer(): string | undefined {
  const name = (getSettings().get<string>("path") || "coffer").replace(/^~(?=\/)/, homedir());
  const directories = [...(process.env.PATH ?? "").split(delimiter), join(homedir(), ".local", "bin")].filter(
    isAbsolute,
  );
  return (isAbsolute(name) ? [name] : directories.map((directory) => join(directory, name))).find(existsSync);
}

function createClient(
  command: string,
  output: vscode.LogOutputChannel,
  rendered: RenderedView,
  refreshViews: () => void,
) {
  const newClient = new LanguageClient(
    "coffer",
    "Coffer",
    { command, args: ["lsp"] },
    {
      documentSelector: [{ scheme: "file" }, { scheme: "untitled" }, { scheme: "coffer" }],
      markdown: { isTrusted: { enabledCommands: ["coffer.open"] } },
      outputChannel: output,
      revealOutputChannelOn: RevealOutputChannelOn.Never,
      middleware: createMiddleware(rendered),
    },
  );
  newClient.registerFeature({
    fillClientCapabilities: (capabilities) =>
      Object.assign(capabilities, { experimental: { coffer: protocol.capabilities } }),
    initialize() {},
    clear() {},
    getState: () => ({ kind: "static" }),
  });
  newClient.onDidChangeState(({ newState }) => {
    void setState(newState === State.Running ? "running" : newState === State.Starting ? "starting" : "failed");
    refreshViews();
  });
  newClient.onNotification(protocol.changedNotification, refreshViews);
  newClient.onNotification(protocol.statusNotification, ({ message }) => {
    vscode.window.setStatusBarMessage(`$(check) ${escapeIcons(message)}`, 8000);
  });
  newClient.onNotification(protocol.showDiffNotification, ({ before, after, title }) => {
    void vscode.commands.executeCommand("vscode.diff", vscode.Uri.parse(before), vscode.Uri.parse(after), title);
  });
  registerPromptHandlers(newClient);
  handleFileMessages(newClient);
  return newClient;
}

function createMiddleware(rendered: RenderedView): Middleware {
  return {
    async executeCommand(command, args) {
      try {
        const params = { command, arguments: [resolveCommandArgument(command, args[0], rendered)] };
        return await getRunningClient()?.sendRequest("workspace/executeCommand", params);
      } catch (error) {
        void vscode.window.showErrorMessage(escapeLinks((error as Error).message));
      }
    },
    // Memory files and views are Markdown, for which VS Code already provides an outline.
    provideDocumentSymbols: () => undefined,
    window: {
      async showDocument(params, token, next) {
        const uri = vscode.Uri.parse(params.uri);
        if (uri.scheme !== "coffer" || params.selection || getSettings().get("openViewsAs") === "text") {
          return (await next(params, token)) as { success: boolean };
        }
        await rendered.show(uri);
        return { success: true };
      },
    },
  };
}

/** `rawArgument` is the argument of a row, link or code action, the tree's focused node, or undefined (palette). */
function resolveCommandArgument(command: string, rawArgument: unknown, rendered: RenderedView): unknown {
  if (rawArgument && !(rawArgument instanceof vscode.Uri)) {
    const { label, actions } = rawArgument as protocol.TreeNode;
    const actionArgument = label ? actions?.find((action) => action.command === command)?.arguments?.[0] : rawArgument;
    if (actionArgument) return actionArgument;
  }
  const editor = vscode.window.activeTextEditor;
  if (!editor) return rendered.isActive ? { uri: rendered.uri?.toString() } : {};
  return { uri: editor.document.uri.toString(), range: client?.code2ProtocolConverter.asRange(editor.selection) };
}
