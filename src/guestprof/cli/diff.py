import click


@click.command()
def diff() -> None:
    raise click.UsageError("This verb is not built yet.")
