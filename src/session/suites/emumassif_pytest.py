"""The pytest plugin of `emumassif --tests`.

The user's pytest runs natively: it collects, filters and reports as ever. It hands each test to a worker, which is a
second pytest under the profiler, and gets the test's reports back.

A test must start from a state that no other file has touched. So the worker forks in three steps: once for each set of
packages that files import first, which spares importing those again; from there once for each file, which collects only
itself; and from there once for each test.
"""
from __future__ import annotations

import ast
import contextlib
import functools
import gc
import importlib
import importlib.machinery
import json
import linecache
import os
import re
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable, Generator
from pathlib import Path
from typing import Any, NamedTuple, NoReturn, TextIO

import pytest

MARK = b"\x01emumassif-test "
OPEN = MARK + b"open"
CLOSE = MARK + b"close"
FAILED = MARK + b"failed"
GUEST_DIRECTORY = "/hermetic/cwd"
TEST_DIRECTORY = "/hermetic-tmp/test"
# The worker gets this file through its input, since a path to it would differ in each run.
START = "import json, os; exec(json.loads(os.read(0, int(os.read(0, 10))))); run_worker()"
# A read from the worker's input waits until it has all that it asked for. So each message starts with its length.
LENGTH_DIGITS = 10
# This starts each of its answers. The rest of its output is what tests print under -s.
ANSWER = "\x02emumassif-answer "
# A test's process ends with this status, since the test itself may end it with 0.
FINISHED = 99
# The user's pytest calls these hooks, so the worker calls only its own.
REPORTING_HOOKS = ["pytest_runtest_logstart", "pytest_runtest_logreport", "pytest_runtest_logfinish"]

Message = dict[str, Any]


def send(pipe: TextIO, message: object, start: str = "") -> None:
    pipe.write(start + json.dumps(message, default=repr) + "\n")
    pipe.flush()


def new_pipe() -> tuple[TextIO, TextIO]:
    reading, writing = os.pipe()
    return open(reading, errors="replace"), open(writing, "w")


# What follows runs in the user's pytest.


def take_first(variable: str, separator: str) -> str:
    first, _, rest = os.environ.pop(variable).partition(separator)
    if rest:
        os.environ[variable] = rest
    return first


@functools.cache
def leading_packages(path: Path) -> list[str]:
    """The packages that a file imports first, but for the standard ones. A neighbour may prepare for the rest."""
    if path.suffix != ".py":
        return []
    names: list[str] = []
    for statement in ast.parse(path.read_bytes()).body:
        if isinstance(statement, ast.Import):
            names += [alias.name for alias in statement.names]
        elif isinstance(statement, ast.ImportFrom) and statement.module and not statement.level:
            names.append(statement.module)
        elif not (isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)):
            break
    packages = []
    for package in dict.fromkeys(name.partition(".")[0] for name in names):
        if any(path.with_name(own).exists() for own in [package, package + ".py"]):
            break
        if package not in sys.stdlib_module_names | {"pytest"}:
            packages.append(package)
    return packages


