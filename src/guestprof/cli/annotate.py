import click


@click.command()
def annotate() -> None:
    raise click.UsageError("This verb is not built yet.")
