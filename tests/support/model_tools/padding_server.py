"""all-MiniLM-L6-v2 on ONNX Runtime, behind an OpenAI-compatible endpoint that pads each batch to its longest text.

It runs in the model tools' own environment. Two more paths serve the benchmark: /texts cuts passages of given
lengths from Python's manual, and /offline times the model on sorted texts with nothing around it.
"""

import argparse
import json
import os
import random
import re
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import batched
from pydoc_data.topics import topics

import numpy
import onnxruntime
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

MODEL = "Xenova/all-MiniLM-L6-v2"


class Model:
    def __init__(self):
        described = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
        described.padding = described.truncation = None
        self._tokenizer = described.compile()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(hf_hub_download(MODEL, "onnx/model.onnx"), options)
        self._cores = ThreadPoolExecutor(os.process_cpu_count())
        self._shapes = []
        self._cpu_seconds = 0.0

    def _tokens(self, text):
        return self._tokenizer.encode(text).ids

    def _embed(self, rows):
        ids = numpy.zeros((len(rows), max(map(len, rows))), numpy.int64)
        for number, row in enumerate(rows):
            ids[number, : len(row)] = row
        mask = (ids != 0).astype(numpy.int64)
        self._shapes.append((int(mask.sum()), ids.size))
        inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": numpy.zeros_like(ids)}
        sums = (self._session.run(None, inputs)[0] * mask[..., None].astype(numpy.float32)).sum(axis=1)
        return sums / numpy.linalg.norm(sums, axis=1, keepdims=True)

    def embeddings(self, request):
        rows = [self._tokens(text) for text in request["input"]]
        vectors = self._cores.submit(self._embed, rows).result().tolist()
        data = [{"index": index, "embedding": vector} for index, vector in enumerate(vectors)]
        return {"data": data, "usage": {"prompt_tokens": sum(map(len, rows))}}

    def offline(self, request):
        started = time.perf_counter()
        rows = [self._tokens(text) for text in request["input"]]
        order = sorted(range(len(rows)), key=lambda index: -len(rows[index]))
        batches = batched([rows[index] for index in order], request["batch_size"], strict=False)
        vectors = numpy.concatenate(list(self._cores.map(self._embed, batches)))[numpy.argsort(order)]
        return {"seconds": time.perf_counter() - started, "vectors": vectors.tolist()}

    def texts(self, request):
        words = re.findall(r"[A-Za-z]+[.,]?", " ".join(topics.values()))
        starts = random.Random(0)
        texts = []
        for length in request["lengths"]:
            start = starts.randrange(len(words) - length)
            end, tokens = start, len(self._tokens(""))
            while end == start or tokens + len(self._tokens(words[end])) - 2 <= length:
                tokens += len(self._tokens(words[end])) - 2
                end += 1
            texts.append(" ".join(words[start:end]))
        return texts

    def work(self, request):
        """Since the last time that this was asked."""
        shapes, self._shapes = self._shapes, []
        before, self._cpu_seconds = self._cpu_seconds, time.process_time()
        return {
            "cpu_seconds": self._cpu_seconds - before,
            "calls": len(shapes),
            "tokens": sum(each[0] for each in shapes),
            "padded": sum(each[1] for each in shapes),
        }


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        self._answer({})

    def do_POST(self):
        model = self.server.model
        paths = {
            "/v1/embeddings": model.embeddings,
            "/offline": model.offline,
            "/texts": model.texts,
            "/work": model.work,
        }
        self._answer(paths[self.path](json.loads(self.rfile.read(int(self.headers["Content-Length"])))))

    def _answer(self, value):
        body = json.dumps(value).encode()
        self.send_response_only(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


class Server(ThreadingHTTPServer):
    request_queue_size = 128
    model = None


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, required=True)
    Server.model = Model()
    Server(("127.0.0.1", parser.parse_args().port), Handler).serve_forever()
