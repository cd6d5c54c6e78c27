#pragma once

#include "kernels/kernel.h"

namespace fuselage {

// For a Suppression. It keeps a bit for each item, in `words` words of workgroup memory.
KernelPtr suppress_kernel(int64_t words);

// The same in two steps, of which only the second is sequential. The table is [rows, words, items],
// padded to whole words of items, and has a bit for each earlier item that conflicts with an item.
KernelPtr conflict_table_kernel();                  // operands: eligible, conflict
KernelPtr suppress_by_table_kernel(int64_t words);  // operands: eligible, the table, the limit

}  // namespace fuselage
