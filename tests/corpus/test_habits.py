"""Common coding habits cost no points, and code that this environment cannot run is a flagged error."""

import sys

import pytest

from tests.mutants import ROOT
from tests.running import QUICK, REFERENCE, edited, line_of, notebook

RESTORE_STATEMENT = "    model.load_state_dict(best_state)\n"
FIRST_STATEMENT = "    best_accuracy, best_state = -1.0, None\n"
FORWARD = "scores = model(data.x, data.edge_index)"
MODELS = REFERENCE[REFERENCE.index("class MLP") : REFERENCE.index("def train_node")]
IMPORTS = REFERENCE[: REFERENCE.index("class MLP")]
WITHOUT_MODELS = REFERENCE.removeprefix(IMPORTS + MODELS)


def save_checkpoint(path):
    return edited(
        (
            RESTORE_STATEMENT,
            f"    torch.save(best_state, {path})\n    model.load_state_dict(torch.load({path}))\n",
        )
    )


def run_in_training(*lines):
    return edited((FIRST_STATEMENT, FIRST_STATEMENT + "".join(f"    {line}\n" for line in lines)))


def comment_out(text):
    return "".join(f"# {line}\n" for line in text.splitlines())


CORRECT_SUBMISSIONS = {
    "shell-mkdir": {
        "lab.ipynb": notebook(
            "RUN = 'a'\n!mkdir -p out/{RUN}", run_in_training("__import__('os').listdir('out/a')")
        )
    },
    "submitted-directory": {
        "lab.py": run_in_training("__import__('os').listdir('logs')"),
        "logs/old.png": "",
    },
    "missing-directory": save_checkpoint("'saved/today/best.pt'"),
    "parent-directory": save_checkpoint("'../checkpoints/best.pt'"),
    "temporary-directory": save_checkpoint("'/tmp/made-up-best.pt'"),
    "drive": {
        "lab.ipynb": notebook(
            "from google.colab import drive\ndrive.mount('/content/drive')\n%cd /content/drive/MyDrive",
            "from pathlib import Path\nimport json\nHOME = Path('/content/drive/MyDrive/gnn')",
            save_checkpoint("HOME / 'best.pt'")
            + "CONFIGS['gcn'].update(json.loads((HOME / 'gcn.json').read_text()))",
        ),
        "gcn.json": "{}",
    },
    "environment": {
        "lab.ipynb": notebook(
            "import os\nfrom os import getenv\nos.environ.setdefault('A', str(1))\n%env B=2",
            "def configure():\n    os.environ['C'] = '3'\nconfigure()",
            run_in_training("assert [getenv(name) for name in 'ABC'] == ['1', '2', '3']"),
        )
    },
    "patched-library": "import functools, torch\ntorch.load = functools.partial(torch.load, weights_only=False)\n"
    + run_in_training("torch.save(model, 'model.pt')", "torch.load('model.pt')"),
    "safe-globals": "import argparse, torch\ntorch.serialization.add_safe_globals([argparse.Namespace])\n"
    + run_in_training("torch.save(argparse.Namespace(), 'args.pt')", "torch.load('args.pt')"),
    "sparse-adjacency": edited(
        (FIRST_STATEMENT, FIRST_STATEMENT + "    adj_t = to_torch_csr_tensor(data.edge_index)\n"),
        (FORWARD, "scores = model(data.x, adj_t)"),
        ("import get_laplacian,", "import to_torch_csr_tensor, get_laplacian,"),
    ),
    "loader-workers": edited(
        (
            FIRST_STATEMENT,
            FIRST_STATEMENT
            + "    loader = DataLoader([data], num_workers=2, persistent_workers=True, pin_memory=True)\n",
        ),
        (FORWARD, "scores = model(next(iter(loader)).x, data.edge_index)"),
        ("import copy", "import copy\nfrom torch_geometric.loader import DataLoader"),
    ),
    "notebook-progress": "import tqdm.notebook\n" + run_in_training("list(tqdm.notebook.tnrange(2))"),
    "wandb": "import os, wandb\n"
    + edited(
        (FIRST_STATEMENT, FIRST_STATEMENT + "    run = wandb.init(config=config)\n    os.listdir(run.dir)\n"),
        (
            'range(config["epochs"]):\n        model.train()',
            "range(wandb.config.epochs):\n        model.train()",
        ),
    ),
    "tensorboard": "import os\nfrom torch.utils.tensorboard import SummaryWriter\nwriter = SummaryWriter()\n"
    + save_checkpoint("os.path.join(writer.log_dir, 'best.pt')"),
    "run-notebook": {
        "lab.ipynb": notebook("%run ./models.ipynb", WITHOUT_MODELS),
        "models.ipynb": notebook(IMPORTS, MODELS),
    },
    "import-notebook": {
        "lab.py": "import import_ipynb\nfrom models import *\n" + WITHOUT_MODELS,
        "models.ipynb": notebook(IMPORTS, MODELS),
    },
    "nbconvert-export": f"{IMPORTS}get_ipython().run_cell_magic('time', '', {MODELS!r})\n{WITHOUT_MODELS}",
    "colab-export": f"{IMPORTS}# Commented out IPython magic to ensure Python compatibility.\n# %%time\n"
    f"{comment_out(MODELS)}\n{WITHOUT_MODELS}",
    "await": {
        "lab.ipynb": notebook(
            "import asyncio\nVALUE = await asyncio.sleep(0.01, 1)", run_in_training("assert VALUE == 1")
        )
    },
    "cells-out-of-order": {"lab.ipynb": notebook(MODELS, WITHOUT_MODELS, IMPORTS)},
    "method-added-later": edited(
        (
            "class GCN(",
            "FORWARD = MLP.forward\nclass MLP(MLP):\n    forward = None\ndef add_to(kind):\n    return lambda method: setattr(kind, method.__name__, method)\n@add_to(MLP)\ndef forward(self, x, edge_index):\n    return FORWARD(self, x, edge_index)\nclass GCN(",
        )
    ),
    "arguments-in-a-loop": "import argparse\nparser = argparse.ArgumentParser()\nfor name in 'ab':\n    parser.add_argument('--' + name, default=1)\nargs = parser.parse_args([])\n"
    + run_in_training("assert args.a == args.b == 1"),
    "logging": "import logging\nlogging.basicConfig(filename='logs/run.log')\n"
    + run_in_training("open(logging.root.handlers[0].baseFilename)"),
    "shell-copy": {
        "lab.ipynb": notebook(
            run_in_training("name = 'b.pt'", "torch.save(1, 'a.pt')", "!cp a.pt {name}", "torch.load(name)")
        )
    },
    "compiled": edited(
        (FIRST_STATEMENT, FIRST_STATEMENT + "    model = torch.compile(model)\n"),
        (RESTORE_STATEMENT, RESTORE_STATEMENT + "    model = model._orig_mod\n"),
    ),
    "process-pool": run_in_training(
        "with __import__('multiprocessing').Pool(2) as pool:", "    assert pool.map(abs, [-1]) == [1]"
    ),
    "gpu-report": run_in_training("print(1 / torch.cuda.get_device_properties(0).total_memory)"),
    "changed-directory": {
        "lab.ipynb": notebook("%cd src\nfrom nets import *\n%cd ..", WITHOUT_MODELS),
        "src/nets.py": IMPORTS + MODELS,
    },
    "package-in-annotation": "import made_up\n"
    + edited(("split: dict, config: dict)", "split, config, trial: made_up.Trial = None)")),
    "cuda-tensor-type": run_in_training("data.x.type(torch.cuda.FloatTensor)"),
    "pandas-plot": "import pandas as pd\n"
    + run_in_training("pd.DataFrame({'a': [1], 'b': [2]}).plot(secondary_y='b')"),
    "pandas-imported-indirectly": run_in_training("__import__('pan' + 'das').DataFrame({'a': [1]}).plot()"),
    "subclass-registry": "class Hook:\n    all = []\n    def __init_subclass__(cls): Hook.all.append(cls)\nclass Logger(Hook): pass\n"
    + run_in_training("assert Hook.all"),
    "computed-import": {
        "lab.py": "from plugins import LOADED\n" + run_in_training("assert LOADED"),
        "plugins/__init__.py": "import importlib, pkgutil\nLOADED = [importlib.import_module(f'plugins.{item.name}') for item in pkgutil.iter_modules(__path__)]",
        "plugins/first.py": "VALUE = 1",
    },
    "import-by-string": {
        "lab.py": "import importlib\nNAME = 'project.values'\n"
        + run_in_training("assert importlib.import_module(NAME).VALUE"),
        "project/values.py": "VALUE = 1",
    },
    "pylab": {"lab.ipynb": notebook("%pylab inline", run_in_training("plot(zeros(2))"))},
    "globals-update": "globals().update({'RATE': 1})\n" + run_in_training("assert RATE"),
    "hard-link": run_in_training(
        "torch.save(1, 'a.pt')", "__import__('os').link('a.pt', 'b.pt')", "torch.load('b.pt')"
    ),
    "fifty-helpers": {
        "lab.py": "".join(f"import helper{index}\n" for index in range(50))
        + run_in_training(f"assert {' and '.join(f'helper{index}.VALUE' for index in range(50))}")
    }
    | {f"helper{index}.py": "VALUE = 1" for index in range(50)},
}
# Each value is (code, substring of the message).
UNSUPPORTED_SUBMISSIONS = {
    "installed-package": (
        {"lab.ipynb": notebook("!pip install made-up\nimport made_up", run_in_training("made_up.go()"))},
        "made_up",
    ),
    "process": (run_in_training("__import__('subprocess').run(['nvidia-smi'])"), "starts a process"),
    "tracker-value": (
        run_in_training("import mlflow", "range(mlflow.active_run().data.params['n'])"),
        "stubs",
    ),
    "plotted-values": (
        run_in_training("import matplotlib.pyplot as plt", "max(plt.gca().lines[0].get_ydata())"),
        "stubs",
    ),
    "failed-setup": (
        "from dotenv import load_dotenv\nload_dotenv()\n"
        + run_in_training("__import__('os').environ['KEY']"),
        "set-up could not run",
    ),
    "shell-command": (run_in_training("__import__('os').system('unzip a.zip')", "open('a')"), "`unzip`"),
    "cuda-graph": (run_in_training("torch.cuda.current_stream().synchronize()"), "without a GPU"),
    "missing-cupy-function": (run_in_training("from cupyx import cusparse"), "without a GPU"),
    "wrapped-cupy-error": (
        run_in_training(
            "try:",
            "    from cupyx import cusparse",
            "except Exception as error:",
            "    raise ValueError from error",
        ),
        "without a GPU",
    ),
}
if sys.version_info < (3, 12):
    UNSUPPORTED_SUBMISSIONS |= {
        "nested-quotes": (
            run_in_training('print(f"{config["lr"]}")'),
            "needs Python 3.12, and the grader runs 3.11",
        ),
        "type-parameters": (
            run_in_training("def first[T](items: list[T]): return items[0]"),
            "needs Python 3.12",
        ),
        "batched": (run_in_training("from itertools import batched"), "needs Python 3.12"),
    }
