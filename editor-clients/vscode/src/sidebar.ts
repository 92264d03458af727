import { dirname } from "node:path";
import { setTimeout } from "node:timers/promises";
import { isDeepStrictEqual } from "node:util";
import * as vscode from "vscode";
import type { LanguageClient } from "vscode-languageclient/node";
import * as protocol from "./protocol";
import { escapeLinks } from "./text";

const COLLAPSIBLE_STATES = {
  open: vscode.TreeItemCollapsibleState.Expanded,
  closed: vscode.TreeItemCollapsibleState.Collapsed,
};
const COLORS = { error: "charts.red", warning: "charts.yellow", info: "charts.blue", success: "charts.green" };
const MIN_REDRAW_INTERVAL_MS = 500;
const MAX_REDRAW_INTERVAL_MS = 4000;
const ROOT_ID = "";
const ROW_COMMAND_PREFIX = "coffer.row.";

type Branches = Map<string, protocol.TreeNode[]>;

/** Provides the server's tree to the sidebar view. */
export class Sidebar implements vscode.TreeDataProvider<protocol.TreeNode> {
  private readonly emitter = new vscode.EventEmitter<protocol.TreeNode[] | undefined>();
  readonly onDidChangeTreeData = this.emitter.event;
  readonly view = vscode.window.createTreeView("coffer.sidebar", { treeDataProvider: this, showCollapseAll: true });
  /** The rows returned to VS Code, by parent id. */
  private branches: Branches = new Map();
  private readonly collapsedIds = new Set<string | undefined>();
  private isRefreshing = false;
  private isStale = false;

  constructor(private readonly getClient: () => LanguageClient | undefined) {
    this.view.onDidCollapseElement(({ element }) => this.collapsedIds.add(element.id));
    this.view.onDidExpandElement(({ element }) => this.collapsedIds.delete(element.id));
    this.view.onDidChangeVisibility(() => this.refresh());
  }

  /**
   * From a redraw until `getChildren` returns, VS Code cannot map a clicked row to its node. So the rows are fetched
   * first, and only those that differ are redrawn, at growing intervals while changes keep arriving.
   */
  async refresh(): Promise<void> {
    this.isStale = true;
    if (this.isRefreshing) return;
    this.isRefreshing = true;
    let intervalMs = MIN_REDRAW_INTERVAL_MS;
    while (this.isStale && this.view.visible) {
      this.isStale = false;
      try {
        const branches = new Map(await this.fetchExpandedBranches(ROOT_ID));
        const changedNodes = this.mergeRows(branches, undefined);
        this.branches = branches;
        this.view.message = undefined;
        if (changedNodes.length === 0) continue;
        this.emitter.fire(changedNodes.every((node) => node !== undefined) ? changedNodes : undefined);
        await setTimeout(intervalMs);
        intervalMs = Math.min(2 * intervalMs, MAX_REDRAW_INTERVAL_MS);
      } catch (error) {
        this.view.message = `The sidebar could not be refreshed: ${escapeLinks((error as Error).message)}`;
      }
    }
    this.isRefreshing = false;
  }

  async getChildren(parent?: protocol.TreeNode): Promise<protocol.TreeNode[]> {
    const id = parent?.id ?? ROOT_ID;
    const cachedRows = this.branches.get(id);
    if (cachedRows) return cachedRows;
    // An empty entry makes the next refresh fetch this branch, also if this request fails or is superseded.
    this.branches.set(id, []);
    this.collapsedIds.delete(id);
    if (this.isRefreshing) this.isStale = true;
    const rows = await this.fetchRows(id);
    this.branches.set(id, rows);
    return rows;
  }

