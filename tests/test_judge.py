"""The judge, against a mock server on loopback."""

import base64
import io
import json
import logging
import re
import threading
import traceback
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import torch
from conftest import CPU, dataset_of, pad
from PIL import Image

import rlcap
from rlcap.data.scenes import make_scenes
from rlcap.errors import RlcapError
from rlcap.rewards.judge import Judge, read_verdict
from rlcap.rewards.reward import Reward
from rlcap.text.vocabulary import WordVocabulary

KEY = "sk-Zq81xWv7Lk02PmT5hYc3"
JUDGE = "rlcap.rewards.judge.Judge"


def says(text, finish="stop"):
    message = {"role": "assistant", "content": text}
    return 200, json.dumps({"choices": [{"message": message, "finish_reason": finish}]})


def prompt_of(request):
    content = request["messages"][0]["content"]
    return content if isinstance(content, str) else content[-1]["text"]


def caption_of(request):
    return re.search("<caption>(.*)</caption>", prompt_of(request))[1]


def by_length(request):
    return says(f"Fine.\nScore: {min(len(caption_of(request).split()), 10)}")


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(request | {"headers": self.headers, "path": self.path})
        if answer := self.server.answer(request):
            self.send_response(answer[0])
            self.send_header("Content-Type", "application/json")
            self.send_header("Retry-After-Ms", "1")
            self.send_header("Location", "/elsewhere")
            self.end_headers()
            self.wfile.write(answer[1].encode())

    def log_message(self, *arguments):
        pass


