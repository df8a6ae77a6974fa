#include "store/safetensors.h"

#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <cmath>

#include "base/error.h"
#include "store/files.h"
#include "store/float_formats.h"

namespace shoal::store {
namespace {

std::string file_with(const std::string& header, std::size_t data_bytes) {
  const std::uint64_t length = header.size();
  return std::string(text_of(std::as_bytes(std::span(&length, 1)))) + header +
         std::string(data_bytes, 'x');
}

std::string sample_file() {
  const std::vector<NamedTensor> tensors{
      {"scalar", {"I64", {}}}, {"empty", {"F32", {0, 3}}}, {"a \"b\"", {"BF16", {2, 1}}}};
  return safetensors_header(tensors) + "12345678" + "wxyz";
}

TEST(Safetensors, ReadsWhatItWrites) {
  const std::string file = sample_file();
  const auto tensors = parse_safetensors(bytes_of(file));
  ASSERT_EQ(tensors.size(), 3U);
  EXPECT_EQ(text_of(tensors.at("scalar").data), "12345678");
  EXPECT_TRUE(tensors.at("empty").data.empty());
  EXPECT_EQ(text_of(tensors.at("a \"b\"").data), "wxyz");
  EXPECT_EQ(tensors.at("a \"b\"").type.shape, (std::vector<std::uint64_t>{2, 1}));
  EXPECT_EQ(file.find("12345678") % 8, 0U);
}

TEST(Safetensors, RefusesTwoTensorsOfOneName) {
  const std::vector<NamedTensor> tensors{{"a", {"U8", {}}}, {"a", {"U8", {}}}};
  EXPECT_THROW(safetensors_header(tensors), Error);
}

TEST(Safetensors, RefusesMalformedHeaders) {
  const std::vector<std::string> entries{
      R"(1)",
      R"({"dtype":"F32","shape":[1]})",
      R"({"dtype":"F33","shape":[1],"data_offsets":[0,4]})",
      R"({"dtype":"F32","shape":[2],"data_offsets":[0,4]})",
      R"({"dtype":"F32","shape":[-1],"data_offsets":[0,4]})",
      R"({"dtype":"F32","shape":[1],"data_offsets":[8,4]})",
      R"({"dtype":"F32","shape":[1],"data_offsets":[6,10]})",
      R"({"dtype":"F32","shape":[4611686018427387905],"data_offsets":[0,4]})",
      std::string(100'000, '[') + std::string(100'000, ']')};
  for (const std::string& entry : entries) {
    EXPECT_THROW(parse_safetensors(bytes_of(file_with("{\"a\":" + entry + "}", 8))), Error)
        << entry.substr(0, 80);
  }
}

TEST(Safetensors, RefusesEveryTruncation) {
  const std::string file = sample_file();
  for (std::size_t size = 0; size < file.size(); ++size) {
    EXPECT_THROW(parse_safetensors(bytes_of(file).first(size)), Error) << size;
  }
}

TEST(Safetensors, ACorruptFileNeverYieldsBytesOutsideIt) {
  EXPECT_TRUE(rc::check([](char value) {
    std::string file = sample_file();
    file[*rc::gen::resize(100, rc::gen::inRange<std::size_t>(0, file.size()))] = value;
    try {
      for (const auto& [name, tensor] : parse_safetensors(bytes_of(file))) {
        RC_ASSERT(tensor.data.size() == tensor.type.bytes());
        RC_ASSERT(std::cmp_less_equal(
            tensor.data.data() + tensor.data.size() - bytes_of(file).data(), file.size()));
      }
    } catch (const Error&) {
      RC_SUCCEED("refused");
    }
  }));
}

// Between any two neighbours: each is exact, and the midpoint goes to the even one.
void expect_nearest_even(std::uint16_t (*narrow)(float), float (*widen)(std::uint16_t),
                         std::uint16_t infinity) {
  for (std::uint16_t low = 0; low + 1 < infinity; ++low) {
    const auto high = static_cast<std::uint16_t>(low + 1);
    const float middle = widen(low) + (widen(high) - widen(low)) / 2;
    ASSERT_EQ(narrow(widen(low)), low);
    ASSERT_EQ(narrow(-widen(low)), low | 0x8000);
    ASSERT_EQ(narrow(middle), low % 2 == 0 ? low : high);
    ASSERT_EQ(narrow(std::nextafter(middle, 0.0F)), low);
    ASSERT_EQ(narrow(std::nextafter(middle, INFINITY)), high);
  }
  EXPECT_EQ(narrow(INFINITY), infinity);
  EXPECT_TRUE(std::isinf(widen(infinity)));
  EXPECT_TRUE(std::isnan(widen(narrow(NAN))));
}

TEST(FloatFormats, Bf16RoundsToNearestEven) {
  expect_nearest_even(to_bf16, from_bf16, 0x7f80);
  EXPECT_EQ(to_bf16(1), 0x3f80);
}

TEST(FloatFormats, F16RoundsToNearestEven) {
  expect_nearest_even(to_f16, from_f16, 0x7c00);
  EXPECT_EQ(to_f16(1), 0x3c00);
  EXPECT_EQ(to_f16(65519), 0x7bff);
  EXPECT_EQ(to_f16(65520), 0x7c00);
}

}  // namespace
}  // namespace shoal::store
