"""The language model, behind a loopback endpoint and as a local model."""

import json
import threading
import time
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
import torch
import transformers

from dgsweep.store.store import Store
from dgsweep_trainers.devices.runtime import Runtime
from dgsweep_trainers.direct.endpoint import endpoint_answers
from dgsweep_trainers.direct.likelihood import LabelScorer
from dgsweep_trainers.direct.prompts import label_in
from dgsweep_trainers.direct.settings import LLM
from tests.helpers import dgsweep, results
from tests.own_data import CUES, HEADER, own_sweep, rows, save
from tests.tiny_models import save_model

KEY = "sk-test-0123456789abcdef"
TABLE = [row for row in rows(each=90) if "this is" in row[2]]
TOYS = [row for row in TABLE if row[1] == "toys"]


class Endpoint(ThreadingHTTPServer):
    """Reads the cue words. `trouble` maps a request's number to what goes wrong with it."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.prompts, self.keys, self.trouble = [], set(), lambda number: None
        self.refusal, self.caps = lambda body: None, []
        self.lock, self.busy, self.busiest = threading.Lock(), 0, 0

    def handle_error(self, *_):
        """The client may hang up before its answer."""


class Handler(BaseHTTPRequestHandler):
    error_message_format = '{"error": {"message": "%(explain)s"}}'
    error_content_type = "application/json"

    def do_POST(self):
        server = self.server
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        prompt = body["messages"][0]["content"]
        if refusal := server.refusal(body):
            self.send_error(*refusal)
            return
        server.caps.append({name: body[name] for name in body if name.startswith("max_")})
        with server.lock:
            server.prompts.append(prompt)
            server.keys.add(self.headers["Authorization"])
            trouble = server.trouble(len(server.prompts))
            server.busy += 1
            server.busiest = max(server.busiest, server.busy)
        time.sleep(0.002)
        with server.lock:
            server.busy -= 1
        text = prompt.rpartition("Text: ")[2]
        label = next(name for name, cues in CUES.items() if text.split()[2] in cues)
        answer = f"Banana {KEY}" if "toy1" in text else f"**{label.title()}**."
        reply = json.dumps({"choices": [{"message": {"content": answer}}]})
        if "toy20x" in text:
            trouble, reply = 400, json.dumps({"error": {"code": "content_filter"}})
        elif trouble == "silence":
            # The read returns when the client hangs up.
            self.rfile.read(1)
            return
        elif trouble:
            reply = f"<html>no good: {KEY}</html>"
        self.send_response(trouble if isinstance(trouble, int) else 200)
        self.send_header("retry-after-ms", "5")
        self.end_headers()
        self.wfile.write(reply.encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def endpoint(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    save(tmp_path / "reviews.csv", [HEADER, *TABLE])
    with Endpoint() as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


def command(name, folder, endpoint, status=0, seeds=1, **settings):
    method = {"name": "llm", "url": endpoint.url, "model": "m", "concurrency": 3} | settings
    sweep = own_sweep(folder, methods=[method, "tfidf"], seeds=seeds)
    option = "--json" if name == "plan" else "--in-process"
    result = dgsweep(name, sweep, "--out", folder / "out", option, status=status)
    return json.loads(result.stdout)["requests"] if name == "plan" and not status else result.output


def holds_no_key(folder):
    files = [path for path in folder.rglob("*") if path.is_file()]
    manifest = Store(folder).read_manifest()[0]
    return KEY not in repr(manifest) and not any(KEY.encode() in f.read_bytes() for f in files)


def test_trouble_is_retried_and_nonsense_is_counted_wrong_and_reported(tmp_path, endpoint):
    trouble = {3: 429, 4: 429, 12: 500, 20: "not json"}
    endpoint.trouble = trouble.get
    assert command("plan", tmp_path, endpoint, seeds=2) == len(TOYS)
    output = command("run", tmp_path, endpoint, seeds=2)
    assert len(endpoint.prompts) == len(TOYS) + len(trouble)
    assert (endpoint.keys, endpoint.busiest <= 3) == ({f"Bearer {KEY}"}, True)
    nonsense = sum("toy1" in row[2] or "toy20x" in row[2] for row in TOYS)
    llm, tfidf = (
        next(r for r in results(tmp_path / "out") if r["method"] == m) for m in ("llm", "tfidf")
    )
    assert llm["accuracy"] == pytest.approx(100 * (1 - nonsense / len(TOYS)), abs=1e-3)
    assert llm["test_rows"] == tfidf["test_rows"] == len(TOYS)
    assert f"{nonsense} were unreadable" in output and "Classify each text as" in output
    dgsweep("report", tmp_path / "out", "--format", "html")
    assert holds_no_key(tmp_path / "out")


def test_a_request_that_gets_no_answer_is_sent_again(endpoint):
    endpoint.trouble = {1: "silence"}.get
    # On a busy machine, later attempts may time out too.
    method = LLM(url=endpoint.url, model="m", timeout=1, retries=20)
    [answers] = endpoint_answers(method, {"a": f"Text: {TOYS[0][2]}"})
    assert answers["a"] and len(endpoint.prompts) >= 2


def test_an_outage_fails_the_trial_and_the_next_run_asks_only_for_the_rest(tmp_path, endpoint):
    endpoint.trouble = lambda number: 401 if number > 30 else None
    output = command("run", tmp_path, endpoint, status=1)
    assert "AuthenticationError" in output and KEY not in output
    assert len(endpoint.prompts) <= 33 and holds_no_key(tmp_path / "out")
    assert command("plan", tmp_path, endpoint) == len(TOYS) - 30
    endpoint.trouble, endpoint.prompts = lambda number: None, []
    command("run", tmp_path, endpoint, concurrency=8)
    assert len(endpoint.prompts) == len(TOYS) - 30


@pytest.mark.parametrize("refusal", [(400, "Invalid argument"), (422, "Extra inputs")])
def test_an_endpoint_that_refuses_the_caps_new_name_gets_the_old_one(endpoint, refusal):
    refused = []
    endpoint.refusal = lambda body: (
        "max_completion_tokens" in body and (refused.append(body) or refusal)
    )
    prompts = {str(number): f"Text: {row[2]}" for number, row in enumerate(TOYS[:12])}
    method = LLM(url=endpoint.url, model="m", concurrency=1, answer_tokens=7)
    assert len(list(endpoint_answers(method, prompts))) == 12
    assert (endpoint.caps, len(refused)) == ([{"max_tokens": 7}] * 12, 1)


def test_another_refusal_is_not_blamed_on_the_cap(endpoint):
    endpoint.refusal = lambda body: (400, None, "old cap" if "max_tokens" in body else "too cold")
    with pytest.raises(ConnectionError, match="too cold"):
        list(endpoint_answers(LLM(url=endpoint.url, model="m"), {"a": "Text: a"}))


def test_examples_come_from_the_sources_and_vary_by_seed(tmp_path, endpoint):
    command("run", tmp_path, endpoint, seeds=2, shots=3)
    starts = Counter(prompt.rpartition("\n\nText: ")[0] for prompt in endpoint.prompts)
    assert list(starts.values()) == [len(TOYS)] * 2
    sources = {f"Text: {row[2]}\nAnswer: {row[3]}": row[3] for row in TABLE if row not in TOYS}
    for start in starts:
        assert sorted(sources[example] for example in start.split("\n\n")[1:]) == list(CUES)


def test_searched_settings_are_chosen_on_the_sources(tmp_path, endpoint):
    planned = command("plan", tmp_path, endpoint, shots=[0, 1])
    command("run", tmp_path, endpoint, shots=[0, 1])
    assert planned == len(endpoint.prompts) > 2 * len(TOYS)
    assert {r["source_accuracy"] for r in results(tmp_path / "out") if r["method"] == "llm"} == {
        100
    }


def test_too_many_requests_and_a_key_in_the_url_are_refused(tmp_path, endpoint):
    assert "would send" in command(
        "run", tmp_path, endpoint, status=2, max_requests=150, shots=[0, 1]
    )
    output = command("run", tmp_path, endpoint, status=2, url=f"{endpoint.url}?key={KEY}")
    assert "OPENAI_API_KEY" in output and KEY not in output
    assert endpoint.prompts == []


@pytest.mark.parametrize(
    ("answer", "label"),
    [
        (" GOOD.", 0),
        ("The text is very good", 1),
        ("<think>good or 10?</think> 1", 2),
        ("10", 3),
        ("not good", None),
        ("It isn't really good", None),
        ("It isn’t at all good", None),
        ("<think>could be good", None),
        ("No doubt: very_good", 1),
        ("good or 1", None),
        ("goodness", None),
        ("", None),
    ],
)
def test_an_answer_must_name_one_label(answer, label):
    assert label_in(answer, ["good", "very good", "1", "10"]) == label


@pytest.fixture(scope="module")
def writers(tmp_path_factory):
    kinds = {
        "t5": {"loader": transformers.AutoModelForSeq2SeqLM, "decoder_start_token_id": 0},
        "gpt2": {"loader": transformers.AutoModelForCausalLM, "max_position_embeddings": 256},
    }
    return {k: save_model(tmp_path_factory.mktemp(k), k, **own) for k, own in kinds.items()}


@pytest.mark.parametrize("kind", ["t5", "gpt2"])
def test_batched_likelihoods_are_the_models_own_losses(kind, writers):
    labels, prompts = (
        ["good", "xyz", "ab"],
        {"a": "the bad thing", "b": "z", "c": "a b c d e f g h"},
    )
    runtime = Runtime.choose(torch.device("cpu"), "float32")
    [found] = LabelScorer(LLM(model=writers[kind]), labels, runtime).answers(prompts)
    tokenizer = transformers.AutoTokenizer.from_pretrained(writers[kind])
    loader = (
        transformers.AutoModelForSeq2SeqLM if kind == "t5" else transformers.AutoModelForCausalLM
    )
    model = loader.from_pretrained(writers[kind])

    def likelihood(prompt, label):
        asked, answer = tokenizer.encode(prompt), tokenizer.encode(label, add_special_tokens=False)
        inputs = (asked, answer) if kind == "t5" else (asked + answer, [-100] * len(asked) + answer)
        loss = model(input_ids=torch.tensor(inputs[:1]), labels=torch.tensor(inputs[1:])).loss
        return -loss.detach() * len(answer)

    for key, prompt in prompts.items():
        expected = torch.stack([likelihood(prompt, label) for label in labels]).softmax(0)
        np.testing.assert_allclose(found[key], expected, atol=2e-6, rtol=1e-3)


def test_a_local_model_runs_in_a_sweep_and_an_encoder_is_refused(tmp_path, writers, tiny_model):
    def run(model, status):
        sweep = own_sweep(tmp_path, methods=[{"name": "llm", "model": model}])
        return dgsweep(
            "run", sweep, "--out", tmp_path / "out", "--in-process", status=status
        ).output

    assert "with 0 examples" in run(writers["t5"], 0)
    assert "needs a model that writes text" in run(tiny_model(), 2)
    assert (
        "no model to export"
        in dgsweep("export", tmp_path / "out", "--to", tmp_path / "m", status=2).output
    )


def test_data_fetches_a_local_model(tmp_path):
    sweep = own_sweep(tmp_path, methods=[{"name": "llm", "model": "nobody/nothing"}])
    assert "cannot get the model 'nobody/nothing'" in dgsweep("data", sweep, status=2).output
