"""From a profile or a comparison to a file's content: which transform feeds which output."""
