// Keeps tabs consistent with the server's commands that move or delete memory files.
import * as vscode from "vscode";
import type { LanguageClient } from "vscode-languageclient/node";
import * as protocol from "./protocol";

export function handleFileMessages(client: LanguageClient): void {
  client.onRequest(protocol.saveRequest, ({ uri }) => saveDocument(vscode.Uri.parse(uri)));
  client.onNotification(protocol.fileMovedNotification, ({ uri, target }) =>
    handleFileMoved(vscode.Uri.parse(uri), target ? vscode.Uri.parse(target) : undefined),
  );
}

/** Returns whether no unsaved text remains. */
async function saveDocument(uri: vscode.Uri): Promise<boolean> {
  // A tab that was restored with unsaved text has no document until it is opened.
  const document = findTabs(uri).length
    ? await vscode.workspace.openTextDocument(uri)
    : vscode.workspace.textDocuments.find((candidate) => isSameFile(candidate.uri, uri));
  // `isDirty` misses text that was typed during a save. Saving an unmodified document writes nothing.
  return document?.save() ?? true;
}

/** Opens `target` in each editor group that has a tab of `uri`, and closes those tabs. */
async function handleFileMoved(uri: vscode.Uri, target?: vscode.Uri): Promise<void> {
  const activeTab = vscode.window.tabGroups.activeTabGroup.activeTab;
  const tabs = findTabs(uri).map((tab) => ({
    viewColumn: tab.group.viewColumn,
    selection: vscode.window.visibleTextEditors.find((editor) => isSameFile(editor.document.uri, uri))?.selection,
    background: !tab.isActive,
    preserveFocus: tab !== activeTab,
    preview: false,
  }));
  if (target) {
    for (const options of tabs) await vscode.commands.executeCommand("vscode.open", target, options);
  }
  // Opening a tab can invalidate the Tab objects, so they are looked up again.
  await vscode.window.tabGroups.close(findTabs(uri), true);
}

function findTabs(uri: vscode.Uri): vscode.Tab[] {
  return vscode.window.tabGroups.all
    .flatMap((group) => group.tabs)
    .filter(({ input }) =>
      input instanceof vscode.TabInputTextDiff
        ? isSameFile(input.original, uri) || isSameFile(input.modified, uri)
        : input instanceof vscode.TabInputText && isSameFile(input.uri, uri),
    );
}

function isSameFile(left: vscode.Uri, right: vscode.Uri): boolean {
  return left.toString() === right.toString();
}
