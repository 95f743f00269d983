"""What a campaign on a scene takes of the memory. docs/performance.md has the measurements behind these figures."""

from polsweep.data.canvas import Canvas
from polsweep.errors import InputError
from polsweep.support.memory import memory_limit

# The rest is for the processes themselves, their models and the system.
_SHARE = 0.5
_BYTES_FOR_READING_LABELS, _BYTES_OF_A_LABEL = 10, 2
_BYTES_OF_A_LABELLED_PIXEL = 45


def bytes_needed(canvas: Canvas, held_bytes: int = 0, labelled: int = 0) -> int:
    """Return the most memory that scenes take, with so many bytes of values held and so many labelled pixels."""
    pixels = canvas.shape[0] * canvas.shape[1]
    while_training = _BYTES_OF_A_LABEL * pixels + held_bytes + _BYTES_OF_A_LABELLED_PIXEL * labelled
    return max(_BYTES_FOR_READING_LABELS * pixels, while_training)


def check_fits_in_memory(canvas: Canvas, held_bytes: int = 0, labelled: int = 0) -> None:
    """Refuse scenes that would take too much memory. Before their labels are read, only their size is known."""
    needed = bytes_needed(canvas, held_bytes, labelled)
    if needed <= _SHARE * memory_limit():
        return
    what = f"Training on {canvas.area:,} pixels takes at least"
    if labelled:
        what = f"Training on {canvas.area:,} pixels, of which {labelled:,} are labelled, takes about"
    raise InputError(
        f"{what} {needed / 2**30:.1f} GiB ({needed / canvas.area:.0f} bytes a pixel). That is over {_SHARE:.0%} of the "
        f"{memory_limit() / 2**30:.1f} GiB that this machine, container or SLURM job has. Only pixels near labels are "
        "held: label less of the scene, or set 'crop' or 'multilook'."
    )