  /**
   * Returns the nodes under `parent` to redraw, where `undefined` is the root. VS Code finds a node by object
   * identity, so a retained row keeps its object in `branches`.
   */
  private mergeRows(branches: Branches, parent?: protocol.TreeNode): (protocol.TreeNode | undefined)[] {
    const id = parent ? parent.id : ROOT_ID;
    const oldRows = id === undefined ? undefined : this.branches.get(id);
    if (id === undefined || !oldRows) return [];
    const newRows = branches.get(id);
    const getKeys = (rows: protocol.TreeNode[]) => rows.map((row) => row.key);
    if (!newRows || !isDeepStrictEqual(getKeys(oldRows), getKeys(newRows))) return [parent];
    branches.set(id, oldRows);
    return oldRows.flatMap((row, index) => {
      if (isDeepStrictEqual(row, newRows[index])) return this.mergeRows(branches, row);
      for (const property of Object.keys(row)) Reflect.deleteProperty(row, property);
      return [Object.assign(row, newRows[index])];
    });
  }

  private async fetchRows(id: string): Promise<protocol.TreeNode[]> {
    return (await this.getClient()?.sendRequest(protocol.treeRequest, { parent: id || undefined })) ?? [];
  }

  private async fetchExpandedBranches(id: string): Promise<[string, protocol.TreeNode[]][]> {
    const rows = await this.fetchRows(id);
    const expandedIds = rows.flatMap(({ id }) => (id && this.branches.has(id) && !this.collapsedIds.has(id) ? id : []));
    const descendants = await Promise.all(expandedIds.map((id) => this.fetchExpandedBranches(id)));
    return [[id, rows], ...descendants.flat()];
  }

  getTreeItem(node: protocol.TreeNode): vscode.TreeItem {
    const color = node.color && new vscode.ThemeColor(COLORS[node.color]);
    // Menus are declared in package.json, where each entry's `when` clause matches its command in this list.
    const contextKeys = [...(node.actions ?? []).map((action) => action.command), node.path ? "path" : ""];
    return {
      id: node.key,
      label: node.label,
      description: node.description,
      tooltip: node.tooltip,
      iconPath: node.icon && new vscode.ThemeIcon(node.icon, color),
      collapsibleState: node.children && COLLAPSIBLE_STATES[node.children],
      command: node.command,
      contextValue: ` ${contextKeys.join(" ")} `,
    };
  }
}

const revealPath = (path: string) => vscode.commands.executeCommand("revealFileInOS", vscode.Uri.file(path));
const copyPath = (path: string) => vscode.env.clipboard.writeText(path);
const PATH_COMMANDS: Record<string, (path: string) => unknown> = {
  "coffer.reveal": revealPath,
  "coffer.reveal-folder": (path) => revealPath(dirname(path)),
  "coffer.copy-path": copyPath,
  "coffer.copy-folder-path": (path) => copyPath(dirname(path)),
};

/** Registers the reveal and copy palette commands, which act on the active file. */
export function registerPathCommands(): vscode.Disposable[] {
  return Object.entries(PATH_COMMANDS).map(([name, runOnPath]) =>
    vscode.commands.registerCommand(name, () => {
      const path = vscode.window.activeTextEditor?.document.uri.fsPath;
      return path && runOnPath(path);
    }),
  );
}

/** A row's menu runs `coffer.row.<name>`, which is `coffer.<name>` for that row and never for the open file. */
export function registerRowCommands(manifestCommands: { command: string }[]): vscode.Disposable[] {
  return manifestCommands
    .filter(({ command }) => command.startsWith(ROW_COMMAND_PREFIX))
    .map(({ command }) =>
      vscode.commands.registerCommand(command, (node?: protocol.TreeNode) => {
        const name = command.replace(ROW_COMMAND_PREFIX, "coffer.");
        const runOnPath = PATH_COMMANDS[name];
        if (runOnPath && node?.path) return runOnPath(node.path);
        const action = node?.actions?.find((action) => action.command === name);
        if (action) return vscode.commands.executeCommand(name, ...(action.arguments ?? []));
        void vscode.window.showErrorMessage("The clicked row changed or was removed, so nothing was done. Try again.");
      }),
    );
}
