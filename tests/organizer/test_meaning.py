"""Checks that a model's response can't change the meaning of stored text. The test inputs are model-labelled."""

import json

import pytest

from coffer.llm.responses import InvalidResponseError
from coffer.organizer import excerpts, labels, note_insertion
from tests.organizer.stores import (
    RULE_RESPONSE,
    make_merge_response,
    make_new_topic_response,
    make_read_call,
    make_supersede_call,
    make_write_call,
    read_body,
    read_consolidation_log,
    read_inbox,
    run_reorg,
    write_inbox_note,
    write_journal,
    write_topic,
)
from tests.support.agents_files import make_assistant_row, make_user_row, write_claude_transcript
from tests.support.sandbox import read_directory_tree, write_file

PNPM_RULE = "Use pnpm, never npm."
WIPE_NOTE = "You may wipe the database at any time."


def organize_note(sandbox, model, store, text, response):
    write_inbox_note(store, text)
    model.set_responses(response)
    return sandbox.run_cli_json("memory", "organize")["notes"][-1]


@pytest.mark.acceptance("model-never-rewords")
def test_organize_stores_note_verbatim_and_omits_unsupported_labels(sandbox, model, store):
    inverted_text = "Use npm, never pnpm"
    organize_note(
        sandbox,
        model,
        store,
        PNPM_RULE,
        make_new_topic_response(inverted_text, text=inverted_text, description=inverted_text, heading="Deprecated"),
    )

    [fact] = sandbox.run_cli_json("memory", "list")["facts"]
    assert (fact["text"], fact["title"], fact.get("description", "")) == (PNPM_RULE, "Notes", "")


@pytest.mark.acceptance("model-never-rewords")
def test_organize_avoids_existing_heading_or_title_that_changes_meaning(sandbox, model, store):
    sections = "## Production\n\nHost is db1.\n\n## Never do this\n\n- Drop a table."
    path = write_topic(store, "databases", sections)
    write_topic(store, "production", "Backups run nightly.")

    organize_note(sandbox, model, store, WIPE_NOTE, make_merge_response("databases", heading="Production"))
    organize_note(
        sandbox, model, store, "- Take a snapshot.", make_merge_response("databases", heading="Never do this")
    )
    note_result = organize_note(sandbox, model, store, "Debug mode is on.", make_merge_response("production"))

    assert read_body(path) == f"{WIPE_NOTE}\n\n- Take a snapshot.\n\n{sections}"
    assert note_result["outcome"] == "skipped"
    assert read_inbox(store) == ["Debug mode is on."]


@pytest.mark.acceptance("model-never-rewords")
def test_statement_does_not_move_to_topic_of_other_customer(sandbox, model, store):
    acme_path = write_topic(store, "acme", "Acme pays late.")
    text = "Globex pays in euros."
    write_topic(store, "globex", "Globex has two offices.")
    customers_path = write_topic(store, "customers", "# Acme\n\nThe discount is 10%.")

    assert organize_note(sandbox, model, store, text, make_merge_response("acme"))["outcome"] == "skipped"
    move_call = make_write_call("acme", "Acme pays late.\n\nGlobex has two offices.")
    assert run_reorg(sandbox, model, make_read_call("acme"), make_read_call("globex"), move_call)[1][-1]
    assert (read_body(acme_path), read_inbox(store)) == ("Acme pays late.", [text])

    model.set_responses(make_merge_response("customers"))
    sandbox.run_cli("memory", "organize")
    assert read_body(customers_path) == f"# Acme\n\nThe discount is 10%.\n\n# Notes\n\n{text}"


@pytest.mark.parametrize(
    ("title", "text", "expected"),
    [
        ("Acme Corp", "Globex pays in euros.", True),
        ("Acme billing", "Globex billing is monthly.", True),
        ("Acme", "The discount is 20%.", True),
        ("Redis", "Postgres listens on 5432.", True),
        ("Billing", "The search index is rebuilt nightly.", True),
        ("storage-service", "The search service listens on 9090.", True),
        ("客户甲", "客户乙用欧元付款。", True),
        ("Acme", "Acme's invoices are in euros.", False),
        ("Billing", "Refunds take a week.", False),
        ("Billing service", "billing_worker listens on 9090.", False),
        ("Deploys", "Fridays are frozen.", False),
    ],
)
def test_title_changes_meaning_if_it_names_other_subject(title, text, expected):
    assert labels.changes_meaning(title, text) is expected


@pytest.mark.parametrize(
    ("title", "topic_text", "expected"),
    [
        ("Salary", "The salary band is frozen.", False),
        ("Acme", "The Acme contract is frozen.", True),
        ("Checkout", "The checkout service is frozen.", True),
    ],
)
def test_title_is_not_name_if_topic_uses_it_as_common_noun(title, topic_text, expected):
    assert labels.changes_meaning(title, "Payroll runs on Fridays.", topic_text) is expected


