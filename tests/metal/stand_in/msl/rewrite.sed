# Turns MSL into the body of a C++ class, a line for a line. The macros at the end of prelude.hpp do the rest.

s/^#include <(metal_stdlib|simd\/simd.h)>//
s/^#pragma .*//
s/^using namespace metal;//
s/^static inline/inline/

s/^constant uint (\w+) \[\[function_constant\(([0-9]+)\)\]\];/const bool \1_is_defined = function_constants.defined[\2]; const uint \1 = function_constants.values[\2];/
s/^ +threadgroup (\w+|spvUnsafeArray<.+>) (\w+)((\[\w+\])*);/auto\& \2 = stand_in::shared_by_threadgroup<\1\3>(__LINE__);/
# Any other declaration would silently give each thread a variable of its own.
s/^ +threadgroup [^(]*;$/static_assert(false, "the stand-in does not know this threadgroup declaration");/

# Without address spaces, overloads on them would be the same function.
/operator \[\] \(size_t pos\) (const )?(device|constant|threadgroup)$/,/^    }/s/.*//

s/\.([xyzw]{2,4})\b/.swizzle("\1")/g
# MSL has no double.
s/\b([0-9]+\.[0-9]+(e[-+]?[0-9]+)?)\b/\1f/g
