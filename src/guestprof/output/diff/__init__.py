"""The outputs of a comparison: a table, Markdown, JSON and a graph. `forms` chooses one."""