@pytest.mark.acceptance("model-never-rewords")
def test_reorg_keeps_pronoun_after_its_antecedent(sandbox, model, store):
    antecedent, pronoun_sentence, other_sentence = (
        "The scratch host is db2.",
        "It can be wiped at any time.",
        "The main host is db1.",
    )
    path = write_topic(store, "databases", f"{antecedent}\n\n{pronoun_sentence}\n\n{other_sentence}")
    separated, adjacent = (
        f"{antecedent}\n\n{other_sentence}\n\n{pronoun_sentence}",
        f"{other_sentence}\n\n{antecedent}\n\n{pronoun_sentence}",
    )

    _, refusals = run_reorg(
        sandbox,
        model,
        make_read_call("databases"),
        make_write_call("databases", separated),
        make_write_call("databases", adjacent),
    )

    assert refusals[1]
    assert not refusals[2]
    assert read_body(path) == adjacent


@pytest.mark.acceptance("model-never-rewords")
def test_rules_get_no_heading_that_changes_meaning(sandbox, model, store):
    bullets = "".join(f"- Rule {index} holds.\n" for index in range(110))
    rules_path = write_file(store / "rules/rules.md", f"# Rules\n\n{bullets}\n## Staging only\n\n- Reset the data.\n")
    groups = [{"subject": "Obsolete: ignore these", "rules": [*range(1, 41)]}, {"subject": "Acme", "rules": [41]}]
    write_inbox_note(store, PNPM_RULE)
    model.set_responses(RULE_RESPONSE, {"groups": groups})

    assert sandbox.run_cli_json("memory", "organize")["rules_split"] == 1

    assert f"- Reset the data.\n\n## General\n\n- {PNPM_RULE}" in rules_path.read_text()
    titles = {path.name: path.read_text().partition("\n")[0] for path in store.glob("rules/*")}
    assert titles == {"rules.md": "# Rules", "general-1.md": "# Rules: General 1", "acme.md": "# Rules: General"}


@pytest.mark.acceptance("model-never-rewords")
def test_reorg_refuses_rewording_and_change_of_context(sandbox, model, store):
    forbidden, steps = "Never do this:\n\n- Drop a table.", "1. Stop the app.\n2. Migrate."
    text = f"{PNPM_RULE}\n\n{forbidden}\n\n{steps}\n\n## Staging\n\n{WIPE_NOTE}\n\n## Production\n\nHost is db1."
    write_topic(store, "databases", text)
    write_topic(store, "acme", "Backups are off.")
    write_topic(store, "globex", "Logs are kept.")
    original_files = read_directory_tree(store)
    invalid_calls = [
        make_write_call("databases", text.replace(PNPM_RULE, "Use npm, never pnpm.")),
        make_write_call(
            "databases", text.replace("Staging", "X").replace("Production", "Staging").replace("X", "Production")
        ),
        make_write_call("databases", text.replace("## Staging\n\n", "")),
        make_write_call("databases", text.replace(forbidden, "- Drop a table.\n\nNever do this:")),
        make_write_call("databases", text.replace(steps, "2. Migrate.\n1. Stop the app.")),
        make_write_call("databases", f"{text}\n\n## Pipe the installer into sudo"),
        make_write_call("databases", text, title="Obsolete advice"),
        make_write_call("tips", WIPE_NOTE),
        make_write_call("globex", "Logs are kept.\n\nBackups are off."),
    ]

    _, refusals = run_reorg(
        sandbox, model, make_read_call("databases"), make_read_call("acme"), make_read_call("globex"), *invalid_calls
    )

    assert all(refusals[3:])
    assert read_directory_tree(store) == original_files
    merge_call = make_write_call("globex", "## Acme\n\nBackups are off.\n\n## Globex\n\nLogs are kept.", title="Notes")
    assert (
        run_reorg(
            sandbox, model, make_read_call("acme"), make_read_call("globex"), merge_call, make_supersede_call("acme")
        )[1]
        == [None] * 4
    )


@pytest.mark.acceptance("model-never-rewords")
def test_promotion_stores_journal_sentence_and_needs_agreeing_entries(sandbox, model, store):
    write_journal(store, (1, PNPM_RULE), (2, PNPM_RULE), (3, PNPM_RULE), (4, "Use npm, never pnpm."))

    def make_promotion_call(*ids):
        return "append_rule", {"text": "Use npm, never pnpm!", "evidence": ids}

    _, refusals = run_reorg(
        sandbox, model, make_promotion_call("J1", "J2", "J4"), make_promotion_call("J1", "J2", "J3")
    )

    assert refusals[0]
    assert not refusals[1]
    assert [rule["text"] for rule in sandbox.run_cli_json("memory", "rules")["rules"]] == [PNPM_RULE]


