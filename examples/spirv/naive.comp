// One invocation for each element of the result.
// Build: glslang -V --target-env vulkan1.1 naive.comp -o naive.spv
#version 450

layout(local_size_x = 8, local_size_y = 8) in;

layout(binding = 0) readonly buffer A { float a[]; };
layout(binding = 1) readonly buffer B { float b[]; };
layout(binding = 2) writeonly buffer Out { float result[]; };

// Each operand starts somewhere inside its buffer, between guard bands.
layout(push_constant) uniform Sizes { uint m, n, k, a_start, b_start, out_start; };

void main() {
    uint row = gl_GlobalInvocationID.y, column = gl_GlobalInvocationID.x;
    if (row >= m || column >= n) return;
    float sum = 0.0;
    for (uint i = 0; i < k; i++) sum += a[a_start + row * k + i] * b[b_start + i * n + column];
    result[out_start + row * n + column] = sum;
}
