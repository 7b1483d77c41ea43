"""Loaded by Python itself into a test's worker processes, to make chosen images misbehave.

A mark after the end of an image's data says what happens when it is decoded:

    MARK:crash        the process dies of a segmentation fault
    MARK:hang         it never returns
    MARK:raise        an error that nothing expects
    MARK:gate:NAME    it waits until the file NAME exists beside the decode log
    MARK:sleep:N      it takes N seconds
"""

import hashlib
import os
import resource
import signal
import time
from pathlib import Path
from types import SimpleNamespace


def obey(mark, folder):
    action, _, argument = mark.partition(":")
    if action == "crash":
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        os.kill(os.getpid(), signal.SIGSEGV)
    if action == "raise":
        raise RuntimeError("an error that nothing expects")
    if action == "sleep":
        time.sleep(float(argument))
    while action in ("hang", "crash") or (action == "gate" and not (folder / argument).exists()):
        time.sleep(0.02)


def watch_decoding(log):
    from pixmill_models.decoding import preprocessing

    real = preprocessing.new_preprocessor

    def new_preprocessor(*arguments, **options):
        made = real(*arguments, **options)

        def add(data):
            with log.open("a") as file:
                print(hashlib.sha256(data).hexdigest(), file=file)
            _, found, mark = bytes(data[-100:]).rpartition(b"MARK:")
            if found:
                obey(mark.decode(), log.parent)
            made.add(data)

        return SimpleNamespace(add=add, finish=made.finish)

    preprocessing.new_preprocessor = new_preprocessor


def limit_memory(most):
    """Make the backbone take large batches, as on a GPU, and run out of memory above `most`."""
    from pixmill_models.networks.siglip.int8 import Int8Siglip

    real = Int8Siglip.embed

    def embed(self, pixels):
        if len(pixels) > most:
            raise RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB.")
        return real(self, pixels)

    Int8Siglip.embed, Int8Siglip.batch_size = embed, 16


def limit_squares(most):
    """Make preprocessing run out of memory for more than `most` images, as on a full GPU."""
    from pixmill_models.decoding.preprocessing import PillowPreprocessor

    real = PillowPreprocessor.finish

    def finish(self):
        if len(prepared := real(self)) > most:
            raise RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB.")
        return prepared

    PillowPreprocessor.finish = finish


def slow_down_once_there_is(gate):
    from pixmill_models.networks.siglip.int8 import Int8Siglip

    real = Int8Siglip.embed

    def embed(self, pixels):
        time.sleep(0.6 * gate.exists())
        return real(self, pixels)

    Int8Siglip.embed = embed


def load_once_there_is(gate):
    from pixmill_models.networks.siglip.int8 import Int8Siglip

    real = Int8Siglip.__init__

    def load(self, *arguments, **options):
        obey(f"gate:{gate.name}", gate.parent)
        real(self, *arguments, **options)

    Int8Siglip.__init__ = load


def end_batches_with(key):
    """Raise in a step that works on the whole batch."""
    from pixmill.pipeline import run

    real = run.decode

    def decode(batch, stage, files):
        if any(item.key == key for item in files):
            raise RuntimeError("an error that nothing expects")
        real(batch, stage, files)

    run.decode = decode


def never_list():
    from pixmill.dispatcher import listing

    listing.list_if_due = lambda app: None


if "NO_LISTING" in os.environ:
    never_list()
if "PIXMILL_POOL" in os.environ:
    watch_decoding(Path(os.environ["DECODE_LOG"]))
    if "IMAGES_THAT_FIT" in os.environ:
        limit_memory(int(os.environ["IMAGES_THAT_FIT"]))
    if "SQUARES_THAT_FIT" in os.environ:
        limit_squares(int(os.environ["SQUARES_THAT_FIT"]))
    if "SLOW_AFTER_GATE" in os.environ:
        slow_down_once_there_is(Path(os.environ["SLOW_AFTER_GATE"]))
    if "KEY_THAT_ENDS_ITS_BATCH" in os.environ:
        end_batches_with(os.environ["KEY_THAT_ENDS_ITS_BATCH"])
    if "LOADING_GATE" in os.environ:
        load_once_there_is(Path(os.environ["LOADING_GATE"]))
