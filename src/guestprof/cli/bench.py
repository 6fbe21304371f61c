import click


@click.command()
def bench() -> None:
    raise click.UsageError("This verb is not built yet.")
