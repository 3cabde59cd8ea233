// What a kernel tells the host about an error in the data. It lies in pinned host memory, which both can reach.
#pragma once

struct Report {
  const char* op;         // null while there is no error. It is a host address, which kernels only pass on.
  const char* complaint;  // likewise; null for an index out of range
  long long value;        // an integer, or the bits of a double if `real`
  long long limit;
  long long real;
};