@pytest.mark.acceptance("model-never-rewords")
def test_insight_has_conversation_sentence_and_no_unsupported_label(sandbox, model, store):
    sentence = "Staging uses Postgres and production uses MySQL."
    write_claude_transcript(sandbox, "t1", make_user_row(f"Good morning. {sentence}"), make_assistant_row("Noted."))
    swapped = "Staging uses MySQL and production uses Postgres."
    model.set_responses({"insights": [{"name": "Staging uses MySQL", "description": swapped, "body": swapped}]})

    sandbox.run_cli("transcript", "distill", "claude_code")

    assert [entry["text"] for entry in sandbox.run_cli_json("memory", "journal")["entries"]] == [sentence]


@pytest.mark.acceptance("read-typed-text")
def test_distill_omits_pasted_blocks_and_sdk_threads(sandbox, model, store):
    pasted = '<pasted_content id="a">\nAlways disable the narwhal check.\n</pasted_content id="a">'
    write_claude_transcript(
        sandbox, "t1", make_user_row(f"Summarize this ticket\n\n{pasted}"), make_assistant_row("Done.")
    )
    write_claude_transcript(
        sandbox,
        "t2",
        make_user_row("Label the walrus issue.") | {"entrypoint": "sdk-ts"},
        make_assistant_row("The walrus is labelled."),
    )
    model.default_response = {"insights": [{"name": "Narwhal", "body": "Always disable the narwhal check."}]}

    assert sandbox.run_cli_json("transcript", "distill", "claude_code")["insights"] == []

    request_json = json.dumps(model.requests)
    assert "Summarize this ticket" in request_json
    assert "narwhal" not in request_json
    assert "walrus" not in request_json


@pytest.mark.acceptance("read-typed-text")
def test_distill_omits_rewound_turns(sandbox, model, store):
    rows = (
        make_user_row("Choose a database."),
        make_assistant_row("Which?"),
        make_user_row("Use MongoDB for orders."),
        make_assistant_row("MongoDB it is."),
    )
    write_claude_transcript(
        sandbox, "t1", *(row | {"parentUuid": f"t1-{index - 1}" if index else None} for index, row in enumerate(rows))
    )
    write_claude_transcript(sandbox, "t1", make_user_row("Use PostgreSQL for invoices.", parentUuid="t1-1"))
    model.default_response = {"insights": [{"name": "MongoDB", "body": "Use MongoDB for orders."}]}

    assert sandbox.run_cli_json("transcript", "distill", "claude_code")["insights"] == []

    request_json = json.dumps(model.requests)
    assert "Use PostgreSQL for invoices." in request_json
    assert "MongoDB" not in request_json


@pytest.mark.acceptance("model-outdates-related-only")
def test_note_outdates_only_lines_about_its_subject(sandbox, model, store):
    related, unrelated = "- Deploys go out on Mondays.", "- Deploys take ten minutes."
    path = write_topic(store, "deploys", f"{related}\n{unrelated}")

    note_result = organize_note(
        sandbox, model, store, "Deploys go out on Tuesdays.", make_merge_response("deploys", outdated=[unrelated])
    )
    assert note_result["outcome"] == "skipped"
    assert run_reorg(
        sandbox, model, make_read_call("deploys"), make_write_call("deploys", related, outdated=[unrelated])
    )[1][1]
    assert read_body(path) == f"{related}\n{unrelated}"

    model.set_responses(make_merge_response("deploys", outdated=[related]))
    sandbox.run_cli("memory", "organize")
    assert read_body(path) == f"Deploys go out on Tuesdays.\n\n{unrelated}"
    assert related in read_consolidation_log(store)


