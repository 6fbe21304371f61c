import click


@click.command()
def stats() -> None:
    raise click.UsageError("This verb is not built yet.")
