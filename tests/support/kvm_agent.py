"""The program that runs tests inside the emulated host of `kvm_host`.

Its arguments are the serial port to serve, and the line with which to say that it is ready.
"""

import contextlib
import importlib
import io
import json
import pickle
import sys
import tempfile
import traceback
import tty

from support import forked


def run(module, name, parameters):
    """Return what a test printed, and its traceback if it failed."""
    output, failure = io.StringIO(), ""
    with contextlib.chdir(tempfile.mkdtemp()), contextlib.redirect_stdout(output):
        try:
            getattr(importlib.import_module(module), name)(**parameters)
        except BaseException as error:  # pytest's own failures are not of the class Exception.
            told = traceback.TracebackException.from_exception(error, capture_locals=True)
            failure = "".join(line[:2000] for line in told.format())
    return output.getvalue(), failure


def main():
    port, ready = sys.argv[1:]
    forked.start()
    with open(port) as requests, open(port, "w") as answers:
        tty.setraw(requests)
        print(ready, file=answers, flush=True)
        for line in requests:
            print(json.dumps(run(*pickle.loads(bytes.fromhex(line)))), file=answers, flush=True)


if __name__ == "__main__":
    main()
