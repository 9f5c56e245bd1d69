import sys
from dataclasses import make_dataclass

FIELDS = ["req_ids", "req_id_to_index", "sampled_token_ids", "logprobs"]
ModelRunnerOutput = make_dataclass("ModelRunnerOutput", FIELDS + ["novelty"] * ("--moved" in sys.argv))
LogprobsLists = make_dataclass("LogprobsLists", [("logprobs", list)])
