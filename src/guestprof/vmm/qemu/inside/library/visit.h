/* The part of a sample that is taken on the vCPU's own thread. */
#pragma once

#include "vcpus.h"

/* Return the most bytes that the record of one visit can have. */
word room_for_visit(const struct plan *plan);

/* Copy the registers, code and stacks of a vCPU into the ring. The argument is its slot. */
work_function visit;
