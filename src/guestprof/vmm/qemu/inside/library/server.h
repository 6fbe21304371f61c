/* The library's own thread, which serves one recorder at a time. */
#pragma once

/* The thread's function. Its argument is the path at which it is to listen. */
void *serve(void *path);
