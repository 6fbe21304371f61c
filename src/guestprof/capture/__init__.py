"""Sources of samples. They give raw snapshots of vCPUs, and know no files and no names."""