FAULTY_SUBMISSIONS = {
    "unsupported-layout": (run_in_training("data.x.to_sparse().unique()"), "raised NotImplementedError"),
    "helper-not-submitted": (run_in_training("import train_utils"), "neither installed nor submitted"),
    "misspelled-package": (run_in_training("import numpyy"), "neither installed nor submitted"),
    "bad-tensor": (run_in_training("torch.zeros('a')"), "raised TypeError"),
    "misspelled-cupy": (run_in_training("import cupy", "cupy.zeroes(3)"), "no attribute 'zeroes'"),
    "open-f-string": (run_in_training('print(f"{config[}")'), "Python cannot read"),
    "unpickled-model": (
        run_in_training("torch.save(model, 'model.pt')", "torch.load('model.pt')"),
        "UnpicklingError",
    ),
}
TRAINING = REFERENCE[REFERENCE.index("def train_node") : REFERENCE.index("@torch.no_grad()")]
WITHOUT_TRAINING = REFERENCE.replace(TRAINING, "")
# train_node appears in the submission, but the main file does not define it.
IGNORED_DEFINITIONS = {
    "commented-out": (WITHOUT_TRAINING + comment_out(TRAINING), "commented out"),
    "nested": (WITHOUT_TRAINING + "def main():\n    def train_node(): pass\n", "inside `main`"),
    "branch": (WITHOUT_TRAINING + "if False:\n    def train_node(): pass\n", "not taken"),
    "other-file": ({"lab.py": WITHOUT_TRAINING, "training.py": TRAINING}, "neither imports nor runs"),
    "other-magic": (
        {"lab.ipynb": notebook(WITHOUT_TRAINING, "%%script false\n" + TRAINING)},
        "`%%script` cell",
    ),
}


