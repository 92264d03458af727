"""`make bench [ONLY="name ..."]`: runs the named benchmarks, or all of them."""

import sys

from tests.bench import editor, events, footprint, hooks, interfaces, organize, real_model, recall, sync, transcripts

BENCHMARKS = {
    "editor": editor,
    "events": events,
    "footprint": footprint,
    "hooks": hooks,
    "interfaces": interfaces,
    "organize": organize,
    "real_model": real_model,
    "recall": recall,
    "sync": sync,
    "transcripts": transcripts,
}

for name in sys.argv[1:] or BENCHMARKS:
    print(f"\n== {name}: {BENCHMARKS[name].__doc__.splitlines()[0]}", flush=True)
    BENCHMARKS[name].run_benchmark()
