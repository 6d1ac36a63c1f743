"""Real models behind llama.cpp's server. The server and the tools each have an environment of their own."""

import contextlib
import hashlib
import subprocess
import sys
import urllib.request
from pathlib import Path

from filelock import FileLock

from batchgate.dev.process import Child
from batchgate.dev.runtime import cache_folder
from tests.support.programs import conda_program
from tests.support.waiting import free_port, wait_until

EMBEDDING_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

TOOLS = Path(__file__).parent / "model_tools"
_TOOLS_PYTHON = "3.14"
"""The newest that ONNX Runtime is built for."""


def _cached(name, recipe, build):
    """A folder that `build` fills once for each content of the file `recipe`."""
    folder = cache_folder() / f"{name}-{hashlib.sha256(recipe.read_bytes()).hexdigest()[:12]}"
    with FileLock(f"{folder}.lock"):
        if not (folder / "complete").exists():
            folder.mkdir(exist_ok=True)
            build(folder)
            (folder / "complete").touch()
    return folder


def tools_python():
    def install(folder):
        uv = [sys.executable, "-m", "uv", "--quiet", "--system-certs"]
        subprocess.run([*uv, "venv", "--clear", "--no-project", "--python", _TOOLS_PYTHON, folder / "env"], check=True)
        requirements = ["--requirement", TOOLS / "requirements.txt"]
        subprocess.run([*uv, "pip", "install", "--python", folder / "env", *requirements], check=True)

    return _cached("model-tools", TOOLS / "requirements.txt", install) / "env" / "bin" / "python"


def model_folder(model):
    """Holds model.gguf and tokenizer.json."""
    converter = TOOLS / "to_gguf.py"
    return _cached(
        Path(model).name,
        converter,
        lambda folder: subprocess.run([tools_python(), converter, model, folder], check=True),
    )


@contextlib.contextmanager
def serving(command, log):
    """Starts a server that takes `--port`, and yields its origin once `/health` answers."""
    port = free_port()
    origin = f"http://127.0.0.1:{port}"
    server = Child([*command, "--port", str(port)], log)

    def ready():
        assert server.poll() is None, server.output()
        with contextlib.suppress(OSError), urllib.request.urlopen(f"{origin}/health", timeout=30):
            return True

    try:
        wait_until(ready, "the model server", timeout=240)
        yield origin
    finally:
        server.stop(patience=0)


def llama_server(model, log, *options):
    program = conda_program("llama-server", "llama.cpp=9222")
    # Its threads spin while they wait for each other, so on a busy machine two are far slower than one.
    modest = ["--threads", "1", "--threads-http", "8", "--parallel", "1", "--no-webui", "--no-warmup"]
    command = [program, "--model", model_folder(model) / "model.gguf", "--host", "127.0.0.1", *modest, *options]
    return serving(command, log)
