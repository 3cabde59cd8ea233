// What a kernel that was compiled for the host needs from whoever runs it. It includes nothing, so that such a kernel
// compiles in a moment.
#pragma once

struct ShimHost {
  struct Axis {
    unsigned x;
  };
  Axis thread, block, block_size, grid_size;
  unsigned char* shared;  // the block's dynamic shared memory

  // Both let the block's other threads run.
  void (*sync_block)();
  // Each lane of a warp hands in kLaneBytes. It returns what all 32 handed in, in order.
  const unsigned char* (*exchange)(const void* own);
  static constexpr int kLaneBytes = 24;
};
