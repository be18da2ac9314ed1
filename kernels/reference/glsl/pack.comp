#version 450
// Copies an operand with any strides into runs of whole, aligned packs, filled up with zeros.

#extension GL_GOOGLE_include_directive : require
#extension GL_EXT_control_flow_attributes : require
#include "elements.glsl"

layout(local_size_x_id = 0) in;
layout(push_constant) uniform Operand { uint offset, batch_stride, run_stride, step, runs, size; };
layout(binding = 0) readonly buffer Source { ELEMENT elements[]; };
layout(binding = 1) writeonly buffer Target { PACK packs[]; };

void main() {
  uint pitch = (size + PACKED - 1) / PACKED, number = gl_GlobalInvocationID.x;
  if (number >= runs * pitch) return;
  uint at = number % pitch * PACKED;
  uint first = offset + gl_WorkGroupID.z * batch_stride + number / pitch * run_stride;
  PACK pack = PACK(0);
  [[unroll]] for (uint i = 0; i < PACKED; i++) {
    LOADED element = LOADED(elements[first + min(at + i, size - 1) * step]);
    PUT(pack, i, at + i < size ? element : LOADED(0));
  }
  packs[gl_WorkGroupID.z * runs * pitch + number] = pack;
}
