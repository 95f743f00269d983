"""Writing `report/` from a campaign's manifest and run folders."""

from pathlib import Path

import jinja2
import pandas as pd

from polsweep.reporting.manifest import Manifest
from polsweep.reporting.records import read_records
from polsweep.reporting.tables import build_tables
from polsweep.storage import replacing


def write_report(campaign: Path) -> dict[str, pd.DataFrame]:
    manifest = Manifest.read(campaign)
    tables = build_tables(manifest, read_records(campaign, manifest))
    for name, table in tables.items():
        with replacing(campaign / "report" / f"{name}.parquet") as file:
            table.to_parquet(file, index=False)
    page = jinja2.Template("<h1>{{ name }}</h1>{{ t|safe }}", autoescape=True).render(
        name=manifest.name, t=tables["summary"].to_html()
    )
    with replacing(campaign / "report" / "index.html") as file:
        file.write(page.encode())
    return tables
