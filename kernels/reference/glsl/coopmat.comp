#version 450
// GEMM on matrix units. Each subgroup keeps PART_ROWS x PART_COLUMNS sums in cooperative matrices.

#pragma use_vulkan_memory_model
#extension GL_GOOGLE_include_directive : require
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_basic : require
#if defined(F16)
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#define FACTOR float16_t
#elif defined(BF16)
#extension GL_EXT_bfloat16 : require
#define FACTOR bfloat16_t
#else
#extension GL_EXT_shader_explicit_arithmetic_types_int8 : require
#define FACTOR int8_t
#endif
#include "gemm.glsl"
#include "staging.glsl"

// A shape that the device reports. N and K are whole packs, and so is M unless A_ALONG_K.
layout(constant_id = 6) const uint M = 16;
layout(constant_id = 7) const uint N = 16;
layout(constant_id = 8) const uint K = 16;
#define LEFT coopmat<FACTOR, gl_ScopeSubgroup, M, K, gl_MatrixUseA>
#define RIGHT coopmat<FACTOR, gl_ScopeSubgroup, K, N, gl_MatrixUseB>
#define SUMS coopmat<SUM, gl_ScopeSubgroup, M, N, gl_MatrixUseAccumulator>
#define BY_ROWS gl_CooperativeMatrixLayoutRowMajor
#define BY_COLUMNS gl_CooperativeMatrixLayoutColumnMajor

// Shared memory holds the packs as they came. 16 bytes after each run spread runs over the banks.
const uint WORDS = PACKED / PER_WORD, PAD = 4 / WORDS;
const uint A_PITCH = (A_ALONG_K ? DEPTH : ROWS) / PACKED + PAD;
const uint B_PITCH = (B_ALONG_K ? DEPTH : COLUMNS) / PACKED + PAD;
const uint B_START = (A_ALONG_K ? ROWS : DEPTH) * A_PITCH;
const uint STASHED = B_START + (B_ALONG_K ? COLUMNS : DEPTH) * B_PITCH;
// At the end it holds one matrix of sums for each subgroup.
const uint ACROSS = COLUMNS / PART_COLUMNS, SUBGROUPS = ROWS / PART_ROWS * ACROSS;
const uint SPILL = M * N / WORDS, LANES = THREADS / SUBGROUPS;
shared PACK tiles[STASHED > SUBGROUPS * SPILL ? STASHED : SUBGROUPS * SPILL];

const uint HIGH = PART_ROWS / M, WIDE = PART_COLUMNS / N;
#define ROW(i) (gl_SubgroupID / ACROSS * PART_ROWS + (i) * M)
#define COLUMN(j) (gl_SubgroupID % ACROSS * PART_COLUMNS + (j) * N)

SUMS sums[HIGH * WIDE];

uint slot(bool is_a, uvec2 at) {
  if (!along_k(is_a)) at = at.yx;
  return (is_a ? at.x * A_PITCH : B_START + at.x * B_PITCH) + at.y / PACKED;
}

void stash(bool is_a, uvec2 at, PACK pack) { tiles[slot(is_a, at)] = pack; }

void multiply() {
  [[unroll]] for (uint step = 0; step < DEPTH; step += K) {
    RIGHT right[WIDE];
    [[unroll]] for (uint j = 0; j < WIDE; j++) {
      uint first = slot(false, uvec2(COLUMN(j), step));
      if (B_ALONG_K) coopMatLoad(right[j], tiles, first, B_PITCH, BY_COLUMNS);
      else coopMatLoad(right[j], tiles, first, B_PITCH, BY_ROWS);
    }
    [[unroll]] for (uint i = 0; i < HIGH; i++) {
      LEFT left;
      uint first = slot(true, uvec2(ROW(i), step));
      if (A_ALONG_K) coopMatLoad(left, tiles, first, A_PITCH, BY_ROWS);
      else coopMatLoad(left, tiles, first, A_PITCH, BY_COLUMNS);
      [[unroll]] for (uint j = 0; j < WIDE; j++)
        sums[i * WIDE + j] = coopMatMulAdd(left, right[j], sums[i * WIDE + j]);
    }
  }
}

// Which thread holds which element of a matrix is hidden, so the epilogue reads it from memory.
SUM spilled(uint first, uint i) {
  uint word = tiles[gl_SubgroupID * SPILL + first / WORDS + i / WORDS][i % WORDS];
#ifdef I8
  return int(word);
#else
  return uintBitsToFloat(word);
#endif
}

#ifndef I8
// The epilogue of a plain product into a narrow, aligned result, which is written pack by pack.
void finish_packs(uint row, uint column) {
  row += corner.x;
  column += corner.y;
  for (uint i = gl_SubgroupInvocationID * PACKED; i < M * N; i += LANES * PACKED) {
    PACK pack = PACK(0);
    [[unroll]] for (uint j = 0; j < PACKED; j++) PUT(pack, j, narrow(alpha * spilled(i, j)));
    if (row + i / N < m && column + i % N < n)
      result_packs[index(result, row + i / N, column + i % N) / PACKED] = pack;
  }
}
#endif

void finish_matrix(uint row, uint column) {
#ifndef I8
  if (narrow_result && plain_result(PACKED) && n % PACKED == 0) {
    finish_packs(row, column);
    return;
  }
#endif
  [[dont_unroll]] for (uint i = gl_SubgroupInvocationID; i < M * N; i += LANES)
    finish(row + i / N, column + i % N, spilled(0, i));
}

void main() {
  locate();
  [[unroll]] for (uint i = 0; i < HIGH * WIDE; i++) sums[i] = SUMS(0);
  accumulate();
  // Sums that need no rounding go straight to the result, in rows aligned to 16 bytes.
  if (!narrow_result && plain_result(4) && whole_tile()) {
    [[unroll]] for (uint i = 0; i < HIGH * WIDE; i++) {
      uint first = index(result, corner.x + ROW(i / WIDE), corner.y + COLUMN(i % WIDE));
      SUMS scaled = sums[i] * alpha;
      coopMatStore(scaled, result_sums, first, result.row, BY_ROWS);
    }
    return;
  }
  [[dont_unroll]] for (uint i = 0; i < HIGH * WIDE; i++) {
    // Only constant indices let the sums stay in registers.
    [[unroll]] for (uint j = 0; j < HIGH * WIDE; j++)
      if (j == i) coopMatStore(sums[j], tiles, gl_SubgroupID * SPILL, N / WORDS, BY_ROWS);
    subgroupBarrier();
    finish_matrix(ROW(i / WIDE), COLUMN(i % WIDE));
    subgroupBarrier();
  }
}