class Controller:
    def __init__(self) -> None:
        directory = take_first("PYTHONPATH", ":")
        take_first("PYTEST_PLUGINS", ",")
        self.launcher = os.path.join(directory, "emumassif-launcher")
        sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != os.path.realpath(directory)]
        # The worker starts as this process did, before any conftest.py has changed these.
        self.path = list(sys.path)
        self.environment = dict(os.environ)
        self.directory = os.getcwd()
        self.worker: subprocess.Popen[bytes] | None = None

    def start(self, config: pytest.Config) -> None:
        theirs, self.requests = new_pipe()
        self.answers, answering = new_pipe()
        command = [self.launcher, sys.executable, "-B", "-c", START]
        # The worker knows only its first directory by a fixed name, and tests' names start from the root.
        here = Path(self.directory)
        if here.is_relative_to(config.rootpath):
            self.directory = str(config.rootpath)
        self.worker = subprocess.Popen(
            command, stdin=theirs, stdout=answering, env=self.environment, cwd=self.directory
        )
        theirs.close()
        answering.close()
        self.request(Path(__file__).read_text())
        self.request({
            "directory": self.in_guest(str(here)),
            "path": [self.in_guest(entry) for entry in self.path],
            "arguments": [self.in_guest(str(word)) for word in config.invocation_params.args],
        })

    def request(self, message: object) -> None:
        text = json.dumps(message)
        with contextlib.suppress(BrokenPipeError):
            self.requests.write(f"{len(text):{LENGTH_DIGITS}}{text}")
            self.requests.flush()

    def in_guest(self, text: str) -> str:
        return re.sub(re.escape(self.directory) + r"(?![\w.-])", GUEST_DIRECTORY, text)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> bool:
        if self.worker is None:
            self.start(item.config)
        file = self.in_guest(str(item.path))
        self.request({"packages": leading_packages(item.path), "file": file, "test": self.in_guest(item.nodeid)})
        item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
        for line in self.answers:
            printed, is_answer, text = line.partition(ANSWER)
            print(printed, end="", file=sys.__stdout__, flush=True)
            if not is_answer:
                continue
            answer = json.loads(text)
            if "done" in answer:
                break
            self.pass_on(answer, item)
        else:
            pytest.exit("emumassif's worker has ended, for the reason above", pytest.ExitCode.INTERNAL_ERROR)
        if answer["done"]:
            failure = pytest.TestReport(item.nodeid, item.location, {}, "failed", answer["done"], "call")
            item.ihook.pytest_runtest_logreport(report=failure)
        item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
        return True

    def pass_on(self, answer: Message, item: pytest.Item) -> None:
        if "report" in answer:
            report = item.config.hook.pytest_report_from_serializable(config=item.config, data=answer["report"])
            report.nodeid = item.nodeid
            report.location = item.location
            if isinstance(report.longrepr, list):
                path, *rest = report.longrepr
                report.longrepr = (path.replace(GUEST_DIRECTORY, self.directory), *rest)
            item.ihook.pytest_runtest_logreport(report=report)
        elif "exit" in answer:
            pytest.exit(answer["exit"], answer["status"])
        else:
            category = type(answer["category"], (Warning,), {})
            file = answer["file"].replace(GUEST_DIRECTORY, self.directory)
            message = warnings.WarningMessage(answer["warning"], category, file, answer["line"])
            arguments = {"warning_message": message, "when": "runtest", "nodeid": item.nodeid, "location": None}
            item.ihook.pytest_warning_recorded.call_historic(kwargs=arguments)

    def pytest_unconfigure(self) -> None:
        if self.worker:
            with contextlib.suppress(BrokenPipeError):
                self.requests.close()
            self.worker.wait()


def run_one_at_a_time(config: pytest.Config) -> None:
    if config.pluginmanager.hasplugin("xdist"):
        config.option.numprocesses = 0
        config.option.dist = "no"


if __name__ != "__main__":
    CONTROLLER = Controller()

    @pytest.hookimpl(hookwrapper=True)
    def pytest_cmdline_main(config: pytest.Config) -> Generator[None]:
        run_one_at_a_time(config)
        config.pluginmanager.register(CONTROLLER)
        yield


# What follows runs in the worker.


def receive(descriptor: int) -> Any:
    length = os.read(descriptor, LENGTH_DIGITS)
    return json.loads(os.read(descriptor, int(length))) if length else None


class Server(NamedTuple):
    """A forked process that takes requests. It answers each with why the test failed to report, or with nothing."""

    pid: int
    requests: TextIO
    answers: TextIO

    def ask(self, request: Message) -> str:
        with contextlib.suppress(BrokenPipeError):
            send(self.requests, request)
        return str(json.loads(self.answers.readline() or '"the process that imports it has died"'))

    def stop(self) -> None:
        # Its siblings have copies of the pipe, so closing that would not reach it.
        with contextlib.suppress(BrokenPipeError):
            send(self.requests, None)
            self.requests.close()
        self.answers.close()
        os.waitpid(self.pid, 0)


def in_child(work: Callable[[], object], status: int = 0) -> int:
    if pid := os.fork():
        return pid
    try:
        work()
        sys.stdout.flush()
        sys.stderr.flush()
    except BaseException:
        sys.excepthook(*sys.exc_info())
        os._exit(1)
    os._exit(status)


