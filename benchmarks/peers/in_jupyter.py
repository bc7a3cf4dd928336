"""The products in JupyterLab, each driven through its own chat in one Chromium."""

import time
from contextlib import ExitStack

from tests.browser.driver import chromium

from .labs import measures
from .labs.jupyter_ai import JupyterAI
from .labs.lab import Lab
from .labs.notebook_intelligence import NotebookIntelligence
from .labs.ours import Ours
from .table import Row, Table

FLOOR = Lab.name
PRODUCTS = {lab.name: lab for lab in (Ours, JupyterAI, NotebookIntelligence, Lab)}
ROWS = {
    measures.installed: [
        Row("packages", "Packages added", 40, added=True),
        Row("size", "MiB added", 150, added=True),
    ],
    measures.start: [
        Row("start", "Added to the server's start, s", 0.1, added=True),
        Row("start cpu", "The same in processor time, until it is idle, s", 0.1, added=True),
        Row("idle", "Added to its idle memory, MiB", 15, added=True),
    ],
    measures.chat_memory: [Row("chat memory", "Added to its memory after a chat, MiB", 80, added=True)],
    measures.scripts: [
        Row("scripts", "JavaScript and WebAssembly added to the page, MB", 0.3, added=True),
        Row("own scripts", "Of that, our own; the rest is ipywidgets' and anywidget's"),
    ],
    measures.first_message: [
        Row("prompt", "System prompt and tool schemas, kB", 8),
        Row("first", "Enter to request, a server's first message, ms"),
    ],
    measures.enter: [Row("enter", "Enter to request, later messages, ms", 30)],
    measures.conversation: [
        Row("rounds", "Requests to add, run and check a cell"),
        Row("sent", "Sent in those requests, kB"),
        Row("prefix", "Least share of a request that the next begins with, %", 100, more_is_better=True),
        Row("prefixes", "Requests that begin with all of the one before, %", 100, more_is_better=True),
    ],
    measures.magics: [
        Row("load", "`%load_ext`, s", 0.15),
        Row("first call", "The first magic call after it, s"),
        Row("load memory", "Kernel memory added by `%load_ext`, MiB", 20),
        Row("call memory", "The same after 32 calls, MiB", 20),
        Row("call", "A warm magic call, ms", 15),
        Row("empty", "An empty cell, ms"),
    ],
    measures.stop_stream: [Row("stop stream", "Stop until the provider's stream is closed, s", 0.1)],
    measures.stop_command: [Row("stop command", "Stop until a command has ended, s", 0.1)],
    measures.stop_cell: [Row("stop cell", "Stop until a cell is interrupted, s", 0.1)],
    measures.steps_with_key: [Row("with key", "Steps to a first answer, with a key in the environment", 1)],
    measures.steps_without_key: [Row("no key", "Steps to a first answer in the chat, with none", 3)],
}


def compare(products, url, scratch):
    table = Table([row for rows in ROWS.values() for row in rows], products, FLOOR)
    chats = [product for product in products if product != FLOOR]
    with chromium() as browser, ExitStack() as stack:

        def in_new_lab(measure, times, among):
            def once(product):
                with PRODUCTS[product](browser, scratch) as lab:
                    return measure(lab)

            table.take([row.key for row in ROWS[measure]], once, times, among)

        def in_open_lab(measure, times, among):
            table.take(
                [row.key for row in ROWS[measure]], lambda product: measure(labs[product]), times, among
            )

        in_new_lab(measures.installed, 1, products)
        in_new_lab(measures.start, 9, products)  # Ours is less than one start differs from the next.
        in_new_lab(measures.steps_with_key, 1, chats)
        in_new_lab(measures.steps_without_key, 1, chats)
        labs = {product: stack.enter_context(PRODUCTS[product](browser, scratch)) for product in products}
        in_open_lab(measures.scripts, 1, products)
        in_open_lab(measures.first_message, 1, chats)
        in_open_lab(measures.conversation, 1, chats)
        in_open_lab(measures.enter, 11, chats)
        time.sleep(2.5)  # For work that waits until the user pauses.
        in_open_lab(measures.chat_memory, 1, products)
        in_open_lab(measures.magics, 3, chats)
        for measure in (measures.stop_stream, measures.stop_command, measures.stop_cell):
            in_open_lab(measure, 3, chats)
    return table
