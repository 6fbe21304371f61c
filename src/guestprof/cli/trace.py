import click


@click.command()
def trace() -> None:
    raise click.UsageError("This verb is not built yet.")
