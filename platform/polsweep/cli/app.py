"""The `polsweep` command. Heavy libraries load inside the commands, so that `--help` answers at once."""

import sys

import typer

from polsweep.cli import campaigns, models, scenes
from polsweep.cli.interruption import stopping_quietly
from polsweep.errors import InputError, without_credentials
from polsweep.support.threads import limit_spinning

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
app.add_typer(campaigns.commands)
app.add_typer(scenes.commands)
app.add_typer(models.commands)


@app.callback()
def _describe() -> None:
    """Searches and ablation studies of complex-valued networks on PolSAR images."""


def main() -> None:
    limit_spinning()
    try:
        with stopping_quietly():
            app()
    except (InputError, OSError) as error:
        typer.echo(without_credentials(f"Error: {error}"), err=True)
        sys.exit(2)
