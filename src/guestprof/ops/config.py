"""What the command line needs in order to take its defaults from guestprof.toml."""

from guestprof.config import FILE_NAME, Config, find_config, read_config
from guestprof.nearest import nearest

__all__ = ["FILE_NAME", "Config", "find_config", "nearest", "read_config"]
