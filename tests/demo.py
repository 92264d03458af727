"""`make demo`: the main use case, with real processes, in a temporary home and repository."""

from pathlib import Path

from coffer.errors import UnavailableError
from tests.events import scene
from tests.support.sandbox import fetch_model, temporary_sandbox

FACTS = [
    "Customers are billed in euros, and `round_total` in src/billing.py rounds half to even.",
    "The staging database is reset each night at two.",
    "Deploys go out through the blue-green pipeline on Tuesdays.",
]


def print_step(heading):
    print(f"\n{heading}", flush=True)


def recall_and_print(agent, query):
    [hit, *_] = agent.recall(query=query)["hits"]
    print(f"  coffer__recall({query!r})\n    {hit['text']}")
    return Path(hit["source"].partition(":")[2])


def share_and_correct(sandbox, query):
    first_agent, second_agent = sandbox.start_mcp_client(name="first"), sandbox.start_mcp_client(name="second")
    print_step("One agent remembers.")
    for fact in FACTS:
        print(f"  coffer__remember({fact!r})\n    {first_agent.remember(text=fact)['status']}")
    sandbox.run_cli("reindex", "--wait")

    print_step("Another agent asks in its own words.")
    path = recall_and_print(second_agent, query)

    print_step(f"You change euros to francs by hand, in ~/{path.relative_to(sandbox.user_home)}")
    prefix, _, suffix = path.read_text().rpartition("euros")
    path.write_text(f"{prefix}francs{suffix}")
    recall_and_print(second_agent, query)

    print_step("Your editor finds the same fact as a workspace symbol, and shows it on hover.")
    editor = sandbox.start_lsp_client()
    [symbol, *_] = editor.search_symbols("francs")
    line = symbol["location"]["range"]["start"]["line"] + 1
    print(f"  workspace/symbol('francs')\n    {symbol['name']}\n    {Path(symbol['location']['uri']).name}:{line}")
    editor.open_document(source := sandbox.cwd / "src/billing.py")
    [hover_line] = [line for line in editor.get_hover(source, 0, 6).splitlines() if "half to even" in line]
    print(f"  textDocument/hover on round_total\n    {hover_line.replace('\\', '')}")


def main():
    with temporary_sandbox() as sandbox:
        sandbox.create_repo(files={"src/billing.py": "def round_total(cents): ...\n"})
        try:
            sandbox.use_model(fetch_model())
            query = "which currency do invoices use?"
        except UnavailableError as error:
            print(f"{error.message}\nWith no model, recall goes by keywords alone.")
            query = "how do we bill a customer?"
        share_and_correct(sandbox, query)
        scene.run_scenario(sandbox)


if __name__ == "__main__":
    main()
