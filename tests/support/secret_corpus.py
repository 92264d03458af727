"""Loads the masking corpora in `fixtures/secrets/`. All cases are invented and model-labelled.

A case is one line, in which `⏎` is a line break. `⟦…⟧` encloses a credential. `{a32}`, `{h32}`, `{u32}`, `{d6}` and
`{b32}` generate that many alphanumeric, hexadecimal, upper-case, decimal or base64 characters, `{uuid}` a UUID, and
`{pw}` a password, so no token-shaped string is committed.

Run `python -m tests.support.secret_corpus` to print the rates.
"""

import base64
import random
import re
import string
import uuid
from pathlib import Path

from coffer.store import secrets

DIRECTORY = Path(__file__).parents[2] / "fixtures/secrets"
CORPORA = ("first", "second", "third")
ALPHANUMERIC = string.ascii_letters + string.digits
ALPHABETS = {"a": ALPHANUMERIC, "h": "0123456789abcdef", "u": string.ascii_uppercase + "234567", "d": string.digits}
WORDS = ["summer", "walrus", "Dragon", "Tiger", "coffee", "Winter", "monkey", "Falcon", "purple", "Sunshine"]


def generate_password(generator):
    word, other, number = generator.choice(WORDS), generator.choice(WORDS), generator.randrange(10, 2030)
    leet = word.translate(str.maketrans("aeio", "4310"))
    random_text = "".join(generator.choices(ALPHANUMERIC, k=generator.randrange(10, 24)))
    return generator.choice(
        [
            f"{word}{number}",
            f"{number}{word}",
            f"{word.title()}{number}!",
            f"{leet}-{other}{number}",
            f"My{leet.title()}Password",
            f"{word}_{other}_{number}",
            f"P4ss{word}*{number}",
            f"{random_text[:5]}!{random_text[5:]}",
            random_text,
        ]
    )


def expand_template(template, generator):
    def generate_value(match):
        if match[1] == "pw":
            return generate_password(generator)
        if match[1] == "uuid":
            return str(uuid.UUID(int=generator.getrandbits(128), version=4))
        if match[1][0] == "b":
            return base64.b64encode(generator.randbytes(int(match[1][1:]))).decode()[: int(match[1][1:])]
        return "".join(generator.choices(ALPHABETS[match[1][0]], k=int(match[1][1:])))

    return re.sub(r"\{(pw|uuid|[ahudb]\d+)\}", generate_value, template).replace("⏎", "\n")


def load_cases(name, seed=0):
    """Return (text, credentials) for each case of the corpus `name`."""
    cases = []
    for line in (DIRECTORY / f"{name}.txt").read_text().splitlines():
        text = expand_template(line, random.Random(f"{seed} {line}"))
        cases.append((re.sub("[⟦⟧]", "", text), re.findall("(?s)⟦(.*?)⟧", text)))
    return cases


def is_fully_masked(text, credentials):
    spans = secrets.find_secret_spans(text)
    offsets = [(text.index(value), len(value)) for value in credentials]
    return all(any(start <= offset and offset + length <= end for start, end in spans) for offset, length in offsets)


def print_rates(seed_count=5):
    for corpus in CORPORA:
        cases = [case for seed in range(seed_count) for case in load_cases(f"{corpus}-credentials", seed)]
        masked_count = sum(is_fully_masked(*case) for case in cases)
        sentences = [text for text, _ in load_cases(f"{corpus}-ordinary")]
        changed_count = sum(bool(secrets.find_secret_spans(text)) for text in sentences)
        print(f"{corpus}: {masked_count}/{len(cases)} masked whole, {changed_count}/{len(sentences)} ordinary changed")


if __name__ == "__main__":
    print_rates()
