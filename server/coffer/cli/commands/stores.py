"""The `coffer memory` commands that list, label and merge stores."""

from typing import Any

import click

from coffer.cli.output import (
    call_operation,
    json_option,
    print_line,
    print_reply,
    print_table,
    scope_option,
    store_option,
)


@click.command("merge-scan")
@json_option
def scan_duplicate_stores(as_json: bool) -> None:
    """Find stores that belong to the same project. Nothing is changed.

    Example: coffer memory merge-scan
    """

    def print_proposals(reply: Any) -> None:
        for proposal in reply["proposals"]:
            print_line(f"{proposal['source_name']} -> {proposal['target_name']} ({proposal['confidence']})", bold=True)
            print_line(f"{proposal['reason']}\n  coffer memory merge {proposal['source']} {proposal['target']}\n")
        print_line(reply["summary"])

    print_reply(call_operation("scan_duplicate_stores"), as_json, print_proposals)


@click.command("merge")
@click.argument("source")
@click.argument("target")
@click.option("--no-organize", is_flag=True, help="Don't have the model reorganize TARGET afterwards.")
@json_option
def merge_stores(source: str, target: str, no_organize: bool, as_json: bool) -> None:
    """Move all files from SOURCE to TARGET. SOURCE's id then resolves to TARGET. A dot means this project.

    Example: coffer memory merge old-shop .
    """
    reply = call_operation("merge_stores", source=source, target=target, organize=not no_organize)
    print_reply(reply, as_json, lambda reply: print_line(reply["summary"]))


@click.command("stores")
@json_option
def list_stores(as_json: bool) -> None:
    """List every store, with its facts and its checkout.

    Example: coffer memory stores
    """

    def print_stores(reply: Any) -> None:
        rows = ((store["display_name"], store["checkout"], store["facts"], store["name"]) for store in reply["stores"])
        print_table([("STORE", "CHECKOUT", "FACTS", "NAME"), *rows])

    print_reply(call_operation("list_stores"), as_json, print_stores)


@click.command("label")
@click.argument("label")
@store_option
@json_option
def set_store_label(as_json: bool, **options: object) -> None:
    """Set a store's label. An empty LABEL clears it.

    Example: coffer memory label "Web shop"
    """
    reply = call_operation("set_store_label", **options)
    print_reply(reply, as_json, lambda store: print_line(f"{store['name']} is shown as {store['display_name']}."))


@click.command("metrics")
@scope_option
@store_option
@json_option
def show_store_metrics(as_json: bool, **options: object) -> None:
    """Print a store's fact count, size and directory.

    Example: coffer memory metrics --scope global
    """
    print_reply(call_operation("get_store_metrics", **options), as_json, lambda reply: print_table(reply.items()))


STORE_COMMANDS = [list_stores, set_store_label, show_store_metrics, scan_duplicate_stores, merge_stores]
