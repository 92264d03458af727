"""A project with a populated store, for the editor tests and the screenshots."""

import time
from pathlib import Path

from coffer import timestamps
from coffer.store import frontmatter
from tests.events import scene
from tests.support.agents_files import make_assistant_row, make_user_row, write_claude_transcript
from tests.support.sandbox import write_file

CART_SOURCE = '''"""The shopping cart."""

from shop.coupons import apply_coupons
from shop.money import Cents, round_half_even


class Cart:
    def __init__(self, lines, coupons=()):
        self.lines = lines
        self.coupons = coupons

    def subtotal(self) -> Cents:
        return sum(line.price * line.count for line in self.lines)

    def total(self, tax_rate) -> Cents:
        discounted = apply_coupons(self.subtotal(), self.coupons)
        return round_half_even(discounted * (1 + tax_rate))
'''
FACTS = [
    (19, "`apply_coupons` runs before tax. Accounting rejected the other order in the March audit."),
    (6, "Totals in src/shop/cart.py are rounded once, at the end, with `round_half_even`."),
    (3, "At most two coupons stack. `apply_coupons` drops the rest silently, and src/shop/cart.py relies on that."),
    (2, "Staging listens on port 8443 and is reset every night."),
    (1, "Refunds take five working days to reach a card."),
]


def populate_project(sandbox, *, events=False):
    """Create the project in `sandbox.cwd`, and return its store directory. `events` adds threads with events."""
    store, now = sandbox.install_sample_store(), time.time()
    (store / "knowledge/inbox/fact-9c2e5g7j.md").unlink()
    sandbox.commit_files(
        {"src/shop/cart.py": CART_SOURCE, "src/shop/coupons.py": "", "src/shop/routes.py": "", "README.md": "# Shop\n"}
    )
    agent = sandbox.start_mcp_client()
    for age_days, text in FACTS:
        fact_id = agent.remember(text=text)["id"]
        [path] = store.glob(f"knowledge/inbox/*{fact_id[-8:].lower()}.md")
        timestamp = timestamps.format_timestamp(now - age_days * scene.SECONDS_PER_DAY)
        write_file(
            Path(path),
            frontmatter.update_document(path.read_text(), {"created_at": timestamp, "updated_at": timestamp}),
        )
    sandbox.start_mcp_client(sandbox.create_repo("blog")).remember(text="Posts are written in the first person.")
    if events:
        scene.write_thread_history(sandbox, now)
        rows = make_user_row("Where do the routes live?"), make_assistant_row("In src/shop/routes.py, under /api/v2.")
        write_claude_transcript(
            sandbox, "5b0c1f6e-2d7a-4c59-9a41-0e8f3b6d7c12", *rows, start_timestamp=now - 60 * scene.SECONDS_PER_DAY
        )
    return store
