from itertools import product
from types import SimpleNamespace

WORDS = [" " + "".join(letters) for letters in product("aeiou", "bcdfg", "lmnrs")]


class AutoTokenizer:
    @staticmethod
    def from_pretrained(name, **options):
        return SimpleNamespace(get_vocab=lambda: {word: n for n, word in enumerate(WORDS)}, eos_token_id=None)