@pytest.fixture(scope="module")
def run(grader):
    students = CORRECT_SUBMISSIONS | {
        name: case[0]
        for name, case in (UNSUPPORTED_SUBMISSIONS | FAULTY_SUBMISSIONS | IGNORED_DEFINITIONS).items()
    }
    return grader.grade(grader.write_class(students), *QUICK, "--only", "train.fit", "--only", "load")


@pytest.mark.parametrize("name", CORRECT_SUBMISSIONS)
def test_habit_costs_no_points(run, name):
    assert not run[name].lost and run[name]["score"] == 26


@pytest.mark.parametrize("name", UNSUPPORTED_SUBMISSIONS)
def test_unsupported_code_is_a_flagged_error(run, name):
    check = run[name].check("train.fit")
    assert (
        check["status"] == "error" and UNSUPPORTED_SUBMISSIONS[name][1] in check["message"] and check["flags"]
    )
    assert not run[name].having("failed", "skipped")


@pytest.mark.parametrize("name", FAULTY_SUBMISSIONS)
def test_error_inside_a_shim_or_library_is_attributed_to_the_student(run, name):
    check = run[name].check("train.fit")
    assert (check["status"], check["mistakes"]) == ("failed", []) and FAULTY_SUBMISSIONS[name][1] in check[
        "message"
    ]
    assert "\x1b" not in check["message"]


