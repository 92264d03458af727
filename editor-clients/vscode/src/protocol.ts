// Coffer's LSP extensions. docs/lsp.md describes each message.
import { type Command, type Location, NotificationType, RequestType } from "vscode-languageclient/node";

export interface TreeNode {
  id?: string;
  key: string;
  label: string;
  description?: string;
  tooltip?: string;
  icon?: string;
  color?: "error" | "warning" | "info" | "success";
  children?: "open" | "closed";
  path?: string;
  command?: Command;
  actions?: Command[];
}

export interface Choice {
  label: string;
  description?: string;
  detail?: string;
  icon?: string;
}

export interface SearchHit extends Choice {
  command: Command;
  preview?: Location;
}

export interface SearchParams {
  source: string;
  prompt: string;
  query: string;
}

export interface TrendWeek {
  start: string;
  human: number;
  agent: number;
  messages: number;
  resolutions: { kind: string; ref: string; title?: string }[];
}

export const capabilities = { prompts: true, files: true, liveSearch: true, commandLinks: true, filtersSymbols: true };

export const treeRequest = new RequestType<{ parent?: string }, TreeNode[], void>("coffer/tree");
export const searchRequest = new RequestType<{ source: string; query: string }, SearchHit[], void>("coffer/search");
export const trendRequest = new RequestType<{ uri: string }, TrendWeek[], void>("coffer/trend");
export const inputRequest = new RequestType<{ prompt: string; value: string }, string | null, void>("coffer/input");
export const pickRequest = new RequestType<{ prompt: string; choices: Choice[] }, number | null, void>("coffer/pick");
export const saveRequest = new RequestType<{ uri: string }, boolean, void>("coffer/save");
export const fileMovedNotification = new NotificationType<{ uri: string; target: string | null }>("coffer/fileMoved");
export const showSearchNotification = new NotificationType<SearchParams>("coffer/showSearch");
export const showDiffNotification = new NotificationType<{ before: string; after: string; title: string }>(
  "coffer/showDiff",
);
export const statusNotification = new NotificationType<{ message: string }>("coffer/status");
export const changedNotification = new NotificationType<object>("coffer/changed");
export const focusedNotification = new NotificationType<object>("coffer/focused");
