"""The search engine. The memory catalog and the transcript index each have an `index.SearchIndex`."""

import os

# onnxruntime and huggingface_hub send telemetry unless these variables are set before they are imported.
os.environ.update(ORT_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1")
