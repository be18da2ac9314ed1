// glslang -V -g0 -o loop.spv loop.comp
#version 450
layout(binding = 0) buffer Data { float turns, one, sum; };
void main() {
  float total = 0;
  for (int i = 0; i < int(turns); i++) total += one;
  sum = total;
}
