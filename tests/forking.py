"""Commands that start in milliseconds, as forks of a process that has already imported torch and Lightning.

`Forked` is `subprocess.Popen`, but for how the child is born. The child has its own arguments, environment, folder and
pipes, and is a true child of its caller, so signals, exit statuses and `os.getppid` are as after a real start. The
ranks and sweep points that it starts are forked in the same way.

Each caller has a *spare*: an idle descendant that has run nothing but imports. The spare forks twice and the middle
process exits, whereupon Linux hands the orphan to the caller. Whatever a fork could not imitate starts for real, and
so does everything when STABLETRAIN_TEST_FORKS=0.
"""

import atexit
import ctypes
import gc
import importlib
import inspect
import json
import os
import resource
import runpy
import socket
import subprocess
import sys
import tempfile
import threading
from functools import cache

LAUNCHERS = ["torch.distributed.run", "accelerate.commands.launch"]
PRELOADED = [
    *LAUNCHERS,
    "stabletrain.cli",
    "stabletrain.evaluation.saved_models",
    "stabletrain.training.run",
    "stabletrain.sweep.run",
    "matplotlib.backends.backend_agg",
    "diffusers.hooks",
    "wandb",
    "diffusers.models.transformers.transformer_wan",
]
READ_BY_IMPORTS = ("PYTHON", "LD_", "OMP_", "MKL_", "CUDA_", "HF_", "XDG_", "MPL", "HOME", "LANG", "LC_", "COLUMNS")
LIMITS = [resource.RLIMIT_AS, resource.RLIMIT_DATA, resource.RLIMIT_FSIZE, resource.RLIMIT_NOFILE]
PR_SET_CHILD_SUBREAPER = 36
UNDRAWN = "STABLETRAIN_TEST_UNDRAWN"

_start_for_real = subprocess.Popen._execute_child
_turn = threading.Lock()
_line = None  # to this process's spare
_imported_under = None


def _import_settings(environment):
    return {name: value for name, value in environment.items() if name.startswith(READ_BY_IMPORTS)}


def remember_environment():
    """Call this once the tests' environment is set. A command with other `READ_BY_IMPORTS` values is not forked."""
    global _imported_under
    if sys.platform == "linux" and os.environ.get("STABLETRAIN_TEST_FORKS") != "0":
        _imported_under = dict(os.environ)


def leave_plots_undrawn(replace):
    sections = importlib.import_module("stabletrain.report.sections")
    replace(sections, "panel_urls", lambda plot: [])
    replace(sections, "finding_figures", lambda result: {})
    replace(sections, "_publish", lambda *figure: [])


class Forked(subprocess.Popen):
    def _execute_child(self, *arguments):
        given = inspect.signature(_start_for_real).bind(self, *arguments).arguments
        environment = {name: os.fspath(value) for name, value in (given["env"] or os.environ).items()}
        if not (words := _forkable_words(given, environment)):
            return _start_for_real(self, *arguments)
        os.umask(umask := os.umask(0o077))
        request = {
            "words": words,
            "environment": environment,
            "folder": os.path.abspath(given["cwd"] or "."),  # noqa: PTH100
            "group": None if given["start_new_session"] else os.getpgrp(),
            "umask": umask,
            "limits": [resource.getrlimit(limit) for limit in LIMITS],
        }
        streams = [given[name] for name in ("p2cread", "c2pwrite", "errwrite")]
        self.pid = _ask(request, [own if pipe == -1 else pipe for own, pipe in enumerate(streams)])
        self._child_created = True
        self._close_pipe_fds(*(given[n] for n in ("p2cread", "p2cwrite", "c2pread", "c2pwrite", "errread", "errwrite")))


