import pytest

from campaigns import write_job
from polsweep.campaign.execution.placement import Node, available_cpus, place
from polsweep.errors import InputError
from polsweep.job.loading import load_job
from polsweep.job.plan import Plan

MANY, HEAD = {"seeds": list(range(100))}, Node(4)
PLAIN = MANY | {"resources.cuda_graphs": False}


def placed(tmp_path, changes, nodes):
    placement = place(Plan(load_job(write_job(tmp_path, changes))), nodes)
    return placement.parallel_runs(nodes), placement.cpus, placement.gpus


@pytest.mark.parametrize(
    ("changes", "nodes", "expected"),
    [
        (MANY, [Node(8)], (8, 1, 0)),
        ({}, [Node(8)], (1, 8, 0)),
        ({"resources.workers": 3}, [Node(8), Node(4)], (1, 4, 0)),
        (MANY | {"resources.cpus": 3}, [Node(4), Node(5)], (2, 3, 0)),
        (MANY | {"resources.parallel": 2}, [Node(8)], (2, 4, 0)),
        (MANY, [HEAD, Node(16, 2)], (2, 4, 1)),
        (PLAIN, [HEAD, Node(16, 2)], (8, 2, 0.25)),
        ({"seeds": [0, 1]}, [Node(16, 2)], (2, 4, 1)),
        (PLAIN, [Node(2, 1)], (2, 1, 0.5)),
        (PLAIN | {"train.batch_size": 4096}, [Node(16, 2)], (2, 4, 1)),
        (MANY | {"resources.gpus": 0.3}, [Node(16, 2)], (6, 2, 0.3)),
        (MANY | {"resources.gpus": 0}, [Node(16, 2)], (16, 1, 0)),
        (MANY | {"resources.workers": 6}, [HEAD, *[Node(8, 4)] * 3], (2, 2, 1)),
    ],
)
def test_nodes_are_divided(tmp_path, changes, nodes, expected):
    assert placed(tmp_path, changes, nodes) == expected


@pytest.mark.parametrize(
    ("changes", "gpus", "size"),
    [
        ({}, 1, 8),
        ({"ablate.arms": {"svm": {"model.name": "svm"}}}, 1, 8),
        ({}, 0, 1),
        ({"resources.runs_per_worker": 3}, 0, 3),
        ({"resources.runs_per_worker": 1}, 1, 1),
        ({"resources.gpus": 0.5}, 1, 1),
        ({"resources.workers": 2}, 2, 1),
        ({"train.max_minutes": 5}, 1, 1),
        ({"train.loss": "torch.nn.functional:cross_entropy"}, 1, 1),
        ({"search": {"space": {"train.lr": [0.1, 0.01]}, "metric": ["val_oa", "seconds"]}}, 1, 1),
    ],
)
def test_runs_share_a_worker_only_on_a_gpu_and_if_that_cannot_change_them(tmp_path, changes, gpus, size):
    plan = Plan(load_job(write_job(tmp_path, {"seeds": [0, 1, 2]} | changes)))
    assert place(plan, [Node(8, gpus)]).group_size == size


@pytest.mark.parametrize("resources", [{"cpus": 6}, {"workers": 3}, {"workers": 2, "cpus": 4, "gpus": 1}])
def test_a_request_that_fits_the_totals_but_no_nodes_is_refused(tmp_path, resources):
    with pytest.raises(InputError, match="A run needs"):
        placed(tmp_path, {"resources": resources}, [Node(4, 2), Node(4)])


@pytest.mark.parametrize("variable", ["SLURM_CPUS_PER_TASK", "SLURM_CPUS_ON_NODE"])
def test_a_slurm_allocation_is_respected(monkeypatch, variable):
    monkeypatch.setenv(variable, "1")
    assert available_cpus() == 1
