import re
import zipfile
from pathlib import Path

import pytest

CELLS = "tests.support.own_cells"
LINEAR = {"type": "python", "target": f"{CELLS}:Linear"}


def failure(trainer, network=LINEAR, source=None, allowed=("tests.support",), **task):
    """The reason, and the log."""
    source = {"type": "python", "target": f"{CELLS}:Rows"} | (source or {})
    document = {
        "network": LINEAR | network,
        "data": {"source": source, "global_batch_size": 8, "shuffle": False},
        "loss": {"type": "cross_entropy"},
        "optimizer": {"type": "sgd", "lr": 0.1},
        "stop": {"epochs": 1},
    }
    result = trainer.train(document, expect="failed", allowed_modules=allowed, **task)
    return result.outcome.reason, result.logs[0]


def upload(folder, files):
    with zipfile.ZipFile(folder / "code.zip", "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return folder / "code.zip"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"network": {"target": "subprocess:Popen"}}, "subprocess is neither in the job's code"),
        ({"allowed": ("tests.sup",)}, "nor in a package that the worker allows (tests.sup)"),
        ({"network": {"target": f"{CELLS}:Popen"}}, "Popen is defined in subprocess"),
        ({"network": {"target": f"{CELLS}:np"}}, "defines no class np"),
        ({"network": {"target": f"{CELLS}:Liner"}}, "did you mean 'Linear'?"),
        ({"network": {"target": f"{CELLS}_2:Linear"}}, f"there is no module '{CELLS}_2'"),
        ({"network": {"target": f"{CELLS}:Rows"}}, "Rows is not a mindspore.nn.Cell"),
        ({"source": {"target": f"{CELLS}:Exits"}}, "Exits has no __len__"),
        ({"network": {"args": {"width": 2}}}, "network.args: tests.support.own_cells:Linear: got"),
        ({"source": {"args": {"label": 3}}}, "has the label 3, but the network's classes are 0 to"),
    ],
)
def test_a_wrong_target_is_refused_with_its_cause(trainer, changes, message):
    reason, _ = failure(trainer, **changes)
    assert reason.code == "invalid_spec"
    assert message in reason.message


@pytest.mark.parametrize(
    ("changes", "line", "message"),
    [
        ({"network": {"target": f"{CELLS}:Exits"}}, 'sys.exit("no', "SystemExit: no licence"),
        ({"network": {"target": f"{CELLS}:Misshapen"}}, "self.dense(self.dense(x))", "ValueError"),
        ({"source": {"args": {"bad_row": 20}}}, "raise OSError", "OSError: row 20 is torn"),
    ],
)
def test_an_exception_is_reported_at_the_users_line(trainer, changes, line, message):
    reason, log = failure(trainer, **changes)
    source = (Path(__file__).parents[3] / "support/own_cells.py").read_text().splitlines()
    number = next(n for n, text in enumerate(source, 1) if line in text)
    assert reason.code == "user_code_error"
    assert reason.message.startswith(f"tests/support/own_cells.py, line {number} (")
    assert message in reason.message
    assert re.search(rf'own_cells.py(", line |:){number}\b', log)


@pytest.mark.parametrize(
    ("module", "text", "message"),
    [
        ("unparsed", "x = 1\ndef f(:\n", "unparsed.py, line 2 (`def f(:`): SyntaxError"),
        ("lacking", "import absent", "lacking.py, line 1 (`import absent`): ModuleNotFoundError"),
        ("nested", "import helper", "helper.py, line 1 (`1 / 0`): ZeroDivisionError"),
        ("json", "raise SystemExit", "network.target: the worker has another module named 'json'"),
    ],
)
def test_uploaded_code_that_cannot_be_imported_says_why(trainer, tmp_path, module, text, message):
    code = upload(tmp_path, {f"{module}.py": text, "helper.py": "1 / 0"})
    reason, _ = failure(trainer, {"target": f"{module}:Net"}, code=code)
    assert reason.message.startswith(message)


def test_an_upload_does_not_open_installed_modules_to_the_job(trainer, tmp_path):
    code = upload(tmp_path, {"wave/notes.py": ""})
    reason, _ = failure(trainer, source={"target": "wave:Wave_read"}, code=code)
    assert "the worker has another module named 'wave'" in reason.message
