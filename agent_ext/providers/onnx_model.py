"""A program: for each line of texts in JSON, a line of their vectors, or of what went wrong."""

import json
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path

MAX_TOKENS = 256


def _file(model: str, name: str) -> str:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    if (folder := Path(model).expanduser()).is_absolute():
        return str(folder / name)
    cached = try_to_load_from_cache(model, name)
    return cached if isinstance(cached, str) else hf_hub_download(model, name)


@cache
def _load(model: str) -> Callable[[str], list[float]]:
    import numpy
    import onnxruntime
    from tokenizers import Tokenizer

    editable = Tokenizer.from_file(_file(model, "tokenizer.json"))
    editable.padding = editable.truncation = None
    tokenizer = editable.compile()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    onnxruntime.disable_telemetry_events()
    session = onnxruntime.InferenceSession(_file(model, "onnx/model.onnx"), options, ["CPUExecutionProvider"])

    def embed(text: str) -> list[float]:
        tokens = list(tokenizer.encode(text).ids)
        ids = numpy.array([tokens[:-1][: MAX_TOKENS - 1] + tokens[-1:]], numpy.int64)
        known = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
        states = session.run(None, {wanted.name: known[wanted.name] for wanted in session.get_inputs()})[0]
        return states[0].mean(axis=0).tolist()  # type: ignore[no-any-return]

    return embed


if __name__ == "__main__":
    for line in sys.stdin.buffer:
        try:
            print(json.dumps(list(map(_load(sys.argv[1]), json.loads(line)))), flush=True)
        except Exception as error:
            print(json.dumps(str(error).partition("\n")[0][:300]), flush=True)
