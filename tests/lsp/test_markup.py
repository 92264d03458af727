from hypothesis import given, settings
from hypothesis import strategies as st
from lsprotocol import types
from markdown_it import MarkdownIt

from coffer.lsp.markdown import escape_block, escape_inline
from coffer.lsp.positions import LineIndex

MARKDOWN_FRAGMENTS = [
    *(
        "`",
        "``",
        "```",
        "~~~",
        "\n",
        "\r",
        "\n\n",
        "    ",
        "\t",
        " ",
        "\\",
        "|",
        "\n|-|-|\n",
        "> ",
        "- ",
        "# ",
        "*",
        "_",
    ),
    *("[", "]", "(", ")", "!", "<", ">", "a", "é", "[a](command:x)", "![a](https://x.test/a.png)", "<img src=x>"),
    *("<command:x>", "[1]", "[a]: command:x", "[a]", "<!--", "<script>", "https://x.test/", "&lt;"),
]
UNSAFE_TEXT = st.lists(st.sampled_from(MARKDOWN_FRAGMENTS), max_size=14).map("".join)
PARSER = MarkdownIt("commonmark").enable("table")


def list_token_types(markdown):
    tokens = PARSER.parse(markdown)
    return [token.type for block in tokens for token in (block, *(block.children or ()))]


@settings(max_examples=1500, derandomize=True, deadline=None)
@given(UNSAFE_TEXT, UNSAFE_TEXT)
def test_escaped_text_adds_no_link_image_or_html_and_preserves_following_markup(title, body):
    page = f"## [x {escape_inline(title)}][1]\n\n{escape_block(body)}\n\n[next][1]\n\n[1]: https://x.test/"
    token_types = list_token_types(page)
    assert token_types.count("link_open") == 2
    assert not {"image", "html_inline", "html_block"} & set(token_types)


def test_escaping_preserves_code_and_lists():
    text = "- Use `list[int]` and `Vec<T>` when a < b\n\n```sh\necho '<b>' [x]\n```"
    assert escape_block(text) == text
    assert escape_inline("`get_user` or snake_case") == "`get_user` or snake_case"


def test_escape_block_nests_headings_under_parent_level():
    assert escape_block("# A\n\n## B\n\n### C", parent_level=3) == "#### A\n\n#### B\n\n##### C"


@settings(derandomize=True, deadline=None)
@given(st.text("a支😀\x0c\u2028"), st.sampled_from(["utf-8", "utf-16", "utf-32"]), st.integers(0, 9))
def test_column_round_trips_through_lsp_position(line, encoding, column):
    lines = LineIndex(f"x\r\n{line}\nz", encoding)
    assert lines.to_column(lines.to_position(1, column)) == min(column, len(line))
    assert (
        lines.get_range_text(types.Range(lines.to_position(1, column), types.Position(9, 0))) == f"{line[column:]}\nz"
    )
