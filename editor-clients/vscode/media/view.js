const vscode = acquireVsCodeApi();

addEventListener("message", ({ data: { uri, html } }) => {
  const { uri: previousUri, top } = vscode.getState() ?? {};
  document.querySelector("main").innerHTML = html;
  vscode.setState({ uri, top: uri === previousUri ? top : 0 });
  scrollTo(0, vscode.getState().top);
});

addEventListener("scroll", () => vscode.setState({ ...vscode.getState(), top: scrollY }));

document.querySelector("main").addEventListener("click", (event) => {
  if (event.target.dataset.line) vscode.postMessage({ line: Number(event.target.dataset.line) });
  const link = event.target.closest("a")?.getAttribute("href");
  if (!link || /^https?:/.test(link)) return;
  event.preventDefault();
  event.stopPropagation();
  vscode.postMessage({ link });
});

vscode.postMessage({});
