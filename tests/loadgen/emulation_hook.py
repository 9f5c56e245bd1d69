"""The parts of the hook of --emulate-gpu that need no vLLM. Its folder must be on the path."""

import time
import unittest
from itertools import product
from types import SimpleNamespace
from unittest import mock

from servemark_gpu import device, handshake
from servemark_gpu.tokens import Vocabulary
from servemark_gpu.v1_batch import Batch, grammar_masks

TEXTS = ["<eos>", "\n", *'{}[]",:01', *("Ġ" + "".join(letters) for letters in product("abc", repeat=3))]
IDS = {text: token for token, text in enumerate(TEXTS)}
VOCABULARY = Vocabulary(IDS, eos=0)
PROMPT = list(range(10))


def params(**given):
    plain = {"seed": None, "ignore_eos": False, "min_tokens": 0, "logprobs": None, "prompt_logprobs": None}
    return SimpleNamespace(**{**plain, "stop_token_ids": [], **given})


def reply(asked, allows=None, seed=7):
    return [TEXTS[VOCABULARY.next_token(seed, position, asked, allows)] for position in range(600)]


def step(batch, computed, tokens, is_new=False, finished=()):
    new = SimpleNamespace(req_id="r", prompt_token_ids=PROMPT, sampling_params=params())
    new.num_computed_tokens = computed
    cached = SimpleNamespace(req_ids=[] if is_new else ["r"], num_computed_tokens=[computed])
    scheduled = SimpleNamespace(
        finished_req_ids=finished,
        scheduled_new_reqs=[new] if is_new else [],
        scheduled_cached_reqs=cached,
        num_scheduled_tokens={"r": tokens},
    )
    batch.update(scheduled)
    return batch.sample(scheduled, None)[0]


class Tokens(unittest.TestCase):
    def test_a_reply_is_words_and_ends_only_where_it_may(self):
        self.assertTrue(all(text.startswith("Ġ") for text in reply(params(ignore_eos=True))))
        self.assertIn(reply(params()).index("<eos>"), range(32, 513))
        self.assertEqual(reply(params(min_tokens=550)).index("<eos>"), 550)
        self.assertNotEqual(reply(params(), seed=8), reply(params()))

    def test_no_stop_token_comes_before_min_tokens(self):
        texts = reply(params(min_tokens=300, ignore_eos=True, stop_token_ids=[IDS["Ġabc"]]))
        self.assertGreaterEqual(texts.index("Ġabc"), 300)

    def test_a_mask_is_obeyed(self):
        for allowed in [{"0", "1", ","}, {"\n"}, {"Ġabc"}]:
            texts = reply(params(), lambda token, allowed=allowed: TEXTS[token] in allowed)
            self.assertEqual(set(texts), allowed)
        self.assertEqual(reply(params(), lambda token: True)[0], "<eos>")
        self.assertEqual(set(reply(params(allowed_token_ids=[IDS["0"]]))), {"0"})

    def test_each_era_finds_its_requests_row_of_the_bitmask(self):
        rows = [memoryview(bytes([0, 1 << row])) for row in range(3)]
        for ids, mask, expected in [
            (["a", "b"], rows[:2], 9),
            ({"b": 5, "a": 2}, rows[:2], 9),
            ({"b": 2}, rows, 10),
        ]:
            allows = grammar_masks(SimpleNamespace(structured_output_request_ids=ids, grammar_bitmask=mask))[
                "b"
            ]
            self.assertEqual([token for token in range(40) if allows(token)], [expected])


class Steps(unittest.TestCase):
    def test_chunks_a_cached_prefix_and_a_preemption_leave_the_reply_the_same(self):
        plain = Batch(VOCABULARY)
        first, second, third = step(plain, 0, 10, is_new=True), step(plain, 10, 1), step(plain, 11, 1)
        other = Batch(VOCABULARY)
        steps = [step(other, 4, 3, is_new=True), step(other, 7, 3), step(other, 10, 1)]
        recomputed = [step(other, 0, 10), step(other, 10, 2)]
        self.assertEqual(steps + recomputed, [[], first, second, [], third])

    def test_the_device_queues_its_steps_and_the_host_sleeps_for_them(self):
        with mock.patch.object(handshake, "costs", return_value={"step_ms": 100, "token_us": 1000}):
            gpu = device.Device()
        with mock.patch("time.monotonic", return_value=50.0):
            self.assertAlmostEqual(gpu.launch(100), 50.2)
            self.assertAlmostEqual(gpu.launch(1), 50.301)
        cpu = time.process_time()
        ends = time.monotonic() + 0.3
        device.wait_until(ends)
        self.assertGreaterEqual(time.monotonic(), ends)
        self.assertLess(time.process_time() - cpu, 0.03)


unittest.main()
