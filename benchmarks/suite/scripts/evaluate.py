"""Caption the test split with NIC's baseline, and score that with pycocoevalcap: INPUTS BEAM"""

import pickle
import sys
from pathlib import Path

from suite.icp import Renumbered
from suite.inference_cases import their_decoder
from suite.scripts.official_score import official_scores

inputs, beam = pickle.loads(Path(sys.argv[1]).read_bytes()), int(sys.argv[2])
test, words = inputs.data.split("test"), Renumbered(inputs.vocabulary).ix_to_word
written = zip(test.tolist(), their_decoder(inputs, "nic", beam)(test).tolist(), strict=True)
results = [
    {"image_id": n, "caption": " ".join(words[str(w)] for w in row if w)} for n, row in written
]
truth = [
    {"image_id": n, "caption": text} for n in test.tolist() for text in inputs.examples[n].captions
]
print(official_scores(results, truth))
