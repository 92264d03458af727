// Renders views as Markdown in a webview, because the built-in preview follows neither `file:` nor `coffer:` links.
import MarkdownIt from "markdown-it";
import * as vscode from "vscode";
import { type LanguageClient, TextDocumentContentRequest } from "vscode-languageclient/node";
import { renderTrendChart } from "./chart";
import * as protocol from "./protocol";

const markdown = new MarkdownIt({ html: false, linkify: true }).disable("image");
markdown.linkify.set({ fuzzyLink: false, fuzzyEmail: false });
markdown.validateLink = (url) => /^(https?|file|coffer):/.test(url);

// A heading that is a link represents an item, and gets a button for its code actions.
markdown.renderer.rules.heading_close = (tokens, index, options, _env, self) => {
  const line = tokens[index - 1]?.children?.[0]?.type === "link_open" ? tokens[index - 2]?.map?.[0] : undefined;
  const button = line ? `<button data-line="${line}" title="Actions" aria-label="Actions">⋯</button>` : "";
  return button + self.renderToken(tokens, index, options);
};

/** One panel that shows one view at a time, as a preview tab does. */
export class RenderedView {
  private panel?: vscode.WebviewPanel;
  uri?: vscode.Uri;

  constructor(
    private readonly mediaDirectory: vscode.Uri,
    private readonly getClient: () => LanguageClient | undefined,
  ) {}

  get isActive(): boolean {
    return this.panel?.active ?? false;
  }

  async show(uri: vscode.Uri): Promise<void> {
    this.uri = uri;
    this.panel ??= this.createPanel();
    this.panel.reveal();
    await this.refresh();
  }

  async refresh(): Promise<void> {
    const { uri, panel } = this;
    if (!uri || !panel?.visible) return;
    const text = await this.getClient()
      ?.sendRequest(TextDocumentContentRequest.type, { uri: uri.toString() })
      .then(
        (content) => content.text,
        (error: Error) => error.message,
      );
    if (text === undefined || uri !== this.uri || panel !== this.panel) return;
    panel.title = text.match(/^# (.*)/)?.[1]?.replace(/\\(.)/g, "$1") ?? "Coffer";
    let html = markdown.render(text);
    if (/^\/(global|project-\w+)\/trend\.md$/.test(uri.path)) {
      const weeks = await this.getClient()
        ?.sendRequest(protocol.trendRequest, { uri: uri.toString() })
        .catch(() => undefined);
      if (weeks) html = html.replace(/<pre>.*?<\/pre>/s, () => renderTrendChart(weeks));
    }
    if (uri === this.uri && panel === this.panel) await panel.webview.postMessage({ uri: uri.toString(), html });
  }

  private createPanel(): vscode.WebviewPanel {
    const panel = vscode.window.createWebviewPanel("coffer.view", "Coffer", vscode.ViewColumn.Active, {
      enableScripts: true,
      enableFindWidget: true,
      localResourceRoots: [this.mediaDirectory],
    });
    const { webview } = panel;
    const getMediaUri = (name: string) => webview.asWebviewUri(vscode.Uri.joinPath(this.mediaDirectory, name));
    const policy = `default-src 'none'; style-src ${webview.cspSource}; script-src ${webview.cspSource}`;
    webview.html = `<!doctype html><html lang="en"><head>
      <meta http-equiv="Content-Security-Policy" content="${policy}">
      <link rel="stylesheet" href="${getMediaUri("view.css")}">
      </head><body><main></main><script src="${getMediaUri("view.js")}"></script></body></html>`;
    // VS Code unloads a hidden webview. The page posts an empty message after each reload to request its content.
    webview.onDidReceiveMessage(({ link, line }: { link?: string; line?: number }) => {
      if (link) return vscode.commands.executeCommand("coffer.open", { link });
      if (!line) return this.refresh();
      const position = { line, character: 0 };
      return vscode.commands.executeCommand("coffer.actions", {
        uri: this.uri?.toString(),
        range: { start: position, end: position },
      });
    });
    panel.onDidDispose(() => {
      this.panel = undefined;
    });
    return panel;
  }
}