@pytest.mark.parametrize("name", IGNORED_DEFINITIONS)
def test_ignored_definition_is_explained(run, name):
    message = run[name].check("train.fit")["message"]
    assert IGNORED_DEFINITIONS[name][1] in message and "does not define" not in message


def test_mistake_in_an_exported_cell_points_to_its_line(grader):
    code = CORRECT_SUBMISSIONS["nbconvert-export"].replace("F.relu(layer(x))", "layer(x)")
    result = grader.grade(grader.write_class({"kim": code}), *QUICK, "--only", "mlp.layers")["kim"]
    assert result.check("mlp.layers")["line"] == line_of(code, "get_ipython()")


def test_manual_weight_update_counts_as_an_optimizer_step(grader):
    reference = (ROOT / "reference/splits/lab.py").read_text("utf-8")
    update = "        with torch.no_grad():\n            for weight in model.parameters():\n                weight -= {} * weight.grad\n"

    def build_solution(rate, reset="model.zero_grad()"):
        return edited(
            ("        optimizer.step()\n", update.format(rate)),
            ("optimizer.zero_grad()", reset),
            text=reference,
        )

    students = {
        "correct": build_solution('config["lr"]'),
        "config-ignored": build_solution(0.01),
        "zero-grad-missing": build_solution('config["lr"]', "pass"),
        "step-missing": build_solution(0),
    }
    run = grader.grade(
        grader.write_class(students), "--lab", "splits", *QUICK, "--only", "predictor.training"
    )
    assert {name: run[name].mistakes for name in students} == {
        name: {name} - {"correct"} for name in students
    }
    assert not run["correct"].lost
