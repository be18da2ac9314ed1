#version 450
// GEMM on ordinary arithmetic units. Each thread keeps PART_ROWS x PART_COLUMNS sums in registers.

#extension GL_GOOGLE_include_directive : require
#include "gemm.glsl"
#include "staging.glsl"

// Shared memory holds the tiles widened, k by k, so that one read gives four rows or columns.
// The odd pitch spreads the writes of one pack over the banks.
const uint A_PITCH = ROWS / 4 + 1, B_PITCH = COLUMNS / 4 + 1;
const uint B_START = DEPTH * A_PITCH;
shared SUM4 tiles[B_START + DEPTH * B_PITCH];

// A thread's groups of four lie a whole row of threads apart, so that neighbours read neighbours.
const uint DOWN = ROWS / PART_ROWS, ACROSS = COLUMNS / PART_COLUMNS, GROUPS = PART_COLUMNS / 4;
// 32 threads make a patch of 4 by 8 where that fits, which reads least from shared memory.
const uint PATCH = DOWN % 4 + ACROSS % 8 == 0 ? 8 : ACROSS, PATCHES = ACROSS / PATCH;
#define THREAD gl_LocalInvocationID.x
#define ROW_GROUP(i) (THREAD / (4 * ACROSS) * 4 + THREAD / PATCH % 4 + (i) * DOWN)
#define COLUMN_GROUP(j) (THREAD / (4 * PATCH) % PATCHES * PATCH + THREAD % PATCH + (j) * ACROSS)

SUM4 sums[PART_ROWS * GROUPS];

void stash(bool is_a, uvec2 at, PACK pack) {
  uint pitch = is_a ? A_PITCH : B_PITCH;
  uint first = (is_a ? 0 : B_START) + at.y * pitch + at.x / 4;
  if (along_k(is_a)) {
    [[unroll]] for (uint i = 0; i < PACKED; i++) tiles[first + i * pitch][at.x % 4] = GET(pack, i);
  } else {
    [[unroll]] for (uint i = 0; i < PACKED; i += 4)
      tiles[first + i / 4] = SUM4(GET(pack, i), GET(pack, i + 1), GET(pack, i + 2), GET(pack, i + 3));
  }
}

void add_product(inout SUM4 sum, SUM4 left, SUM4 right) {
#ifdef I8
  sum += left * right;
#else
  sum = fma(left, right, sum);
#endif
}

void multiply() {
  [[unroll]] for (uint step = 0; step < DEPTH; step++) {
    SUM4 right[GROUPS];
    [[unroll]] for (uint j = 0; j < GROUPS; j++)
      right[j] = tiles[B_START + step * B_PITCH + COLUMN_GROUP(j)];
    [[unroll]] for (uint i = 0; i < PART_ROWS / 4; i++) {
      SUM4 left = tiles[step * A_PITCH + ROW_GROUP(i)];
      [[unroll]] for (uint row = 0; row < 4; row++)
        [[unroll]] for (uint j = 0; j < GROUPS; j++)
          add_product(sums[(4 * i + row) * GROUPS + j], SUM4(left[row]), right[j]);
    }
  }
}

void main() {
  locate();
  [[unroll]] for (uint i = 0; i < PART_ROWS * GROUPS; i++) sums[i] = SUM4(0);
  accumulate();
  // The epilogue is a loop, to keep the code small. It indexes a copy, so that the sums themselves
  // can stay in registers.
  SUM copies[PART_ROWS * PART_COLUMNS];
  [[unroll]] for (uint i = 0; i < PART_ROWS * PART_COLUMNS; i++) copies[i] = sums[i / 4][i % 4];
  [[dont_unroll]] for (uint i = 0; i < PART_ROWS * PART_COLUMNS; i++) {
    uint row = i / PART_COLUMNS, column = i % PART_COLUMNS;
    finish(4 * ROW_GROUP(row / 4) + row % 4, 4 * COLUMN_GROUP(column / 4) + column % 4, copies[i]);
  }
}
