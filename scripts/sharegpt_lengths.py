#!/usr/bin/env python3
"""Derive the built-in table of ShareGPT prompt and reply lengths.

pip install tokenizers
sharegpt_lengths.py SHAREGPT.json[.gz] TOKENIZER.json > datasets/src/sources/sharegpt_lengths.csv
"""

import argparse
import gzip
import json
from pathlib import Path

from tokenizers import Tokenizer

USERS = {"human", "user"}
ASSISTANTS = {"gpt", "chatgpt", "bing", "bard", "assistant"}


def first_pair(turns: list[dict[str, str]]) -> tuple[str, str] | None:
    """The first user's turn that the assistant answered, and its answer."""
    asked = None
    for turn in turns:
        if not turn["value"].strip():
            continue
        if turn["from"] in USERS:
            asked = turn["value"]
        elif turn["from"] in ASSISTANTS and asked:
            return asked, turn["value"]
    return None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sharegpt", type=Path)
    parser.add_argument("tokenizer", type=Path)
    args = parser.parse_args()

    tokenizer = Tokenizer.from_file(str(args.tokenizer))
    data = args.sharegpt.read_bytes()
    records = json.loads(gzip.decompress(data) if args.sharegpt.suffix == ".gz" else data)
    print("# Token counts of the first prompt and reply in ShareGPT conversations; see docs/datasets.md.")
    print("# Source: the hub dataset anon8231489123/ShareGPT_Vicuna_unfiltered.")
    print("prompt,reply")
    for pair in filter(None, (first_pair(record["conversations"]) for record in records)):
        prompt, reply = (len(tokenizer.encode(text, add_special_tokens=False)) for text in pair)
        if 4 <= prompt <= 1024 and reply >= 4 and prompt + reply <= 2048:
            print(f"{prompt},{reply}")


if __name__ == "__main__":
    main()
