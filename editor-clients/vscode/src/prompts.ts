// Prompts that the server requests while it executes a command.
import * as vscode from "vscode";
import type { LanguageClient } from "vscode-languageclient/node";
import * as protocol from "./protocol";
import { escapeIcons } from "./text";

function toQuickPickItem(choice: protocol.Choice): vscode.QuickPickItem {
  return {
    label: escapeIcons(choice.label),
    description: choice.description && escapeIcons(choice.description),
    detail: choice.detail && escapeIcons(choice.detail),
    iconPath: choice.icon ? new vscode.ThemeIcon(choice.icon) : undefined,
  };
}

export function registerPromptHandlers(client: LanguageClient): void {
  client.onRequest(protocol.inputRequest, async ({ prompt, value }) => {
    return (await vscode.window.showInputBox({ title: prompt, value, ignoreFocusOut: true })) ?? null;
  });
  client.onRequest(protocol.pickRequest, async ({ prompt, choices }) => {
    const items = choices.map((choice, index) => ({ ...toQuickPickItem(choice), index }));
    return (await vscode.window.showQuickPick(items, { title: prompt, matchOnDescription: true }))?.index ?? null;
  });
  client.onNotification(protocol.showSearchNotification, (search) => showLiveSearch(client, search));
}

/** Sends a search request on each keystroke, and previews the active hit in the editor. */
function showLiveSearch(client: LanguageClient, { source, prompt, query }: protocol.SearchParams): void {
  const picker = vscode.window.createQuickPick<vscode.QuickPickItem & { hit?: protocol.SearchHit }>();
  const previousEditor = vscode.window.activeTextEditor;
  const listTabs = () => vscode.window.tabGroups.all.flatMap((group) => group.tabs);
  const initialTabs = new Set(listTabs());
  let cancellation = new vscode.CancellationTokenSource();
  let accepted = false;
  /** The query whose hits are listed, or undefined while a search is in flight. */
  let listedQuery: string | undefined;
  /** Whether Enter was pressed before the hits of the typed query arrived. */
  let acceptWhenListed = false;
  let preview: Thenable<unknown> = Promise.resolve();

  async function acceptHit(): Promise<void> {
    // `activeItems` is updated asynchronously, so it can still be a row of the previous list.
    const command = (picker.activeItems.find((row) => picker.items.includes(row)) ?? picker.items[0])?.hit?.command;
    if (!command) return;
    accepted = true;
    picker.hide();
    await preview; // A preview that opened later would cover the hit.
    await vscode.commands.executeCommand(command.command, ...(command.arguments ?? []));
  }

  async function updateHits(query: string): Promise<void> {
    listedQuery = undefined;
    acceptWhenListed = false;
    cancellation.cancel();
    cancellation = new vscode.CancellationTokenSource();
    const { token } = cancellation;
    picker.busy = true;
    const items = await client.sendRequest(protocol.searchRequest, { source, query }, token).then(
      (hits) => hits.map((hit) => ({ ...toQuickPickItem(hit), hit })),
      (error: Error) => [{ label: escapeIcons(error.message) }],
    );
    if (token.isCancellationRequested) return;
    picker.items = (items.length ? items : [{ label: "Nothing found" }]).map((row) => ({ ...row, alwaysShow: true }));
    picker.busy = false;
    listedQuery = query;
    if (acceptWhenListed) await acceptHit();
  }

  // The list would otherwise sort labels that match the query's characters above higher-ranked hits.
  Object.assign(picker, { placeholder: prompt, value: query, sortByLabel: false, matchOnLabel: false });
  picker.onDidChangeValue(updateHits);
  picker.onDidChangeActive(([active]) => {
    if (!active?.hit?.preview || !listedQuery || accepted) return;
    const { uri, range } = client.protocol2CodeConverter.asLocation(active.hit.preview);
    const options = { selection: range, preview: true, preserveFocus: true };
    preview = vscode.window.showTextDocument(uri, options).then(undefined, () => undefined);
  });
  picker.onDidAccept(() => {
    if (listedQuery === picker.value) void acceptHit();
    else acceptWhenListed = true;
  });
  picker.onDidHide(async () => {
    cancellation.cancel();
    picker.dispose();
    if (accepted) return;
    await vscode.window.tabGroups.close(listTabs().filter((tab) => tab.isPreview && !initialTabs.has(tab)));
    if (previousEditor) await vscode.window.showTextDocument(previousEditor.document, previousEditor.viewColumn);
  });
  picker.show();
  void updateHits(query);
}
