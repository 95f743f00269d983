"""Renewing the copy of a report that MLflow keeps, outside `polsweep run`."""

from pathlib import Path

from polsweep.campaign.lock import exclusive, is_driven
from polsweep.support.storage import Place
from polsweep.tracking import DATABASE_FILE
from polsweep.tracking.follower import Follower


def renew_mlflow_copy(campaign: Place) -> str | None:
    """Bring the campaign's own MLflow database up to date with its report. Return what went wrong, if anything did.

    A driver at work does that itself when it ends. So does the next `run` for a server, whose address is not stored.
    """
    if not isinstance(campaign, Path) or not (campaign / DATABASE_FILE).exists() or is_driven(campaign):
        return None
    with exclusive(campaign):
        return Follower(campaign, None).finish()
