"""Extracts the user's text from the context that Codex and its clients wrap around it."""

import re

import msgspec

from coffer.agents.prompt_markup import format_command, join_paragraphs, strip_blocks
from coffer.agents.transcript_reader import decode_json

_INJECTED_TAGS = (
    r"\w+_context|[\w-]+-context|user_instructions|user_shell_command|user_action|turn_aborted|\w+_notification"
    r"|skill|hook_prompt|recommended_plugins|external_\w+|heartbeat|system[-_](?:reminder|instruction)"
)
_GENERATED_PREFIXES = (
    "# AGENTS.md instructions",
    "Another language model started to solve",
    "Generate a file named AGENTS.md",
    "PLEASE IMPLEMENT THIS PLAN:",
    "The next image is untrusted page evidence",
    "The next image shows PDF page",
    "Warning: apply_patch was requested via",
    "Warning: The maximum number of unified exec processes",
)
_IMAGE_TAG = re.compile(r"<image(?: [^\n]*)?>|</image>")
_CONTEXT_START = re.compile(r"#{1,2} [^\n]+:[ \t\r]*\n|# Context from my IDE setup|# Files mentioned|<[\w-]+[\s>]")
_REQUEST_HEADING = re.compile(r"^## My request( for Codex)?:", re.MULTILINE)
_COMMENT = re.compile(
    r"^Comment:\r?\n(.*?)(?=^## (?:User )?Comment \d|^# [^\n]+:\r?$|^<[\w-]+-context|\Z)", re.MULTILINE | re.DOTALL
)
_ANNOTATIONS = re.compile(r"^<response-annotations>(.*?)</response-annotations>", re.MULTILINE | re.DOTALL)
_QUESTION_REPLY_TAG = "send_user_message_question_reply"
_GOAL = re.compile(r'<codex_internal_context source="user_goal">\nUser set the goal: (".*")\n')


class _QuestionResponse(msgspec.Struct):
    answer: str | None = None
    annotation: str | None = None


class _Question(msgspec.Struct, rename="camel"):
    id: str = ""
    is_secret: bool = False


class _Questions(msgspec.Struct):
    questions: list[_Question] = []


class _Answer(msgspec.Struct):
    answers: list[str] = []


class _Answers(msgspec.Struct):
    answers: dict[str, _Answer]


_REPLIES_DECODER: msgspec.json.Decoder[_QuestionResponse | list[_QuestionResponse]] = msgspec.json.Decoder(
    _QuestionResponse | list[_QuestionResponse]
)
_QUESTIONS_DECODER = msgspec.json.Decoder(_Questions)
_ANSWERS_DECODER = msgspec.json.Decoder(_Answers)
STRING_DECODER = msgspec.json.Decoder(str)


def extract_request(text: str) -> str:
    """Return what the user typed in one text part of a prompt."""
    text = strip_blocks(text, _INJECTED_TAGS)
    comments: list[str] = []
    if text.startswith(_GENERATED_PREFIXES) or _IMAGE_TAG.fullmatch(text):
        return ""
    # A quoted web page can contain the heading itself.
    heading = _REQUEST_HEADING.search(text, text.find("\n</page-comment-context>\n") + 1)
    if heading and (heading[1] or not heading.start() or _CONTEXT_START.match(text)):
        comments = _extract_comments(text[: heading.start()])
        text = text[heading.end() :].strip()
    elif text.startswith(("# Browser comments:", "# Diff comments:", "# Context from my IDE setup")):
        comments = _extract_comments(text)
        text = ""
    if text.startswith(f"<{_QUESTION_REPLY_TAG}>"):
        replies = text.removeprefix(f"<{_QUESTION_REPLY_TAG}>").removesuffix(f"</{_QUESTION_REPLY_TAG}>")
        text = _extract_replies(replies)
    return join_paragraphs(*comments, text)


def extract_goal(text: str) -> str:
    """Return the `/goal` command that `text` records, or ""."""
    goal = _GOAL.match(text)
    return format_command("goal", decode_json(goal[1].encode(), STRING_DECODER) or "") if goal else ""


def list_secret_questions(arguments: str) -> list[str]:
    """Return the ids of the questions in `request_user_input` arguments whose answers Codex hides."""
    request = decode_json(arguments.encode(), _QUESTIONS_DECODER)
    return [question.id for question in request.questions if question.is_secret] if request else []


def extract_answers(output: str, secret_ids: list[str]) -> str:
    """Return the answers in the `output` of `request_user_input`, except those to `secret_ids`."""
    if not (result := decode_json(output.encode(), _ANSWERS_DECODER)):
        return ""
    answers = [text for id, answer in result.answers.items() if id not in secret_ids for text in answer.answers]
    return join_paragraphs(*(text.removeprefix("user_note: ") for text in answers if text != "None of the above"))


def _extract_comments(context: str) -> list[str]:
    """Return the user's comments on a diff, a web page or an earlier answer."""
    comments = _COMMENT.findall(context) if re.search(r"^## (?:User )?Comment 1", context, re.MULTILINE) else []
    return [*comments, *map(_extract_replies, _ANNOTATIONS.findall(context))]


def _extract_replies(data: str) -> str:
    replies = decode_json(data.encode(), _REPLIES_DECODER) or []
    replies = replies if isinstance(replies, list) else [replies]
    return join_paragraphs(*(reply.answer or reply.annotation for reply in replies))
