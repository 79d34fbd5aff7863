"""Looks for planted secrets in files, texts and the list of processes."""

import base64
import contextlib
import threading
from pathlib import Path

import pyarrow.parquet as pq

from socklab.hosts.undo import RECORDS_IN


def text_of_files(*folders):
    texts = {}
    for path in (path for folder in folders for path in Path(folder).rglob("*") if path.is_file()):
        is_table = path.suffix == ".parquet"
        texts[str(path)] = str(pq.read_table(path).to_pydict()) if is_table else repr(path.read_bytes())
    return texts


def found_in(texts, values):
    forms = [form for each in values for form in (each[:8], each[-8:], each.encode().hex()[:16])]
    forms += [base64.b64encode(each[at:].encode()).decode()[:12] for each in values for at in range(3)]
    return sorted(place for place, text in texts.items() if any(form in text for form in forms))


@contextlib.contextmanager
def watching():
    """Gives every command line and undo record that is seen. Commands also look while they run."""
    seen, done = set(), threading.Event()

    def watch():
        while not done.wait(0.05):
            for path in [*Path("/proc").glob("[0-9]*/cmdline"), *Path(RECORDS_IN).glob("socklab-undo.*/*")]:
                with contextlib.suppress(OSError):
                    seen.add(repr(path.read_bytes()))

    def keep_watching():
        while not done.is_set():
            with contextlib.suppress(OSError):  # a process or a record went away
                watch()

    thread = threading.Thread(target=keep_watching)
    thread.start()
    try:
        yield seen
    finally:
        done.set()
        thread.join()
