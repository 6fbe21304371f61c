/* What a vCPU does at the start of each block while instructions are counted. */
#pragma once

/* The argument is the `struct block`. */
void enter_block(unsigned vcpu, void *block);
