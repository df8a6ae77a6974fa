#include "store/safetensors.h"

#include <array>
#include <bit>
#include <cstring>
#include <set>
#include <string_view>

#include "store/json.h"

namespace shoal::store {
namespace {

static_assert(std::endian::native == std::endian::little, "safetensors is little-endian");

constexpr std::size_t kLengthBytes = sizeof(std::uint64_t);
constexpr std::string_view kMetadata = "__metadata__";

struct Dtype {
  std::string_view name;
  std::uint64_t bytes;
};

constexpr std::array<Dtype, 17> kDtypes{{{"F32", 4},
                                         {"BF16", 2},
                                         {"F16", 2},
                                         {"F64", 8},
                                         {"I64", 8},
                                         {"U64", 8},
                                         {"C64", 8},
                                         {"I32", 4},
                                         {"U32", 4},
                                         {"I16", 2},
                                         {"U16", 2},
                                         {"I8", 1},
                                         {"U8", 1},
                                         {"BOOL", 1},
                                         {"F8_E4M3", 1},
                                         {"F8_E5M2", 1},
                                         {"F8_E8M0", 1}}};

std::uint64_t times(std::uint64_t left, std::uint64_t right) {
  std::uint64_t product = 0;
  if (__builtin_mul_overflow(left, right, &product)) throw Error("a tensor is impossibly large");
  return product;
}

// A header may name a million segments. This kind of object finds a key by a tree, not by a search.
using Header = nlohmann::json;

std::uint64_t count_in(const Header& value) {
  if (!value.is_number_unsigned()) throw Error("a size or an offset is not a count");
  return value.get<std::uint64_t>();
}

TensorView view_of(const std::string& name, const Header& entry, Bytes data) {
  TensorView view;
  view.type.dtype = entry.at("dtype").get<std::string>();
  for (const Header& size : entry.at("shape")) view.type.shape.push_back(count_in(size));
  const std::uint64_t begin = count_in(entry.at("data_offsets").at(0));
  const std::uint64_t end = count_in(entry.at("data_offsets").at(1));
  if (begin > end || end > data.size()) throw Error("'{}' lies outside the file", name);
  if (end - begin != view.type.bytes()) throw Error("the size of '{}' is not its shape's", name);
  view.data = data.subspan(begin, end - begin);
  return view;
}

}  // namespace

std::uint64_t TensorType::element_bytes() const {
  for (const Dtype& known : kDtypes) {
    if (known.name == dtype) return known.bytes;
  }
  throw Error("the dtype '{}' is not known", dtype);
}

std::uint64_t TensorType::elements() const {
  std::uint64_t count = 1;
  for (const std::uint64_t size : shape) count = times(count, size);
  return count;
}

std::uint64_t TensorType::bytes() const { return times(elements(), element_bytes()); }

std::string safetensors_header(std::span<const NamedTensor> tensors) {
  // Hugging Face's loaders refuse a file without this.
  std::string text = R"({"__metadata__":{"format":"pt"})";
  std::set<std::string_view> names{kMetadata};
  std::uint64_t offset = 0;
  for (const auto& [name, type] : tensors) {
    if (!names.insert(name).second) throw Error("two tensors are named '{}'", name);
    const Json entry{{"dtype", type.dtype},
                     {"shape", type.shape},
                     {"data_offsets", {offset, offset + type.bytes()}}};
    text += fmt::format(",{}:{}", to_text(name), to_text(entry));
    offset += type.bytes();
  }
  text += '}';
  // Readers that map the file want the first tensor aligned.
  text.append((kLengthBytes - text.size() % kLengthBytes) % kLengthBytes, ' ');
  const std::uint64_t length = text.size();
  return std::string(text_of(std::as_bytes(std::span(&length, 1)))) + text;
}

std::map<std::string, TensorView> parse_safetensors(Bytes file) {
  std::uint64_t length = 0;
  if (file.size() < kLengthBytes) throw Error("it is too short to be a safetensors file");
  std::memcpy(&length, file.data(), kLengthBytes);
  if (length > file.size() - kLengthBytes) throw Error("its header is cut short");
  const Header header = Header::parse(text_of(file.subspan(kLengthBytes, length)), nullptr,
                                      /*allow_exceptions=*/false);
  if (!header.is_object()) throw Error("its header is not a JSON object");

  const Bytes data = file.subspan(kLengthBytes + length);
  std::map<std::string, TensorView> tensors;
  try {
    for (auto at = header.begin(); at != header.end(); ++at) {
      if (at.key() != kMetadata) tensors.emplace(at.key(), view_of(at.key(), at.value(), data));
    }
  } catch (const Header::exception& error) {
    throw Error("its header is malformed: {}", error.what());
  }
  return tensors;
}

}  // namespace shoal::store