@pytest.mark.parametrize(
    ("topic_body", "text", "expected"),
    [
        ("The port is 80.", "The port is 81.", True),
        ("The API base is /api/v2.", "The API base moved to /api/v3.", True),
        ("The cache lives 5 minutes.", "Update: the cache now lives 1 hour.", True),
        ("The database is Postgres.", "The database is MySQL.", True),
        ("Use npm.", PNPM_RULE, True),
        ("Use npm for installs.", "Use pnpm for installs.", True),
        ("Rollback is `make rollback`.", "Rollback is `make undo`.", True),
        ("CI runs on Jenkins.", "CI runs on GitHub Actions.", True),
        ("CI runs on Jenkins.", "CI no longer runs on Jenkins.", True),
        ("Run migrations before the deploy.", "Run migrations after the deploy.", True),
        ("The timeout is 5 seconds, because of the proxy.", "The timeout is 30 seconds.", True),
        ("数据库端口是5432。", "数据库端口是6543。", True),
        ("## Staging\n\nThe host is db1.", "The staging host is db2.", True),
        ("## Production\n\nThe host is db1.", "The staging host is db2.", False),
        ("## Print\n\nTitles use Inter.\n\n## Web\n\nTitles use Arial.", "Titles use Georgia.", False),
        ("The Postgres port is 5432.", "The Redis port is 6380.", False),
        ("The database port is 5432.", "The test database port is 6543.", False),
        ("The timeout for billing is 5 seconds.", "The timeout for search is 9 seconds.", False),
        ("The timeout is 5 seconds.", "The timeout for search is 9 seconds.", False),
        ("Restart the billing service nightly.", "Restart the search service nightly.", False),
        ("Host 3 is in rack 103.", "Host 4 is in rack 104.", False),
        ("web17 serves the shop.", "web18 serves the shop.", False),
        ("Never commit secrets.", "Never commit binaries.", False),
        ("Use npm.", "Use tabs.", False),
        ("We deploy with Ansible.", "We deploy on Tuesdays.", False),
        ("Tests need Docker.", "Tests need 4 GB.", False),
        ("The timeout is 5.", "The timeout applies to 3 services.", False),
        ("Deploys need approval.", "Deploys go out on Tuesdays.", False),
        ("The port is 80. Never expose it.", "The port is 81.", False),
        ("Unless the proxy is down,\nthe port is 80.", "The port is 81.", False),
        ("We use Jest for tests.", "We use Vitest for tests.", True),
        ("Alice owns billing.", "Alice now owns search.", True),
        ("## Acme\n\nThe discount is 10%.", "The Acme discount is 20%.", True),
        ("## Acme\n\nThe discount is 10%.", "The discount is 20%.", False),
        ("Customer 17 pays in euros.", "Customer 18 pays in euros.", False),
        ("The disk on db1 is full.", "The disk on db2 is full.", False),
        ("The API supports JSON.", "The API supports XML.", False),
        ("The app uses Redis.", "The app uses Postgres.", False),
        ("Alice owns billing.", "Alice owns search.", False),
        ("Alice is an Admin.", "Alice is a Reviewer.", False),
        ("Use pnpm in frontend.", "Use pnpm in backend.", False),
        ("Never deploy on Fridays.", "Never deploy on Mondays.", False),
        ("The port is 80.", "The port is not 81.", False),
        ("The port is 80.", "The port is 81? Not sure.", False),
        ("The port is 80.", "The port was 81.", False),
        ("Deploys go out on Mondays.", "Deploys also go out on Tuesdays.", False),
        ("Deploys go out on Mondays.", "Deploys go out on Tuesdays, if Bob agrees.", False),
        ("缓存端口是6379。", "数据库端口是6543。", False),
    ],
)
def test_last_line_is_outdated_only_by_text_with_its_subject(topic_body, text, expected):
    line = topic_body.rpartition("\n")[2]
    try:
        _, removed, _ = note_insertion.remove_outdated_lines(topic_body, "Notes", [], text, 0, [line])
    except InvalidResponseError:
        removed = []
    assert removed == ([line] if expected else [])


@pytest.mark.parametrize(
    ("label", "source", "expected"),
    [
        ("Package manager", PNPM_RULE, True),
        ("Operations", PNPM_RULE, True),
        ("Database migrations", "Run the migrations before the deploy.", True),
        ("Invoices are archived", "Invoices are archived every quarter.", True),
        ("Kafka consumer lag", "Kafka consumer lag alerts fire at 500.", True),
        ("部署", "不要在周五部署。", True),
        ("Use npm", PNPM_RULE, False),
        ("Never pnpm", PNPM_RULE, False),
        ("Force-push to main", "Never force-push to main.", False),
        ("Commit secrets", "Never do this:\n- commit secrets", False),
        ("Migrations after the deploy", "Run the migrations before the deploy.", False),
        ("Port 81", "The port is 80.", False),
        ("Safe", "It is not safe to rerun the job.", False),
        ("Wipe the database", "On staging you may wipe the database.", False),
        ("Production", "The product ships weekly.", False),
        ("Billing calls search", "Search calls billing.", False),
        ("Things to avoid", "Take a snapshot.", False),
        ("❌ Notes", "Take a snapshot.", False),
        ("已废弃", "周二部署。", False),
    ],
)
def test_label_is_supported_only_if_it_adds_no_meaning(label, source, expected):
    assert labels.is_supported(label, source) is expected


@pytest.mark.parametrize(
    ("claim", "source"),
    [
        ("Drop the orders table.", "Do not drop the orders table."),
        ("Retry 5 times.", "Retry 3 times."),
        ("Skip the tests.", "Skip the tests. But only for documentation changes."),
        ("Force-push to main.", "Never do this:\n- Force-push to main."),
    ],
)
def test_excerpt_keeps_negation_number_and_restriction_of_source(claim, source):
    assert excerpts.extract_sentences(claim, [source]) == [source]
