// The element types. One of F64, F32, F16, BF16 and I8 is defined on the command line.
//
// ELEMENT is an input in memory, PACK is PACKED of them in one load, SUM is the accumulator.
// Narrow types are moved as bits and converted here, because Vulkan lets a driver's own
// conversions round toward zero and flush subnormals.

#if defined(F64)
#define ELEMENT double
#define PACK dvec4
#define SUM double
#define SUM4 dvec4
#elif defined(F32)
#define ELEMENT float
#define PACK vec4
#define SUM float
#define SUM4 vec4
#elif defined(I8)
#extension GL_EXT_shader_8bit_storage : require
#define BITS 8
#define ELEMENT uint8_t
#define PACK uvec2
#define SUM int
#define SUM4 ivec4
#else
#extension GL_EXT_shader_16bit_storage : require
#define BITS 16
#define ELEMENT uint16_t
#define PACK uvec4
#define SUM float
#define SUM4 vec4
#endif

#if defined(F16)
float widen(uint bits) {
  // A product, because Vulkan lets a quotient be 2.5 ULP off.
  float size = (bits & 0x7C00) == 0 ? float(bits & 0x3FF) * (1.0 / 16777216.0)
                                    : unpackHalf2x16(bits & 0x7FFF).x;
  return uintBitsToFloat(floatBitsToUint(size) | (bits & 0x8000) << 16);
}

uint narrow(float value) {
  uint size = floatBitsToUint(value) & 0x7FFFFFFF;
  uint normal = min((size - 0x38000000 + 0xFFF + (size >> 13 & 1)) >> 13, 0x7C00);
  uint subnormal = uint(roundEven(abs(value) * 16777216.0));
  uint bits = size > 0x7F800000 ? 0x7E00 : size < 0x38800000 ? subnormal : normal;
  return bits | (floatBitsToUint(value) >> 16 & 0x8000);
}
#elif defined(BF16)
float widen(uint bits) { return uintBitsToFloat(bits << 16); }

uint narrow(float value) {
  uint bits = floatBitsToUint(value);
  return (bits & 0x7FFFFFFF) > 0x7F800000 ? 0x7FC0 : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}
#elif defined(I8)
int widen(uint bits) { return bitfieldExtract(int(bits), 0, 8); }
#endif

#ifdef BITS
const uint PACKED = 8, PER_WORD = 32 / BITS;
#define LOADED uint
#define PUT(pack, i, element) pack[(i) / PER_WORD] |= (element) << (i) % PER_WORD * BITS
#define GET(pack, i) widen(pack[(i) / PER_WORD] >> (i) % PER_WORD * BITS)
#else
const uint PACKED = 4;
#define LOADED SUM
#define PUT(pack, i, element) pack[i] = (element)
#define GET(pack, i) pack[i]
#endif
