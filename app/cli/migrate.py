"""`shaderaudit migrate`."""

import typer

cli = typer.Typer()


@cli.command()
def migrate() -> None:
    """Bring the database up to date. `serve` also does so when it starts."""
    from app.service.context import open_service
    from app.settings import load_settings

    open_service(load_settings())
    typer.echo("The database is up to date.", err=True)
