"""Why a DDP group ended, from the errors that Ray Train gives. test_on_ray.py has the same through the command."""

import pytest

from polsweep.campaign.execution.ray_session import ray

# isort: split
from ray.train.v2._internal.exceptions import WorkerHealthCheckFailedError
from ray.train.v2.api.exceptions import ControllerError, WorkerGroupError
from torch.distributed import DistBackendError

from polsweep.campaign.execution.ddp import cause_of
from polsweep.campaign.execution.faults import CommunicationError, Fault, WorkersLostError

NO_INTERFACE = "Bootstrap : no socket interface found"
NCCL = DistBackendError(
    f"NCCL error in: NCCLUtils.cpp:77, internal error. {'And so on. ' * 40}\nLast error:\n{NO_INTERFACE}"
)
PEER = RuntimeError("[gloo/transport/tcp/pair.cc:547] Connection closed by peer [10.0.0.2]:4000")
DEATH = WorkerHealthCheckFailedError("A worker health check failed.", ray.exceptions.ActorDiedError())
ABORT = f"""terminate called after throwing an instance of 'c10::DistBackendError'
  what():  [PG ID 0 Rank 1] Process group watchdog thread terminated with exception: NCCL error: unhandled system error
Last error:
{NO_INTERFACE}
Exception raised from checkForNCCLErrorsInternal at ProcessGroupNCCL.cpp:2363 (most recent call first):
frame #0: c10::Error::Error
"""


def of_ranks(*failures):
    return WorkerGroupError("", dict(enumerate(failures)))


@pytest.mark.parametrize(
    ("error", "logs"),
    [
        (of_ranks(NCCL, NCCL), []),
        (of_ranks(PEER, NCCL), []),
        (of_ranks(RuntimeError(str(NCCL))), []),
        (of_ranks(DEATH, PEER), ["", ABORT]),
        (ControllerError(ray.exceptions.RayTaskError("join", "", NCCL)), []),
    ],
    ids=["raised", "raised by one", "as a RuntimeError", "aborted", "while joining"],
)
def test_an_nccl_error_is_told_in_its_own_words_and_tried_again(error, logs):
    fault = Fault.of(cause_of(error, logs))
    assert fault.reason.endswith(NO_INTERFACE) and "NCCL_SOCKET_IFNAME" in fault.reason
    assert "memory" not in fault.reason and fault.may_pass


def test_a_runs_own_error_and_a_death_come_before_the_lost_connection_that_they_cause():
    own = ValueError("a bad shape")
    assert cause_of(of_ranks(PEER, own), []) is own
    assert type(cause_of(of_ranks(PEER, DEATH), ["", ""])) is WorkersLostError


def test_a_lack_of_memory_keeps_its_text():
    reason = Fault.of(CommunicationError("NCCL error: Cuda failure 2 'out of memory'")).reason
    assert reason.startswith("It ran out of memory") and reason.endswith("Cuda failure 2 'out of memory'")
