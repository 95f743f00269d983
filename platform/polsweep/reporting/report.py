"""Writing a report folder from manifests and run folders alone."""

import re

import pandas as pd
import yaml

from polsweep.errors import InputError
from polsweep.records.results import Results
from polsweep.reporting.analysis.tables import build_tables
from polsweep.reporting.render.exports import as_csv
from polsweep.support.storage import Place, read_json, write_bytes, write_json

# Lists the files that the last report wrote, so that stale ones go and a user's own stay.
_CONTENTS = ".contents.json"
_OWN_NAME = re.compile(r"((tables|figures)/)?[\w-]+\.\w+")


def write_report(results: Results, folder: Place, umap: bool = False) -> dict[str, pd.DataFrame]:
    """Write the page, its figures and all tables into a folder of their own. Return the tables."""
    from polsweep.reporting.render.page import page_files

    if not (folder / _CONTENTS).exists() and folder.exists() and any(folder.iterdir()):
        raise InputError(f"{folder} holds files that are not a report's. Give an empty or new folder.")
    _refuse_other_kind(folder, "README.md", "a brief")
    tables = build_tables(results)
    files = _as_parquet(tables)
    # With a byte-order mark, spreadsheets read the names as UTF-8.
    files |= {f"tables/{name}.csv": as_csv(table).encode("utf-8-sig") for name, table in tables.items()}
    if results.manifest.job:
        files["job.yaml"] = yaml.safe_dump(results.manifest.job, sort_keys=False, allow_unicode=True).encode()
    _write(folder, files)  # The tables first, so that no fault in a figure can cost them.
    _write(folder, page := page_files(results, tables, folder, umap))
    _keep_only(folder, files.keys() | page.keys())
    return tables


def write_brief(results: Results, folder: Place) -> dict[str, pd.DataFrame]:
    """Write the brief and return the tables. The folder may hold other files, such as the job."""
    from polsweep.reporting.render.brief import brief_files

    _refuse_other_kind(folder, "index.html", "a full report")
    tables = build_tables(results)
    files = _as_parquet({name: table for name, table in tables.items() if len(table)}) | brief_files(results, tables)
    _write(folder, files)
    _keep_only(folder, set(files))
    return tables


def page_without_links(page: bytes) -> bytes:
    """Return a copy of `index.html` for a place where links to the files beside it would be dead."""
    return page.replace(b"<body>", b'<body class="apart">', 1)


def _refuse_other_kind(folder: Place, page: str, kind: str) -> None:
    if page in _listed(folder):
        raise InputError(f"{folder} holds {kind}, which this would remove. Give another folder.")


def _as_parquet(tables: dict[str, pd.DataFrame]) -> dict[str, bytes]:
    return {f"{name}.parquet": table.to_parquet(index=False) for name, table in tables.items()}


def _listed(folder: Place) -> set[str]:
    return set((read_json(folder / _CONTENTS) or {}).get("files", ()))


def _write(folder: Place, files: dict[str, bytes]) -> None:
    listed = _listed(folder)
    for name in sorted(files.keys() - listed):
        if (folder / name).exists():
            raise InputError(f"The report would replace {folder / name}, which is not its own. Move that file away.")
    write_json(folder / _CONTENTS, {"files": sorted(listed | files.keys())})
    for name, content in files.items():
        write_bytes(folder / name, content)


def _keep_only(folder: Place, names: set[str]) -> None:
    for name in _listed(folder) - names:
        if _OWN_NAME.fullmatch(name):
            (folder / name).unlink(missing_ok=True)
    write_json(folder / _CONTENTS, {"files": sorted(names)})