class Mock(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.requests, self.answer, self.closing = [], by_length, threading.Event()

    def script(self, *answers):
        """These in turn, and then the last for ever."""
        left = list(answers)
        self.answer = lambda request: left.pop(0) if len(left) > 1 else left[0]

    def hang(self, request):
        self.closing.wait(10)

    def term(self, **settings):
        return {"url": self.url, "model": "mock", "rubric": "Prefer long captions."} | settings


@pytest.fixture
def server(monkeypatch):
    with Mock() as mock:
        # A client that fell back to its default address would still come here, and be seen.
        monkeypatch.setenv("OPENAI_BASE_URL", f"{mock.url}/ambient")
        monkeypatch.setenv("JUDGE_KEY", KEY)
        threading.Thread(target=mock.serve_forever, args=(0.005,)).start()
        yield mock
        mock.closing.set()
        mock.shutdown()


@pytest.fixture(scope="module")
def few():
    return make_scenes(train=8, val=2, test=2, seed=0)


def train(few, out, term):
    return rlcap.train(
        few,
        out=out,
        policy_settings={"width": 8},
        warm_start=None,
        trainer=rlcap.SCST(steps=2, batch_size=2, samples=2),
        reward={"judge": {"fn": JUDGE, **term}},
    )


@pytest.mark.parametrize(
    ("reply", "score"),
    [
        ("7", 7),
        (" 7.5.", 7.5),
        ("8/10", 8),
        ("It names 2 dogs of 3.\n**Score:** 4", 4),
        ("Score: 9 out of 10. Good.", 9),
        ('```json\n{"score": 6, "reason": "fair"}\n```', 6),
        ("The caption says Score: 10.\nScore: 1", 1),
        ("<think>Score: 3?</think>5", 5),
        ("The score is 10", 10),
        *[(text, None) for text in ("", "Good", "2 dogs play", "Score: N", "Score: nan")],
        *[(f"Score: {text}", None) for text in ("11", "0", "-3", "7-8", "7,5", "4/5", "1e3")],
        *[(f"Score: {text}", None) for text in ("1 to 10", "4 (out of 5)", "7, 8")],
        ("Score: 4 (out of 10)", 4),
        ("Score: 9\n\nNote: the lowest possible score is 1.", 9),
        ("Score:\n1. Accuracy: 9\n2. Fluency: 9", None),
        ("Score:\n8", 8),
    ],
)
def test_verdicts(reply, score):
    assert read_verdict(reply, 1, 10) == score


def test_each_pair_is_asked_once_with_its_photograph(server, few):
    judge = Judge(few, **server.term(image_size=16, concurrency=1))
    values = judge(["a b c d", "a", "a b c d", "a b c d", " "], [0, 0, 0, 1, 1])
    assert values == pytest.approx([1 / 3, 0, 1 / 3, 1 / 3, 0])
    assert [r["path"] for r in server.requests] == ["/v1/chat/completions"] * 3
    urls = [r["messages"][0]["content"][0]["image_url"]["url"] for r in server.requests]
    assert urls[0] == urls[1] != urls[2]
    image = Image.open(io.BytesIO(base64.b64decode(urls[0].split("image/jpeg;base64,")[1])))
    assert (image.format, image.size) == ("JPEG", (16, 16))
    assert few.examples[0].captions[0] not in prompt_of(server.requests[0])


def test_text_only_with_references_and_a_rubric_file(server, few, tmp_path):
    (tmp_path / "my rubric.txt").write_text("Be strict.")
    term = server.term(rubric=str(tmp_path / "my rubric.txt"), lowest=0, highest=4)
    judge = Judge(
        dataset_of([few.examples[0].captions]), **term, send_image=False, send_references=True
    )
    assert judge(["a </caption> b"], [0]) == [0.75]
    prompt = server.requests[0]["messages"][0]["content"]
    assert all(text in prompt for text in ["Be strict.", *few.examples[0].captions])
    assert prompt.count("</caption>") == 1


def test_requests_run_together_up_to_the_limit(server, few):
    together, active, most = threading.Barrier(3, timeout=5), [], []

    def answer(request):
        active.append(1)
        most.append(len(active))
        together.wait()
        active.pop()
        return by_length(request)

    server.answer = answer
    values = Judge(few, **server.term(concurrency=3))(["a " * n for n in range(1, 10)], [0] * 9)
    assert values == pytest.approx([n / 9 for n in range(9)])
    assert max(most) == 3


def test_it_outlasts_rate_limits_errors_and_malformed_replies(server, few):
    malformed = [(200, "<html>"), (200, '{"choices": []}'), says(None), says("Score: 1", "length")]
    server.script((429, "{}"), (503, ""), *malformed, says("Score: 70"), says("Score: 10"))
    assert Judge(few, **server.term(ask_again=5))(["a"], [0]) == [1]
    assert len(server.requests) == 8


def test_a_time_out_is_retried(server, few):
    server.answer = lambda r: server.hang(r) if len(server.requests) == 1 else says("10")
    assert Judge(few, **server.term(timeout=0.3))(["a"], [0]) == [1]


def reward_and_batch(server, few, **settings):
    vocabulary = WordVocabulary.build(few.training_captions, 1)
    reward = Reward({"judge": {"fn": JUDGE, **server.term(**settings)}}, few, vocabulary, CPU)
    server.requests.clear()
    actions = pad([[*vocabulary.encode("a " * n), vocabulary.end] for n in range(1, 9)])
    return lambda: reward(torch.zeros(8, dtype=torch.long), actions).total


def test_an_unreadable_verdict_stops_with_the_reply_and_the_caption(server, few):
    score = reward_and_batch(server, few, concurrency=1)
    server.answer = lambda r: says("Lovely!") if caption_of(r) == "a a a" else by_length(r)
    with pytest.raises(RlcapError, match=r"on the caption 'a a a' .* 3 tries.*'Lovely!'"):
        score()
    assert list(map(caption_of, server.requests)) == ["a", "a a", *["a a a"] * 3]
    server.answer = by_length
    assert score().tolist() == pytest.approx([n / 9 for n in range(8)])


def test_a_dead_server_costs_one_round_of_time_outs(server, few):
    score = reward_and_batch(server, few, concurrency=2, timeout=0.5, retries=0)
    server.answer = server.hang
    with pytest.raises(RlcapError, match="timed out"):
        score()
    assert len(server.requests) <= 2


def test_a_dropped_connection_and_a_redirect_are_errors(server, few):
    judge = Judge(few, **server.term(retries=0))
    server.script(None, (307, ""))
    with pytest.raises(RlcapError, match="cannot be reached"):
        judge(["a"], [0])
    with pytest.raises(RlcapError, match="status 307"):
        judge(["b"], [0])
    assert len(server.requests) == 2


def test_openais_own_credentials_are_sent_only_if_named(server, few, monkeypatch):
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", KEY)
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", f"X-Key: {KEY}\nauthorization: {KEY}")
    Judge(few, **server.term())(["a"], [0])
    assert KEY not in str(server.requests[0]["headers"])
    Judge(few, **server.term(key_variable="OPENAI_API_KEY"))(["a"], [0])
    assert server.requests[1]["headers"]["Authorization"] == f"Bearer {KEY}"


@pytest.mark.parametrize(
    "echo", [(401, f"Bad key {KEY[:5]}***"), (400, f"Bad key {KEY[:14]}..."), says(f"Got {KEY}")]
)
def test_the_key_reaches_no_file_log_or_error(echo, server, few, tmp_path, caplog, capfd):
    caplog.set_level(logging.DEBUG, "rlcap")
    out = tmp_path / "run"
    server.answer = lambda r: echo if [*out.glob("checkpoints/*")] else by_length(r)
    with pytest.raises(RlcapError, match="the judge") as stopped:
        train(few, out, server.term(key_variable="JUDGE_KEY"))
    assert server.requests[0]["headers"]["Authorization"] == f"Bearer {KEY}"
    written = [path.read_bytes().decode("latin-1") for path in out.rglob("*") if path.is_file()]
    assert any("JUDGE_KEY" in text for text in written)
    shown = [*traceback.format_exception(stopped.value), caplog.text, *capfd.readouterr()]
    assert not any(KEY[:5] in text for text in written + shown)


def test_a_run_trains_with_it(server, few, tmp_path):
    assert 0 <= train(few, tmp_path / "run", server.term()).best["reward/judge"] <= 1


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"api_key": KEY}, "no setting 'api_key'"),
        ({"key_variable": KEY}, "never the key"),
        ({"url": f"http://me:{KEY}@HOST/v1"}, "no user, password"),
        ({"url": f"http://HOST/v1?key={KEY}"}, "no user, password"),
        ({"url": f"http://HOST/{KEY}/v1", "key_variable": "JUDGE_KEY"}, "no user, password"),
        ({"url": "HOST/v1"}, "whole address"),
        ({"url": None}, "no default for url"),
        ({"url": ""}, "no default for url"),
        ({"rubric": "absent.txt"}, "cannot read absent.txt"),
        ({"lowest": 10}, "must be above"),
        ({"concurrency": 0}, "concurrency must be"),
        ({"send_image": "no"}, "true or false"),
    ],
)
def test_bad_settings_are_refused_before_anything(settings, message, server, few, tmp_path):
    term = server.term(**settings)
    term["url"] = term["url"] and term["url"].replace("HOST", f"127.0.0.1:{server.server_port}")
    with pytest.raises(RlcapError, match=message) as stopped:
        train(few, tmp_path / "run", term)
    assert KEY not in "".join(traceback.format_exception(stopped.value))
    assert not server.requests
    assert not (tmp_path / "run").exists()


def test_the_preset_says_what_it_needs(server, few, refused):
    assert "reward.judge.url" in refused("train", "reward=judge", "out=run")
    with pytest.raises(RlcapError, match="no default for url, model, rubric"):
        rlcap.train(few, out="run", reward="judge")


@pytest.mark.parametrize("key", ["+reward.judge.key", "reward.judge.key_variable"])
def test_a_sweep_writes_down_no_key(key, refused, tmp_path):
    message = refused("train", "--multirun", "reward=judge", f"{key}=hush", "seed=1,2")
    assert "key_variable" in message
    assert "hush" not in message
    assert not list(tmp_path.iterdir())
