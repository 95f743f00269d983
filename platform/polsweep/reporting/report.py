"""Writing a report folder from manifests and run folders alone."""

import re

import pandas as pd
import yaml

from polsweep.errors import InputError
from polsweep.reporting.exports import as_csv
from polsweep.reporting.results import Results
from polsweep.reporting.tables import build_tables
from polsweep.storage import Place, read_json, write_bytes, write_json

# Lists the files that the last report wrote, so that stale ones go and a user's own stay.
_CONTENTS = ".contents.json"
_OWN_NAME = re.compile(r"((tables|figures)/)?[\w-]+\.\w+")


def write_report(results: Results, folder: Place, umap: bool = False) -> dict[str, pd.DataFrame]:
    from polsweep.reporting.page import page_files

    earlier = read_json(folder / _CONTENTS)
    if earlier is None and folder.exists() and any(folder.iterdir()):
        raise InputError(f"{folder} holds files that are not a report's. Give an empty or new folder.")
    tables = build_tables(results)
    files = {f"{name}.parquet": table.to_parquet(index=False) for name, table in tables.items()}
    # With a byte-order mark, spreadsheets read the names as UTF-8.
    files |= {f"tables/{name}.csv": as_csv(table).encode("utf-8-sig") for name, table in tables.items()}
    if results.manifest.job:
        files["job.yaml"] = yaml.safe_dump(results.manifest.job, sort_keys=False, allow_unicode=True).encode()
    stale = set(earlier["files"] if earlier else ())
    _write(folder, files, stale)  # The tables first, so that no fault in a figure can cost them.
    _write(folder, page := page_files(results, tables, umap), stale | files.keys())
    for name in stale - files.keys() - page.keys():
        if _OWN_NAME.fullmatch(name):
            (folder / name).unlink(missing_ok=True)
    write_json(folder / _CONTENTS, {"files": sorted(files.keys() | page.keys())})
    return tables


def _write(folder: Place, files: dict[str, bytes], others: set[str]) -> None:
    write_json(folder / _CONTENTS, {"files": sorted(others | files.keys())})
    for name, content in files.items():
        write_bytes(folder / name, content)
