"""MLflow, derived from the campaign folder."""

import os

# Set before MLflow is imported, which would otherwise report usage and fetch a model catalogue.
os.environ.update(
    MLFLOW_DISABLE_TELEMETRY="true",
    MLFLOW_MODEL_CATALOG_URI="",
    MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT="true",
)
os.environ.setdefault("MLFLOW_LOGGING_LEVEL", "ERROR")
# A server that is down costs one short wait, not minutes of retries: the next sync catches up.
os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "1")
os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "30")
# MLflow would keep its connections for as long as the process lives, and go on writing to a file that was replaced.
os.environ.setdefault("MLFLOW_SQLALCHEMYSTORE_POOLCLASS", "NullPool")

DATABASE_FILE = "mlflow.db"
ARTIFACTS_FOLDER = "mlartifacts"
