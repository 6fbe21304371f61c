"""A guest as every stage sees it, whichever virtual machine monitor runs it."""
