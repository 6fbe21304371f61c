/* The library as a TCG plugin, which it is for `--event instructions` and for `--stop-at`. */
#pragma once

/* Say which version of the interface to claim, and where the recorder may leave the addresses at
 * which to stop. This has to be done before QEMU loads its plugins. */
void prepare_plugin(int version, const char *socket_path);