def _forkable_words(given, environment):
    """The module and its arguments, if this is `python -m` of ours or of a launcher, started in an ordinary way."""
    if _imported_under is None or _import_settings(environment) != _import_settings(_imported_under):
        return None
    if any(given[name] for name in ("shell", "executable", "preexec_fn", "pass_fds")) or given["umask"] != -1:
        return None
    if not isinstance(given["args"], list | tuple) or given["process_group"] != -1:
        return None
    words = [os.fsdecode(word) for word in given["args"]]
    words = words[:1] + words[2:] if words[1:2] == ["-u"] else words
    known = words[:2] == [sys.executable, "-m"] and words[2].removesuffix(".__main__") in ["stabletrain", *LAUNCHERS]
    return words[2:] if known else None


@cache
def _first_spare():
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with theirs:
        command = [sys.executable, "-P", __file__, str(theirs.fileno())]
        process = subprocess.Popen(command, env=_imported_under, stdin=subprocess.DEVNULL, pass_fds=[theirs.fileno()])
    return ours, process


def _ask(request, streams):
    line, prctl = _line or _first_spare()[0], ctypes.CDLL(None).prctl
    with _turn:
        prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        try:
            socket.send_fds(line, [json.dumps(request).encode()], streams)
            return int(line.recv(32))
        finally:
            prctl(PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0)


def _serve(line):
    """Be a spare, until the caller has gone. This returns only in a new child, with what that is to run."""
    os.setpgid(0, 0)  # out of reach of the signals that tests send to groups
    while True:
        message, streams, _, _ = socket.recv_fds(line, 2**20, 3)
        if not message:
            os._exit(0)
        request, (born, tell), (adopted, release) = json.loads(message), os.pipe(), os.pipe()
        if not (middle := os.fork()):
            if os.fork():
                os._exit(0)
            if request["group"] is None:
                os.setsid()
            else:
                os.setpgid(0, request["group"])
            os.write(tell, str(os.getpid()).encode())
            os.read(adopted, 1)
            line.close()
            for end in (born, tell, adopted, release):
                os.close(end)
            return request, streams
        os.close(tell)
        os.waitpid(middle, 0)
        os.write(release, b".")
        line.send(os.read(born, 32))
        for end in (born, adopted, release, *streams):
            os.close(end)


def _next_command(line):
    """Serve `line`. Each child first forks a spare of its own, while it is still untouched."""
    global _line
    while True:
        request, streams = _serve(line)
        _line, line = socket.socketpair(type=socket.SOCK_SEQPACKET)
        if os.fork():
            line.close()
            return request, streams
        _line.close()
        for stream in streams:
            os.close(stream)


def _run(request, streams):
    for own, stream in enumerate(streams):
        os.dup2(stream, own)
        os.close(stream)
    os.chdir(request["folder"])
    os.umask(request["umask"])
    for limit, values in zip(LIMITS, request["limits"], strict=True):
        resource.setrlimit(limit, values)
    os.environ.clear()
    os.environ.update(request["environment"])
    tempfile.tempdir = None
    if UNDRAWN in os.environ:
        leave_plots_undrawn(setattr)
    sys.modules["numpy"].random.seed()  # as in a new process, so that nothing repeats by luck
    sys.modules["torch"].default_generator.seed()
    subprocess.Popen._execute_child = Forked._execute_child  # for whoever starts a rank or a point
    sys.argv, status = request["words"], 0
    sys.modules.pop(sys.argv[0] if sys.argv[0] in LAUNCHERS else "", None)  # it is about to run as __main__
    try:
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    except SystemExit as stop:
        if not isinstance(status := stop.code or 0, int):
            print(status, file=sys.stderr)
            status = 1
    except BaseException:
        sys.excepthook(*sys.exc_info())
        status = 1
    threading._shutdown()
    atexit._run_exitfuncs()
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)  # taking torch's modules apart would cost a second


if __name__ == "__main__":
    gc.disable()
    remember_environment()
    for name in PRELOADED:
        importlib.import_module(name)
    gc.freeze()
    gc.enable()
    _run(*_next_command(socket.socket(fileno=int(sys.argv[1]))))
