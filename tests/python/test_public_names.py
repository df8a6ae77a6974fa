"""Each name here is a promise: a release may add to them, and never drop or rename one.

The frameworks take long to import, so their classes are pinned in their own tests.
"""

from pathlib import Path

import harness
import pytest
from public_names import parameters_of, public_names

import shoal
import shoal.integrations
import shoal.nn.member
from shoal._job import Loader
from shoal.integrations import _lockstep

CLASSES = {
    shoal.Job: (
        "(model, optimizer, loader, *, scheduler=None, scheduler_interval='step', "
        "global_batch=None, clip_grad_norm=None, piece_multiple=1, ema_decay=None, resume=None, "
        "scaler=None, sync=None, staleness=None, compression=None, block_steps=None, "
        "block_rule=None, deterministic=False, seed=0, optimizer_state=None)",
        {
            "epochs(n)",
            "every(*, steps=None, epochs=None)",
            "global_step",
            "is_leader",
            "loader",
            "log(**values)",
            "metrics",
            "once(fn, *, step_scheduler=False)",
            "oom_guard()",
            "state",
            "state_dict()",
            "step(weight=None)",
            "steps(n)",
            "stop()",
        },
    ),
    shoal.Batches: ("(fn, batch_size, *, length=None, shuffle=False)", {"batch_size"}),
    shoal.nn.CodedLinear: (
        "(in_features, out_features, bias=True, *, members=None)",
        {"bias", "in_features", "members", "out_features", "reset_parameters()", "weight"},
    ),
    shoal.nn.Members: (
        "(members=4, *, codes=1, encoding='uniform', speeds=None, memory=None, timeout=30.0, "
        "reencode_every=1000, token=None)",
        {"close()", "replace(index, member)", "status()", "wait(timeout=None)"},
    ),
}


def test_the_modules():
    root = Path(shoal.__file__).parent
    paths = [path.relative_to(root).as_posix() for path in root.rglob("*.py")]
    assert {path for path in paths if "/_" not in f"/{path.removesuffix('__init__.py')}"} == {
        "__init__.py",
        "integrations/__init__.py",
        "integrations/lightning.py",
        "integrations/transformers.py",
        "nn/__init__.py",
        "nn/member.py",
    }


def test_what_the_modules_export():
    assert shoal.__all__ == ["Batches", "Error", "Job", "UsageError", "nn"]
    assert shoal.nn.__all__ == ["CodedLinear", "MemberStatus", "Members"]
    assert shoal.integrations.__all__ == shoal.nn.member.__all__ == []
    assert issubclass(shoal.UsageError, shoal.Error)


def test_the_version_is_the_programs(tmp_path):
    assert harness.shoal("--version", cwd=tmp_path).stdout == f"shoal {shoal.__version__}\n"


@pytest.mark.parametrize("kind", CLASSES, ids=lambda kind: kind.__name__)
def test_the_keywords_and_members(kind):
    assert (parameters_of(kind.__init__), public_names(kind)) == CLASSES[kind]


def test_what_they_return():
    assert public_names(Loader) == {"dataset"}
    status = {"pid", "ready", "received_bytes", "sent_bytes", "weights", "where"}
    assert public_names(shoal.nn.MemberStatus) == status


def test_the_job_options_of_the_frameworks():
    assert set(_lockstep._OPTIONS) == {
        "compression",
        "deterministic",
        "ema_decay",
        "optimizer_state",
        "piece_multiple",
        "seed",
        "staleness",
        "sync",
    }
