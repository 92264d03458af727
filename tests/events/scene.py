"""An end-to-end scenario: a correction repeats in four threads, becomes a rule, and recurs once."""

import time

from coffer.events import magic_words
from tests.support.agents_files import INTERRUPTED_ROW, make_assistant_row, make_user_row, write_claude_transcript

SECONDS_PER_DAY = 86_400
THREADS = [
    (
        "Add coupon codes to the checkout",
        "I'll keep the coupons in a dict for now.",
        "This is scaffolding. Coupons belong in the database.",
    ),
    (
        "Retry failed webhooks",
        "A sleep loop will do until we have a queue.",
        "Scaffolding again! Use the job queue we have.",
    ),
    ("给订单加上导出功能", "我先写一个临时脚本来导出。", "scaffolding，不要临时脚本，直接做成正式的接口。"),
    (
        "Move the cart to the new API",
        "I'll add a shim and swap it out later.",
        "No shim. That's scaffolding: call the new API directly.",
    ),
]
RULE = "Build the final design at once: no stand-in that is meant to be replaced later."


def write_thread_history(sandbox, now=None):
    """Write the default magic words and six weeks of threads for `sandbox.cwd`, which must be a repository."""
    now = now or time.time()
    magic_words.write_default_words(sandbox.home)
    for index, (prompt, plan, brake) in enumerate(THREADS):
        rows = (
            make_user_row(prompt),
            make_assistant_row(plan),
            INTERRUPTED_ROW,
            make_user_row(brake),
            make_assistant_row("Understood."),
            make_user_row("Now run the tests."),
        )
        write_claude_transcript(
            sandbox, f"thread-{index}", *rows, start_timestamp=now - (38 - index * 11) * SECONDS_PER_DAY
        )
    rows = (
        make_user_row("Tidy the migrations"),
        make_assistant_row("I'll squash them."),
        INTERRUPTED_ROW,
        make_user_row("Never edit a merged migration."),
    )
    write_claude_transcript(sandbox, "migrations", *rows, start_timestamp=now - 20 * SECONDS_PER_DAY)
    write_claude_transcript(
        sandbox,
        "question",
        make_user_row('What does "scaffolding" mean in my rules?'),
        make_assistant_row("Throwaway work."),
        start_timestamp=now - SECONDS_PER_DAY,
    )


def run_scenario(sandbox, print_step=print):
    """Run the scenario in a sandbox with a repository, call `print_step` for each step, and return the teleport reply.

    An editor that is connected to the sandbox opens the message.
    """

    def run_and_print(*args):
        command = " ".join(repr(arg) if " " in arg else arg for arg in args)
        print_step(f"\n$ coffer {command}\n{sandbox.run_cli(*args).rstrip()}")

    write_thread_history(sandbox)
    client = sandbox.start_mcp_client(name="claude-code")
    print_step('\nThe person: "Take me to where I said scaffolding."')
    event = client.list_events(word="scaffolding")["events"][0]
    teleport_reply = client.teleport(thread_id=event["thread_id"], message_id=event["message_id"])
    print_step(f"The agent finds the event, and teleports to {teleport_reply['uri']}\n    {event['summary']}")
    run_and_print("events", "list", "--word", "scaffolding")
    run_and_print("events", "to-rule", event["group"], RULE)
    print_step("\nLater, in a new thread, it comes up once more.")
    rows = (
        make_user_row("Add gift cards"),
        make_assistant_row("I'll hard-code three cards for now."),
        make_user_row("scaffolding!"),
    )
    write_claude_transcript(sandbox, "later", *rows, start_timestamp=time.time())
    run_and_print("events", "rules")
    run_and_print("events", "trend", "--weeks", "7")
    return teleport_reply