class Worker:
    def __init__(self) -> None:
        self.requests = os.dup(0)
        self.answers = os.fdopen(os.dup(1), "w")
        self.marks = os.open(os.devnull, os.O_RDWR)
        os.dup2(self.marks, 0)
        self.is_open = False
        self.collection_errors: list[str] = []
        # The user's pytest has printed the header already.
        os.dup2(self.marks, 1)
        # Finding and compiling a module depends on caches on disk and on comments, and reading its source on those too.
        self.leave_out(importlib.machinery.SourceFileLoader, "get_code")
        self.leave_out(sys.modules["_frozen_importlib"], "_find_spec")
        self.leave_out(linecache, "updatecache")

    def leave_out(self, owner: object, name: str) -> None:
        function = getattr(owner, name)

        def uncounted(*arguments: object, **keywords: object) -> object:
            if not self.is_open:
                return function(*arguments, **keywords)
            self.count(False)
            try:
                return function(*arguments, **keywords)
            finally:
                self.count(True)

        setattr(owner, name, uncounted)

    def count(self, is_open: bool) -> None:
        self.is_open = is_open
        os.write(self.marks, OPEN if is_open else CLOSE)

    def fork_server(self, start: Callable[[], Callable[[Message | None], str]]) -> Server:
        theirs, requests = new_pipe()
        answers, answering = new_pipe()

        def serve() -> None:
            answer = start()
            while request := json.loads(theirs.readline() or "null"):
                send(answering, answer(request))
            answer(None)

        pid = in_child(serve)
        theirs.close()
        answering.close()
        return Server(pid, requests, answers)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None]:
        run_one_at_a_time(config)
        # The user's pytest writes these files, and a debugger would wait for a terminal.
        for option in ["xmlpath", "log_file", "debug", "usepdb", "trace"]:
            setattr(config.option, option, None)
        yield

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self, session: pytest.Session) -> NoReturn:
        self.session = session
        plugins = session.config.pluginmanager
        capture = plugins.get_plugin("capturemanager")
        with capture.global_and_fixture_disabled() if capture else contextlib.nullcontext():
            sys.stdout.flush()
            if session.config.getoption("capture", "no") != "fd":
                os.dup2(self.answers.fileno(), 1)
        plugins.unregister(name="terminalreporter")
        servers: dict[tuple[str, ...], Server] = {}
        while request := receive(self.requests):
            packages = tuple(request["packages"])
            if packages not in servers:
                servers[packages] = self.fork_server(functools.partial(self.serve_packages, packages))
            send(self.answers, {"done": servers[packages].ask(request)}, ANSWER)
        for server in servers.values():
            server.stop()
        os._exit(0)

    def serve_packages(self, packages: tuple[str, ...]) -> Callable[[Message | None], str]:
        os.write(self.marks, MARK + b"packages")
        for package in packages:
            # The file's own import will fail again, in its proper place.
            with contextlib.suppress(Exception), warnings.catch_warnings():
                warnings.simplefilter("ignore")
                importlib.import_module(package)
        servers: dict[str, Server] = {}

        def answer(request: Message | None) -> str:
            if servers and not (request and request["file"] in servers):
                servers.popitem()[1].stop()
            if not request:
                return ""
            if not servers:
                servers[request["file"]] = self.fork_server(functools.partial(self.serve_file, request["file"]))
            return servers[request["file"]].ask(request)

        return answer

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self.collection_errors.append(report.longreprtext)

    def serve_file(self, file: str) -> Callable[[Message | None], str]:
        os.write(self.marks, MARK + b"file")
        self.session.perform_collect([file])
        items = {item.nodeid: item for item in self.session.items}
        for name in REPORTING_HOOKS:
            hook = getattr(self.session.config.hook, name)
            for other in hook.get_hookimpls():
                if other.plugin is not self:
                    hook._remove_plugin(other.plugin)
        # The collector then starts afresh in each test, and passes over all that is older.
        gc.collect()
        gc.freeze()

        def answer(request: Message | None) -> str:
            if not request:
                return ""
            if request["test"] not in items:
                cause = "its name depends on the date, the environment or another file; --env passes a variable on"
                return "under emumassif, the test was not collected: " + ("\n".join(self.collection_errors) or cause)
            child = in_child(functools.partial(self.run_test, items[request["test"]]), FINISHED)
            status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
            os.write(self.marks, CLOSE)
            if status == FINISHED:
                return ""
            os.write(self.marks, FAILED)
            return f"the test's process ended with status {status}"

        return answer

    def run_test(self, item: pytest.Item) -> None:
        os.write(self.marks, MARK + b"name " + item.nodeid.encode(errors="backslashreplace"))
        os.environ["TMPDIR"] = tempfile.tempdir = TEST_DIRECTORY
        if "random" in sys.modules:
            sys.modules["random"].seed()
        gc.collect()
        try:
            item.ihook.pytest_runtest_protocol(item=item, nextitem=None)
        except pytest.exit.Exception as request:
            send(self.answers, {"exit": request.msg, "status": request.returncode}, ANSWER)

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtest_setup(self) -> Generator[None]:
        self.count(True)
        yield
        self.count(False)

    pytest_runtest_call = pytest_runtest_setup
    pytest_runtest_teardown = pytest_runtest_setup

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.failed:
            os.write(self.marks, FAILED)
        config = self.session.config
        send(self.answers, {"report": config.hook.pytest_report_to_serializable(config=config, report=report)}, ANSWER)

    def pytest_warning_recorded(self, warning_message: warnings.WarningMessage, when: str) -> None:
        if when == "runtest":
            place = {"file": warning_message.filename, "line": warning_message.lineno}
            warning = {"warning": str(warning_message.message), "category": warning_message.category.__name__}
            send(self.answers, warning | place, ANSWER)


def run_worker() -> NoReturn:
    start = receive(0)
    os.chdir(start["directory"])
    sys.path[:] = start["path"]
    sys.argv[:] = ["pytest"]
    sys.exit(pytest.main(start["arguments"], [Worker()]))
