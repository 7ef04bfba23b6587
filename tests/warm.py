"""New processes and kernels for the tests, forked from one that has imported torch and the rest.

Those imports take most of the time of a small notebook. seesae itself is imported afresh each
time, so a copy of the library, or an edit to it, takes effect as in any new process.

    python warm.py serve SOCKET
    python warm.py run SOCKET -c CODE ARGUMENTS...    or    -m MODULE ARGUMENTS...
"""

import json
import os
import select
import signal
import socket
import sys

PRELOADED = """
import gc, IPython, ipykernel.kernelapp, joblib, nbformat, numba, papermill, pandas, seaborn, torch
import matplotlib.backends.backend_pdf, scipy.stats, torch._dynamo, torch.optim
import sklearn.cluster, sklearn.datasets, sklearn.discriminant_analysis, sklearn.linear_model
numba.njit(lambda x: x + 1)(1)
gc.freeze()
"""


def command(address, *arguments):
    return [sys.executable, "-S", __file__, "run", address, *arguments]


def launching(address, code):
    """Code for `python -c` that runs `code` in a warm process."""
    start = command(address, "-c", code)
    return f"import os, sys; os.execv(sys.executable, {start!r} + sys.argv[1:])"


def run(address, arguments):
    """Stands in for the forked process: passes on Ctrl-C, and ends with its status."""
    (link := socket.socket(socket.AF_UNIX)).connect(address)
    socket.send_fds(link, [b"x"], [0, 1, 2])
    link.sendall(json.dumps([arguments, dict(os.environ), os.getcwd()]).encode() + b"\n")
    signal.signal(signal.SIGINT, lambda *_: link.send(b"i"))
    sys.exit(int(link.recv(16) or 1))


def serve(address):
    (server := socket.socket(socket.AF_UNIX)).bind(address)
    server.listen()
    os.environ["OMP_NUM_THREADS"] = "1"  # the other workers need the cores
    exec(PRELOADED, {})
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while server in select.select([server, sys.stdin], [], [])[0]:  # until the tests have ended
        with server.accept()[0] as link:
            if not os.fork():
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                attend(link)


def attend(link):
    files = socket.recv_fds(link, 1, 3)[1]
    request = json.loads(link.makefile("rb").readline())
    if not (child := os.fork()):
        become(files, *request)
    while not (ended := os.waitpid(child, os.WNOHANG))[0]:
        if select.select([link], [], [], 0.02)[0]:
            os.kill(child, signal.SIGINT if link.recv(1) else signal.SIGKILL)
    try:
        link.send(b"%d" % (os.waitstatus_to_exitcode(ended[1]) % 256))
    finally:
        os._exit(0)


def become(files, arguments, environment, folder):
    import atexit
    import runpy
    import traceback
    import types

    import matplotlib

    os.setsid()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for number, file in enumerate(files):
        os.dup2(file, number)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    os.environ.pop("JPY_PARENT_PID", None)
    option, what, *rest = arguments
    is_kernel = "-f" in rest
    matplotlib.rcParams["backend"] = (
        "module://matplotlib_inline.backend_inline" if is_kernel else "agg"
    )
    sys.path[:1] = ["", *filter(None, environment.get("PYTHONPATH", "").split(os.pathsep))]
    sys.argv, status = [option, *rest], 0
    sys.modules["__warm__"] = sys.modules["__main__"]
    sys.modules["__main__"] = main = types.ModuleType("__main__")
    try:
        if option == "-c":
            exec(what, vars(main))
        else:
            runpy.run_module(what, run_name="__main__", alter_sys=True)
    except SystemExit as end:
        status = end.code or 0
    except BaseException:
        traceback.print_exc()
        status = 1
    atexit._run_exitfuncs()
    sys.__stdout__.flush()
    os._exit(status)


if __name__ == "__main__":
    if sys.argv[1] == "serve":
        serve(sys.argv[2])
    else:
        run(sys.argv[2], sys.argv[3:])
