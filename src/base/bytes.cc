#include "base/bytes.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace shoal {

std::uint64_t fingerprint(Bytes bytes) { return XXH3_64bits(bytes.data(), bytes.size()); }

}  // namespace shoal
